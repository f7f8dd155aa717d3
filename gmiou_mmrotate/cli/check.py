"""`gmiou check`"""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gmiou_mmrotate.check.sample_sheet import sample_sheet
from gmiou_mmrotate.cli._stack import import_mmrotate
from gmiou_mmrotate.dota.visualize import write_jpeg
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.tables import table_lines

_MOST_FAULTS_SHOWN = 20
_SPREADS = {
    "image_side": "Image's long side, px",
    "long_side": "Object's long side, input px",
    "short_side": "Object's short side, input px",
    "aspect_ratio": "Aspect ratio",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", type=Path, metavar="DIR", help="with train/ and val/, or with images/ itself"
    )
    parser.add_argument("--val-data", type=Path, help="the folder to validate on")
    parser.add_argument(
        "--config",
        default="gmiou_retinanet_dcl",
        help="for the anchors and the input size (default: %(default)s)",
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
        return counts + ["-"] * 4
    long, short, aspect = (row[key][2] for key in ("long_side", "short_side", "aspect_ratio"))
    shares = (f"{share:.1%}" for share in row["poorly_matched"].values())
    return [*counts, f"{long:.0f} x {short:.0f}", f"{aspect:.1f}", *shares]


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for name, split in report["splits"].items():
        yield (
            f"{name}: {split['folder']}: {split['images']:,} images ({split['empty_images']:,} "
            f"empty), {split['objects']:,} objects, {sum(split['degenerate'].values()):,} "
            f"degenerate boxes, {len(split['unpaired']):,} unmatched files"
        )
        heading = ["Class", "Objects", "Difficult", "Size", "Aspect", "Upright", "Rotated"]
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
    yield f"Size and Aspect are medians, at an input of {report['input_size']} px."
    yield (
        "Upright and Rotated are the shares of objects whose best anchor has an IoU below "
        f"{report['good_iou']:g},\nbetween upright bounds and between the boxes themselves."
    )
    if "chosen" in report:
        yield report["chosen"]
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
    args.out.mkdir(parents=True, exist_ok=True)
    train, held_out = config.find_splits(args.data)
    check = DataCheck(train, args.val_data or held_out, cfg)
    print("\n".join(_lines(check.report)))
    write_atomically(args.out / "report.json", json.dumps(check.report, indent=2) + "\n")
    print(f"Report: {args.out / 'report.json'}")
    if check.train.samples:
        write_jpeg(args.out / "samples.jpg", sample_sheet(check.train.samples, check.classes))
        print(f"Samples: {args.out / 'samples.jpg'}")
    for fault in check.faults[:_MOST_FAULTS_SHOWN]:
        print(f"gmiou: {fault}", file=sys.stderr)
    if check.faults:
        raise GmiouError(f"{len(check.faults):,} fault(s) would stop training; the report has all")
