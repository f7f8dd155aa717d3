"""`gmiou check`"""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gmiou_mmrotate.check.sample_sheet import sample_sheet
from gmiou_mmrotate.cli._stack import import_mmrotate
from gmiou_mmrotate.dota.folders import IMAGES
from gmiou_mmrotate.dota.visualize import write_jpeg
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.outputs import spare_inputs, staged
from gmiou_mmrotate.tables import table_lines

_DEFAULT_CONFIG = "gmiou_retinanet_small"
_REPORT, _SAMPLES = "report.json", "samples.jpg"
_MOST_FAULTS_SHOWN = 20
_SPREADS = {
    "image_side": "Image's long side, px",
    "long_side": "Object's long side, input px",
    "short_side": "Object's short side, input px",
    "aspect_ratio": "Aspect ratio",
    "anchors": "Anchors of an object",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", type=Path, metavar="DIR", help="with train/ and val/, or with images/ itself"
    )
    parser.add_argument("--val-data", type=Path, help="the folder to validate on")
    parser.add_argument(
        "--config",
        default=_DEFAULT_CONFIG,
        help="whose assigner and input size to judge by (default: %(default)s)",
    )
    parser.add_argument("--size", type=int, help="side of the network's input, in px")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("work_dirs/check"),
        help="for report.json and samples.jpg (default: %(default)s)",
    )


def _class_row(name: str, row: dict[str, Any]) -> list[str]:
    counts = [name, f"{row['objects']:,}", f"{row['difficult']:,}"]
    if not row["objects"]:
        return counts + ["-"] * 5
    medians = (row[key][2] for key in ("long_side", "short_side", "aspect_ratio", "anchors"))
    long, short, aspect, anchors = medians
    shares = (f"{row[key]:.1%}" for key in ("poorly_matched", "unmatched"))
    return [*counts, f"{long:.0f} x {short:.0f}", f"{aspect:.1f}", f"{anchors:.0f}", *shares]


def _size_advice(report: dict[str, Any]) -> Iterator[str]:
    size = report.get("suggested_size")
    if "chosen" in report:
        yield report["chosen"]
        yield f"Suggested size: {size}, the default. Here it sets only the tiles to predict on."
    elif size:
        tried = ", ".join(f"{share:.1%} at {at}" for at, share in report["sizes_tried"].items())
        yield f"Suggested size: --size {size}. Poor in a sample of train: {tried}."
    elif "sizes_tried" in report:
        yield (
            "No size suits images so large beside their objects: cut them with gmiou split, or "
            "use gmiou_retinanet_small or _tuned, which take any size."
        )


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for name, split in report["splits"].items():
        yield (
            f"{name}: {split['folder']}: {split['images']:,} images ({split['empty_images']:,} "
            f"empty), {split['objects']:,} objects, {sum(split['degenerate'].values()):,} "
            f"degenerate boxes, {len(split['unpaired']):,} unmatched files"
        )
        heading = ["Class", "Objects", "Difficult", "Size", "Aspect", "Anchors", "Poor", "None"]
        rows = [*split["per_class"].items(), ("(all)", split)]
        yield from table_lines([heading, *(_class_row(*row) for row in rows)], "  ")
        spreads = [
            [title, *(f"{value:,.1f}" for value in split[key])]
            for key, title in _SPREADS.items()
            if split[key]
        ]
        yield ""
        yield from table_lines([["", "least", "5%", "median", "95%", "most"], *spreads], "  ")
        yield ""
    yield f"Size, Aspect and Anchors are medians, at an input of {report['input_size']} px."
    if report["assigner"]:
        yield (
            f"Anchors are those that {report['assigner']} gives an object, and None is the share "
            f"that get none.\nPoor is the share with no anchor that fits, which one does if "
            f"{report['anchor_fits_if']}."
        )
    else:
        yield (
            "This head has no anchors, and chooses among the points that an object covers.\n"
            "Anchors counts those. Poor and None are the share of objects that cover none."
        )
    yield from _size_advice(report)
    if "shared_images" in report:
        yield f"Images shared by train and val: {len(report['shared_images']):,}"
    yield from (f"Warning: {warning}" for warning in report["warnings"])


def run(args: Namespace) -> None:
    if not args.data.is_dir():
        raise GmiouError(f"{args.data}: no such folder")
    # Imported only now, so that a mistyped path does not wait for OpenMMLab.
    import_mmrotate()
    from gmiou_mmrotate.check.report import DataCheck
    from gmiou_mmrotate.engine import config

    cfg = config.load_config(args.config)
    if args.size is not None:
        config.set_input_size(cfg, args.size)
    train, held_out = config.find_splits(args.data)
    held_out = args.val_data or held_out
    spare_inputs([folder / IMAGES for folder in (train, held_out) if folder], [args.out])
    with staged(args.out, "check") as stage:
        check = DataCheck(train, held_out, cfg)
        print("\n".join(_lines(check.report)))
        print(f"Judged by {args.config}.")
        write_atomically(stage.path / _REPORT, json.dumps(check.report, indent=2) + "\n")
        written = [f"Report: {args.out / _REPORT}"]
        if check.train.samples:
            write_jpeg(stage.path / _SAMPLES, sample_sheet(check.train.samples, check.classes))
            written.append(f"Samples: {args.out / _SAMPLES}")
        stage.replace([args.out / _REPORT, args.out / _SAMPLES])
    print("\n".join(written + stage.notes()))
    for fault in check.faults[:_MOST_FAULTS_SHOWN]:
        print(f"gmiou: {fault}", file=sys.stderr)
    if check.faults:
        raise GmiouError(f"{len(check.faults):,} fault(s) would stop training; the report has all")
