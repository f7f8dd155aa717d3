"""`gmiou merge`."""

import argparse
from pathlib import Path

from gmiou_mmrotate.dota.detections import class_files, read_detections, write_detections
from gmiou_mmrotate.dota.labels import find_labels
from gmiou_mmrotate.dota.manifest import MANIFEST, read_manifest
from gmiou_mmrotate.dota.merge import MERGE_IOU, merge_tiles
from gmiou_mmrotate.dota.other_detectors import refuse_fractions
from gmiou_mmrotate.dota.submission import write_submission
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.outputs import spare_inputs, staged


def fraction(argument: str) -> float:
    if not 0 <= (value := float(argument)) <= 1:
        raise argparse.ArgumentTypeError(f"{argument} is not from 0 to 1")
    return value


def add_plain_nms(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plain-nms",
        action="store_true",
        help="merge tiles by NMS alone, as DOTA_devkit does, and leave cut objects in pieces",
    )


def _scene_names(folder: Path) -> set[str]:
    if manifest := read_manifest(folder):
        return set(manifest.sources)
    if not (labels := find_labels(folder)):
        raise GmiouError(f"--scenes {folder} has neither {MANIFEST} nor label files")
    return set(labels)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "detections", type=Path, metavar="TILE_DETECTIONS", help="folder of Task1_<class>.txt"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="folder for the scenes' detections; earlier ones move to before_TIME/ in it",
    )
    parser.add_argument(
        "--iou", type=fraction, default=MERGE_IOU, help="NMS threshold (default: %(default)s)"
    )
    add_plain_nms(parser)
    parser.add_argument(
        "--scenes",
        type=Path,
        metavar="DIR",
        help="the scenes' labels or their split folder, where a scene's name looks like a tile's",
    )
    parser.add_argument(
        "--zip", type=Path, metavar="FILE", help="also write a submission for DOTA's server"
    )


def run(args: argparse.Namespace) -> None:
    inputs = class_files(args.detections)
    spare_inputs([args.detections, *(path.resolve().parent for path in inputs)], [args.out])
    if any(args.out.glob("json/*.json")) and class_files(args.out):
        raise GmiouError(f"--out {args.out} holds the results of gmiou predict: name another")
    if args.zip and args.zip.suffix.lower() != ".zip":
        raise GmiouError(f"--zip {args.zip} must end in .zip")
    known = _scene_names(args.scenes) if args.scenes else set()
    tiles = read_detections(args.detections)
    refuse_fractions(tiles)
    scenes = merge_tiles(tiles, args.iou, scenes=known, plain_nms=args.plain_nms)
    with staged(args.out, "merge") as stage:
        write_detections(scenes, stage.path)
        stage.replace(class_files(args.out))
    print(
        f"Merged {len(tiles):,} detections into {len(scenes):,} "
        f"on {len(scenes.images):,} scene(s): {args.out}",
        *stage.notes(),
        sep="\n",
    )
    if args.zip:
        write_submission(scenes, args.zip, scenes=set(scenes.images))
        print(f"Submission: {args.zip}")
