"""`gmiou predict`"""

import json
import sys
import zlib
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gmiou_mmrotate.cli._checkpoints import add_checkpoint_arguments, import_custom_modules
from gmiou_mmrotate.cli._stack import import_mmrotate
from gmiou_mmrotate.cli.band_options import add_band_options, bands_from
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geo.layers import import_pyogrio
from gmiou_mmrotate.dota.merge import MERGE_IOU
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import crc32
from gmiou_mmrotate.inference.detector import Detector
from gmiou_mmrotate.inference.folder import PredictionFolder
from gmiou_mmrotate.inference.runtimes import is_onnx
from gmiou_mmrotate.inference.sources import left_out, list_images
from gmiou_mmrotate.inference.tiler import Prediction
from gmiou_mmrotate.outputs import staged
from gmiou_mmrotate.parallel import map_ahead

_DRAW_SCORE = 0.3  # for a model with no threshold of its own
_PROGRESS = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} images [{elapsed}<{remaining}]"
# Besides the checkpoint, these decide the results by more than rounding.
_SETTINGS = ("min_score", "gap", "rates", "merge_iou", "bands", "range", "draw_score")


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint_arguments(parser, "a file written by gmiou train or gmiou export")
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    parser.add_argument("--config", help="the config of a checkpoint that MMRotate wrote")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--min-score", type=float, help="keep detections above this (default: the config's, 0.05)"
    )
    parser.add_argument(
        "--draw-score",
        type=float,
        help="the least score in pictures, layers and labels (default: that of the model's best "
        f"F1, or else {_DRAW_SCORE})",
    )
    parser.add_argument("--no-pictures", action="store_true")
    parser.add_argument("--gpkg", action="store_true", help="also write one GeoPackage of the run")
    parser.add_argument(
        "--save-labels", action="store_true", help="also write the images with DOTA labels"
    )
    parser.add_argument("--gap", type=int, help="overlap of tiles, in px (default: as in training)")
    parser.add_argument("--rates", type=float, nargs="+", default=[1.0], help="scales to look at")
    parser.add_argument("--tta", action="store_true", help="look at all flips and quarter turns")
    parser.add_argument("--merge-iou", type=float, default=MERGE_IOU, help="of NMS across tiles")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    parser.add_argument("--batch-size", type=int, help="tiles a batch")
    parser.add_argument("--precision", choices=["auto", "bf16", "fp16", "fp32"], default="auto")
    add_band_options(parser, "What is not given is as in training, where that was chosen.")


def _detector(args: Namespace) -> Detector:
    faults: AbstractContextManager = nullcontext()
    if not is_onnx(args.checkpoint):
        # Imported only now, so that a mistyped path does not wait for OpenMMLab.
        import_mmrotate()
        from gmiou_mmrotate.cli._faults import config_faults

        import_custom_modules(args)
        faults = config_faults() if args.config else faults
    elif args.custom_imports:
        raise GmiouError("an ONNX file holds its whole model: drop --custom-imports")
    names = ("config", "min_score", "gap", "rates", "merge_iou", "batch_size", "precision", "tta")
    options = {name: getattr(args, name) for name in names}
    with faults:
        try:
            return Detector(args.checkpoint, args.device, bands=bands_from(args), **options)
        except ValueError as error:
            raise GmiouError(str(error)) from None


def _settings(args: Namespace, detector: Any) -> dict[str, Any]:
    checksum = crc32(args.checkpoint.expanduser())
    options = {name: getattr(args, name) for name in _SETTINGS}
    if args.tta:  # Only then, so that folders from before this option can be added to.
        options["tta"] = True
    if args.config:  # The same weights under another config are another model.
        described = repr(detector.runtime.description)
        options["config_crc32"] = f"{zlib.crc32(described.encode()):08x}"
    return json.loads(json.dumps({"checkpoint_crc32": checksum, **options}))


def _write(
    out: PredictionFolder, item: tuple[tuple[str, Path], Prediction]
) -> tuple[list[str], GmiouError | None]:
    """What to tell of the image, and its fault."""
    (name, path), prediction = item
    if prediction.error:
        return [], prediction.error
    found = replace(prediction.detections, images=[name])
    notes = [f"{path}: {prediction.conversion}"] if prediction.conversion else []
    if empty := prediction.empty_tiles:
        notes.append(f"{path}: {empty:,} of {prediction.tiles:,} tile(s) have no data")
    if name != path.stem:
        notes.append(f"{path} is saved as {name}, since another image has its name")
    try:
        return notes + out.write(replace(prediction, name=name, detections=found), path), None
    except GmiouError as error:
        return notes, error


def _detect(
    detector: Detector, images: dict[str, Path], out: PredictionFolder, pictures: bool
) -> int:
    """Returns how many images failed."""
    faults = 0
    with tqdm(total=len(images), bar_format=_PROGRESS, leave=False, disable=None) as bar:
        predictions = detector.predict(
            images.values(),
            previews=pictures,
            # A hair less, as tqdm warns if rounding takes it past the total.
            on_tile=lambda image: bar.update((1 - 1e-9) / image.tiles),
        )
        items = zip(images.items(), predictions, strict=True)
        with closing(map_ahead(partial(_write, out), items, detector.threads)) as results:
            for notes, fault in results:
                for note in notes:
                    bar.write(note)
                if fault:
                    faults += 1
                    bar.write(f"gmiou: {fault}", sys.stderr)
                out.save_if_due()
    return faults


def _report(out: PredictionFolder, args: Namespace) -> None:
    found = Detections.concatenate(out.saved.values())
    print(
        f"{args.out}: {len(found):,} detections in {len(out.saved):,} image(s), "
        f"{(found.scores >= args.draw_score).sum():,} of them with a score of "
        f"{args.draw_score:.3g} or more",
        *out.notes(),
        sep="\n",
    )


def run(args: Namespace) -> None:
    if not 0 <= (args.draw_score or 0) <= 1:
        raise GmiouError(f"--draw-score must be from 0 to 1, not {args.draw_score:g}")
    if args.gpkg:
        import_pyogrio()
    paths = list_images(args.images)
    for line in left_out(args.images):
        print(line)
    with staged(args.out, "predict") as stage:
        detector = _detector(args)
        if args.draw_score is None:
            args.draw_score = _DRAW_SCORE if detector.threshold is None else detector.threshold
        extras = {"labels": args.save_labels, "geopackage": args.gpkg}
        out = PredictionFolder(
            stage, detector.classes, _settings(args, detector), args.draw_score, **extras
        )
        images = out.admit(paths, args.checkpoint)
        try:
            faults = _detect(detector, images, out, not args.no_pictures)
        finally:  # Ctrl-C keeps the images that are done.
            out.save()
            if out.saved:
                _report(out, args)
    if faults:
        raise GmiouError(f"{faults:,} of {len(images):,} image(s) failed, as named above")
