"""`gmiou split`. Its options also go by their names in MMRotate's img_split.py."""

import json
import sys
import time
from argparse import ArgumentError, ArgumentParser, Namespace
from pathlib import Path

from gmiou_mmrotate.cli.band_options import add_band_options, bands_from
from gmiou_mmrotate.dota.folders import DataFolder, gather_files
from gmiou_mmrotate.dota.manifest import MANIFEST
from gmiou_mmrotate.dota.split import SplitSummary, Tiling, split_files
from gmiou_mmrotate.dota.split.releases import open_release
from gmiou_mmrotate.errors import GmiouError

_MOST_FAILURES_SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    # Every default is None, so that --base-json can tell what the command line left open.
    add = parser.add_argument
    add("--images", "--img-dirs", type=Path, nargs="+", metavar="DIR", help="the scenes")
    add("--labels", "--ann-dirs", type=Path, nargs="+", metavar="DIR", help="their DOTA labels")
    add("--dota", type=Path, metavar="DIR", help="instead, a whole unzipped DOTA download")
    add("--dota-version", choices=["1.0", "1.5", "2.0"], help="its labels (default: the oldest)")
    add("--out", "--save-dir", type=Path, metavar="DIR", help="where the tiles go")
    add("--size", "--sizes", type=int, nargs="+", metavar="PX", help="of a tile (default: 1024)")
    add("--gap", "--gaps", type=int, nargs="+", metavar="PX", help="their overlap (default: 150)")
    add("--rates", type=float, nargs="+", help="scales: each divides size and gap (default: 1)")
    add("--compress", action="store_true", default=None, help="less disk, but slower to train on")
    add("--workers", "--nproc", type=int, metavar="N", help="default: the cores, up to 16")
    add("--memory", type=float, metavar="GB", help="for open scenes (default: up to 4)")
    add_band_options(parser)

    add = parser.add_argument_group("further options of MMRotate's img_split.py").add_argument
    add("--base-json", type=Path, metavar="FILE", help="options that the command line leaves open")
    add("--img-rate-thr", type=float, help="skip a rate that the scene fills less (default: 0.6)")
    add("--iof-thr", type=float, help="the share of an object that a tile needs (default: 0.7)")
    add("--no-padding", action="store_true", default=None, help="leave small tiles small")
    add("--padding-value", type=int, nargs="+", help="grey, or B G R (default: 104 116 124)")
    add("--save-ext", help=".png (default), .bmp, .tif, or .jpg, which loses detail")


def run(args: Namespace) -> int:
    if args.base_json:
        given = {name: value for name, value in vars(args).items() if value is not None}
        args = Namespace(**{**vars(_read_base_json(args.base_json)), **given})
    if args.out is None or bool(args.images) == bool(args.dota) or (args.dota and args.labels):
        raise GmiouError("give --out, and either --images (with any --labels) or --dota")
    if args.workers is not None and args.workers < 1:
        raise GmiouError("--workers must be 1 or more")
    if args.memory is not None and not 1e-9 <= args.memory < 1e9:
        raise GmiouError("--memory must be a positive number of gigabytes")
    tiling = _tiling(args)

    status = 0
    for out, files in _inputs(args).items():
        start = time.perf_counter()
        summary = split_files(
            files,
            out,
            tiling,
            compress=bool(args.compress),
            workers=args.workers,
            memory=args.memory and int(args.memory * 1e9),
            progress=True,
        )
        _report(out, files, summary, time.perf_counter() - start)
        status |= bool(summary.failed)
    return status


def _read_base_json(path: Path) -> Namespace:
    parser = ArgumentParser(exit_on_error=False, add_help=False, allow_abbrev=False)
    add_arguments(parser)
    try:
        options = json.loads(path.read_bytes())
        if not isinstance(options, dict):
            raise ValueError('expected an object such as {"sizes": [1024]}')
        argv = []
        for name, value in options.items():
            if value is not None and value is not False:
                values = [] if value is True else value if isinstance(value, list) else [value]
                argv += [f"--{name.replace('_', '-')}", *map(str, values)]
        args, unknown = parser.parse_known_args(argv)
    except (ValueError, ArgumentError) as error:
        raise GmiouError(f"{path}: {error}") from None
    if unknown:
        raise GmiouError(f"{path}: split has no option {' '.join(unknown)}: correct or remove it")
    return args


def _tiling(args: Namespace) -> Tiling:
    padding = args.padding_value
    options = {
        "size": args.size,
        "gap": args.gap,
        "rates": args.rates,
        "min_fill": args.img_rate_thr,
        "min_share": args.iof_thr,
        "padding": padding * 3 if padding and len(padding) == 1 else padding,
        "suffix": args.save_ext and f".{args.save_ext.lstrip('.').lower()}",
        "bands": bands_from(args),
    }
    options = {name: value for name, value in options.items() if value is not None}
    if args.no_padding:
        options["padding"] = None
    try:
        return Tiling(**options)
    except ValueError as error:
        raise GmiouError(str(error)) from None


def _inputs(args: Namespace) -> dict[Path, DataFolder]:
    if args.dota:
        subsets = open_release(args.dota, args.dota_version)
        return {args.out / name: files for name, files in subsets.items()}
    return {args.out: gather_files(args.images, args.labels or [])}


def _report(out: Path, files: DataFolder, summary: SplitSummary, seconds: float) -> None:
    counts = summary.counts
    print(
        f"{out}: {counts['tiles']:,} tiles of {counts['scenes']:,} scenes, "
        f"{counts['bytes'] / 1e6:,.0f} MB, in {seconds:.1f} s"
    )
    folders = sorted({str(path.parent) for path in files.labels.values()})
    print(
        f"  {counts['objects']:,} objects from {', '.join(folders)}" if folders else "  no labels"
    )
    notes = {
        "reused": "tile(s) were there already",
        "empty": "tile(s) have no data and no objects, and are left out",
        "oversized": "object(s) fit no tile: each is kept, as truncated, in its best one",
        "degenerate": "object(s) have no area and are left out",
        "outside": "object(s) lie outside their scene and are in no tile",
    }
    for line in (*(f"{counts[k]:,} {notes[k]}" for k in notes if counts[k]), *summary.warnings):
        print(f"  {line}")
    if summary.conversions:
        name = min(summary.conversions)
        print(
            f"  {len(summary.conversions):,} scene(s) converted, as {MANIFEST} lists; "
            f"{name}: {summary.conversions[name]}"
        )
    for name in sorted(summary.failed)[:_MOST_FAILURES_SHOWN]:
        print(f"gmiou: {summary.failed[name]}", file=sys.stderr)
    if summary.failed:
        print(
            f"gmiou: {len(summary.failed):,} scene(s) not split, as {out / MANIFEST} lists: "
            "mend them and run this again",
            file=sys.stderr,
        )
