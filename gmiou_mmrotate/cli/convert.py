"""`gmiou convert`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from gmiou_mmrotate.dota.convert import convert
from gmiou_mmrotate.dota.convert.formats import FORMATS


def _renaming(argument: str) -> tuple[str, str]:
    old, _, new = argument.rpartition("=")
    if not (old and new):
        raise ArgumentTypeError(f"{argument!r} is not OLD=NEW")
    return old, new


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="a folder of labelled images, or a YOLO data.yaml, a COCO file or a GIS layer",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--from",
        dest="source_format",
        choices=FORMATS,
        help="the source's format, if it holds several",
    )
    parser.add_argument(
        "--to",
        choices=[name for name, row in FORMATS.items() if row.write],
        help="the result's format (default: yolo from DOTA, and dota from any other)",
    )
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="YOLO's class names, in order")
    parser.add_argument("--class-field", metavar="NAME", help="a GIS layer's class attribute")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--drop", metavar="CLASS", help="leave out these classes", **several)
    parser.add_argument(
        "--rename", type=_renaming, metavar="OLD=NEW", help="rename or merge classes", **several
    )


def run(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("to", "class_field", "drop", "rename")}
    summary = convert(args.source, args.out, args.source_format, args.classes, **options)
    print(f"{args.out}: {summary.direction}; classes: {', '.join(summary.classes)}")
    for subset, images in summary.images.items():
        print(f"  {subset or 'all'}: {images:,} images, {summary.objects[subset]:,} objects")
    for note in summary.notes:
        print(f"  {note}")
