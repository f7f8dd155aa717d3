"""`gmiou merge`."""

import argparse
from pathlib import Path

from gmiou_mmrotate.dota.detections import class_files, read_detections, write_detections
from gmiou_mmrotate.dota.merge import MERGE_IOU, merge_tiles
from gmiou_mmrotate.dota.submission import write_submission
from gmiou_mmrotate.errors import GmiouError


def fraction(argument: str) -> float:
    if not 0 <= (value := float(argument)) <= 1:
        raise argparse.ArgumentTypeError(f"{argument} is not from 0 to 1")
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "detections", type=Path, metavar="TILE_DETECTIONS", help="folder of Task1_<class>.txt"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="folder for the scenes' detections; its Task1_*.txt files are replaced",
    )
    parser.add_argument(
        "--iou", type=fraction, default=MERGE_IOU, help="NMS threshold (default: %(default)s)"
    )
    parser.add_argument(
        "--zip", type=Path, metavar="FILE", help="also write a submission for DOTA's server"
    )


def run(args: argparse.Namespace) -> None:
    inputs = class_files(args.detections)
    folders = {args.detections, *(path.resolve().parent for path in inputs)}
    if (out := args.out.resolve()).exists() and any(map(out.samefile, folders)):
        raise GmiouError(f"--out {args.out} holds the tile detections: name another folder")
    if args.zip and args.zip.suffix.lower() != ".zip":
        raise GmiouError(f"--zip {args.zip} must end in .zip")
    tiles = read_detections(args.detections)
    scenes = merge_tiles(tiles, args.iou)
    write_detections(scenes, args.out)
    print(
        f"Merged {len(tiles):,} detections into {len(scenes):,} "
        f"on {len(scenes.images):,} scene(s): {args.out}"
    )
    if args.zip:
        write_submission(scenes, args.zip)
        print(f"Submission: {args.zip}")
