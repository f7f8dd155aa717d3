"""`gmiou convert`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gmiou_mmrotate.dota.convert import convert
from gmiou_mmrotate.dota.convert.formats import FORMATS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="a folder of images with YOLO-OBB, VOC XML or DOTA labels, or a YOLO data.yaml",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--from",
        dest="source_format",
        choices=FORMATS,
        help="the source's format, if it holds several; dota becomes YOLO-OBB, the others DOTA",
    )
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="YOLO's class names, in order")


def run(args: Namespace) -> None:
    summary = convert(args.source, args.out, args.source_format, args.classes)
    print(f"{args.out}: {summary.direction}; classes: {', '.join(summary.classes)}")
    for subset, images in summary.images.items():
        print(f"  {subset or 'all'}: {images:,} images, {summary.objects[subset]:,} objects")
    for note in summary.notes:
        print(f"  {note}")
