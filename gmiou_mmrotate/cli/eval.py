"""`gmiou eval`."""

import argparse
import json
from pathlib import Path

from gmiou_mmrotate.cli.merge import add_plain_nms, fraction
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.merge import MERGE_IOU
from gmiou_mmrotate.dota.scoring import AP_RULES, compare
from gmiou_mmrotate.dota.scoring.confusion import confusion_matrix
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically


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


def run(args: argparse.Namespace) -> None:
    if args.json and args.json.suffix.lower() == ".txt":
        raise GmiouError(f"--json {args.json} could replace labels or detections: end it in .json")
    if args.plots:
        from gmiou_mmrotate.dota.scoring import plots  # Optional, and slow to import.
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
