"""`gmiou eval`."""

import argparse
import json
from pathlib import Path

from gmiou_mmrotate.cli.band_options import add_band_options, bands_from
from gmiou_mmrotate.cli.merge import add_plain_nms, fraction
from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.merge import MERGE_IOU
from gmiou_mmrotate.dota.scoring import AP_RULES, Comparison, compare
from gmiou_mmrotate.dota.scoring.confusion import confusion_matrix
from gmiou_mmrotate.dota.scoring.mistakes import WORST_SCENES
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.outputs import spare_inputs, staged

_MISTAKES = Path("work_dirs/mistakes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "detections",
        type=Path,
        metavar="DETECTIONS",
        help="folder of Task1_<class>.txt, on scenes or on tiles",
    )
    parser.add_argument(
        "--labels", type=Path, required=True, metavar="DIR", help="folder of the scenes' labels"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")
    parser.add_argument(
        "--ap", choices=AP_RULES, default=AP_RULES[0], help="AP rule (default: %(default)s)"
    )
    parser.add_argument(
        "--count-difficult",
        action="store_true",
        help="count difficult objects, as DOTA v1.5 and v2.0 do",
    )
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="score only these classes")
    parser.add_argument(
        "--merge-iou",
        type=fraction,
        default=MERGE_IOU,
        metavar="IOU",
        help="NMS threshold for merging tile detections (default: %(default)s)",
    )
    add_plain_nms(parser)
    parser.add_argument(
        "--plots",
        type=Path,
        metavar="DIR",
        help="draw precision-recall curves and a confusion matrix here",
    )
    parser.add_argument(
        "--confusion-score",
        type=float,
        default=0.3,
        metavar="SCORE",
        help="least score in the confusion matrix (default: %(default)s)",
    )
    group = parser.add_argument_group("pictures of the mistakes")
    group.add_argument(
        "--images", type=Path, metavar="DIR", help="the scenes or their tiles: draw the worst"
    )
    group.add_argument(
        "--mistakes", type=Path, metavar="DIR", help=f"for the pictures (default: {_MISTAKES})"
    )
    group.add_argument(
        "--worst", type=int, metavar="N", help=f"how many to draw (default: {WORST_SCENES})"
    )
    add_band_options(parser)


def _images_to_draw(args: argparse.Namespace) -> dict[Path, Bands]:
    if not args.images:
        for name in ("mistakes", "worst", "bands", "range"):
            if getattr(args, name) is not None:
                raise GmiouError(f"--{name} is for pictures of the mistakes: add --images DIR")
        return {}
    from gmiou_mmrotate.dota.folders import gather_files  # Scoring alone loads no OpenCV.

    if args.worst is not None and args.worst < 1:
        raise GmiouError(f"--worst must be at least 1, not {args.worst}")
    spare_inputs([args.images], [args.mistakes or _MISTAKES])
    return dict.fromkeys(gather_files([args.images], []).images.values(), bands_from(args))


def _draw_mistakes(
    args: argparse.Namespace,
    comparison: Comparison,
    min_score: float | None,
    images: dict[Path, Bands],
) -> None:
    from gmiou_mmrotate.dota.scoring.mistake_pictures import draw_mistakes, earlier_pictures

    out = args.mistakes or _MISTAKES
    with staged(out, "eval") as stage:
        notes = draw_mistakes(comparison, min_score, images, stage.path, args.worst or WORST_SCENES)
        drawn = len(earlier_pictures(stage.path))
        if notes and not drawn:
            raise GmiouError(f"{args.images} has no scene that has mistakes. {notes[0]}")
        stage.replace(earlier_pictures(out))
    summary = f"The {drawn} worst scene(s) are drawn in {out}" if drawn else "No mistakes to draw"
    print("\n".join([summary, *notes, *stage.notes()]))


def run(args: argparse.Namespace) -> None:
    if args.json and args.json.suffix.lower() == ".txt":
        raise GmiouError(f"--json {args.json} could replace labels or detections: end it in .json")
    if args.plots:
        from gmiou_mmrotate.dota.scoring import plots  # Optional, and slow to import.
    images = _images_to_draw(args)
    comparison = compare(
        read_detections(args.detections),
        read_label_folder(args.labels),
        classes=args.classes,
        count_difficult=args.count_difficult,
        merge_iou=args.merge_iou,
        plain_nms=args.plain_nms,
    )
    scores = comparison.scores(args.ap)
    print(scores.table())
    if args.json:
        write_atomically(args.json, json.dumps(scores.to_json(), indent=2) + "\n")
    if args.plots:
        plots.plot_curves(scores, args.plots / "precision_recall.png")
        matrix = confusion_matrix(comparison, args.confusion_score)
        classes = list(scores.per_class)
        plots.plot_confusion(matrix, classes, args.confusion_score, args.plots / "confusion.png")
    if images:
        _draw_mistakes(args, comparison, scores.best_f1()["threshold"], images)
