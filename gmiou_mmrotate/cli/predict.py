"""`gmiou predict`"""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gmiou_mmrotate.cli._checkpoints import add_checkpoint_arguments, import_custom_modules
from gmiou_mmrotate.cli._stack import import_mmrotate
from gmiou_mmrotate.cli.band_options import add_band_options, bands_from
from gmiou_mmrotate.dota.detections import Detections, write_detections
from gmiou_mmrotate.dota.merge import MERGE_IOU
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.inference.tiler import Prediction
from gmiou_mmrotate.inference.writers import OutputFolder, left_out, name_images
from gmiou_mmrotate.parallel import map_ahead

_PROGRESS = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} images [{elapsed}<{remaining}]"


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--min-score", type=float, help="keep detections above this (default: the config's, 0.05)"
    )
    parser.add_argument(
        "--draw-score", type=float, default=0.3, help="draw those from this score (default: 0.3)"
    )
    parser.add_argument("--no-pictures", action="store_true")
    parser.add_argument("--gap", type=int, help="overlap of tiles, in px (default: as in training)")
    parser.add_argument("--rates", type=float, nargs="+", default=[1.0], help="scales to look at")
    parser.add_argument("--merge-iou", type=float, default=MERGE_IOU, help="of NMS across tiles")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    parser.add_argument("--batch-size", type=int, help="tiles a batch")
    parser.add_argument("--precision", choices=["auto", "bf16", "fp16", "fp32"], default="auto")
    add_band_options(parser, "What is not given is as in training, where that was chosen.")


def _detector(args: Namespace) -> Any:
    # Imported only now, so that a mistyped path does not wait for OpenMMLab.
    import_mmrotate()
    from gmiou_mmrotate.inference.detector import Detector

    import_custom_modules(args)
    names = ("min_score", "gap", "rates", "merge_iou", "batch_size", "precision")
    options = {name: getattr(args, name) for name in names}
    try:
        return Detector(args.checkpoint, args.device, bands=bands_from(args), **options)
    except ValueError as error:
        raise GmiouError(str(error)) from None


def _save(
    out: OutputFolder, item: tuple[tuple[str, Path], Prediction]
) -> tuple[Detections | None, list[str], GmiouError | None]:
    """The detections if they were saved, what to tell of the image, and its fault."""
    (name, path), prediction = item
    if prediction.error:
        return None, [], prediction.error
    found = replace(prediction.detections, images=[name])
    prediction = replace(prediction, name=name, detections=found)
    notes = [f"{path}: {prediction.conversion}"] if prediction.conversion else []
    if empty := prediction.empty_tiles:
        notes.append(f"{path}: {empty:,} of {prediction.tiles:,} tile(s) have no data")
    if name != path.stem:
        notes.append(f"{path} is saved as {name}, since another image has its name")
    saved = None
    try:
        out.write(prediction, path)
        saved = found
        notes += out.write_geojson(prediction, path)
    except GmiouError as error:
        return saved, notes, error
    return saved, notes, None


def run(args: Namespace) -> None:
    images = name_images(args.images)
    for line in left_out(args.images):
        print(line)
    detector = _detector(args)
    out = OutputFolder(args.out, args.draw_score)
    out.prepare(images, [args.checkpoint, *images.values()])
    done, faults = [], 0
    with tqdm(total=len(images), bar_format=_PROGRESS, leave=False, disable=None) as bar:
        predictions = detector.predict(
            images.values(),
            previews=not args.no_pictures,
            # A hair less, as tqdm warns if rounding takes it past the total.
            on_tile=lambda image: bar.update((1 - 1e-9) / image.tiles),
        )
        items = zip(images.items(), predictions, strict=True)
        for found, notes, fault in map_ahead(partial(_save, out), items, detector.threads):
            done += [] if found is None else [found]
            for note in notes:
                bar.write(note)
            if fault:
                faults += 1
                bar.write(f"gmiou: {fault}", sys.stderr)
    if done:
        everything = Detections.concatenate(done)
        write_detections(everything, args.out)
        likely = (everything.scores >= args.draw_score).sum()
        print(
            f"{args.out}: {len(everything):,} detections in {len(done):,} image(s), "
            f"{likely:,} of them with a score of {args.draw_score:g} or more"
        )
    if faults:
        raise GmiouError(f"{faults:,} of {len(images):,} image(s) failed, as named above")
