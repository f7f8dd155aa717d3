"""Pictures of the scenes with the most mistakes, for `gmiou test` and `gmiou eval`."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.geometry.polygons import areas
from gmiou_mmrotate.dota.images.mosaic import Mosaic, Piece
from gmiou_mmrotate.dota.other_detectors import place_image
from gmiou_mmrotate.dota.scoring.mistakes import MISTAKES, JudgedScene, Verdict, worst_scenes
from gmiou_mmrotate.dota.scoring.protocol import Comparison
from gmiou_mmrotate.dota.text import MAX_NAME_BYTES, some_of
from gmiou_mmrotate.dota.visualize import draw_lines, draw_tags, legend, write_jpeg

# BGR, from Okabe and Ito's palette for colour-blind readers. The last is drawn on top.
STYLES = {
    Verdict.IGNORED: ("difficult, ignored", (170, 170, 170)),
    Verdict.HIT: ("hit", (233, 180, 86)),
    Verdict.FALSE_ALARM: ("false alarm", (0, 94, 213)),
    Verdict.MISS: ("missed, dashed", (66, 228, 240)),
}

_LEAST_SIDE, _MOST_SIDE = 1024, 2048  # of a picture
_LEAST_OBJECT = 16  # px, in the picture
_MOST_TAGS = 40
_DASH = 12  # px, with its gap
_CELLS = 4  # along a close-up's side: it is placed to within one of them


def earlier_pictures(folder: Path) -> list[Path]:
    return sorted(folder.glob("worst_[0-9]*_*.jpg"))


def draw_mistakes(
    comparison: Comparison,
    min_score: float | None,
    images: Mapping[Path, Bands],
    folder: Path,
    count: int,
) -> list[str]:
    """Draw the `count` worst scenes into `folder`, and return notes on those that have no image.

    Args:
        min_score: The least score of a detection that is judged. With None, all are.
        images: The scenes' files or their tiles', each with the bands to show.
    """
    pieces, names = defaultdict(list), set(comparison.detections.images)
    for path, bands in images.items():
        place = place_image(path.stem, names)
        pieces[place.scene].append(Piece(path, bands, place))
    kept = "any score" if min_score is None else f"score >= {min_score:.3f}"
    drawn, lacking = 0, []
    for scene in worst_scenes(comparison, min_score):
        if drawn == count:
            break
        if scene.name not in pieces:
            lacking.append(scene.name)
            continue
        drawn += 1
        picture = _draw(scene, Mosaic(pieces[scene.name]), comparison.detections.classes, kept)
        name = os.fsencode(scene.name)[:MAX_NAME_BYTES].decode(errors="ignore")
        write_jpeg(folder / f"worst_{drawn:0{len(str(count))}}_{name}.jpg", picture)
    return [f"Not drawn, for lack of an image: {some_of(lacking)}"] * bool(lacking)


def _view(mistakes: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The origin and extent of the whole scene or, if its mistakes would be specks, of a close-up.

    The close-up is of the place that has the most.
    """
    typical = np.sqrt(np.median(areas(mistakes)))
    extent = np.minimum(size, round(_MOST_SIDE * max(typical / _LEAST_OBJECT, 1)))
    centres, cell = mistakes.mean(1).clip(0, size), extent / _CELLS
    cells = (centres // cell).astype(int)
    counts = np.zeros(cells.max(0) + 1, np.float32)
    np.add.at(counts, tuple(cells.T), 1)
    # One cell fewer than fits leaves a margin around the mistakes.
    span = _CELLS - 1
    sums = cv2.boxFilter(counts, -1, (span, span), None, (0, 0), False, cv2.BORDER_CONSTANT)
    offsets = cells - np.unravel_index(sums.argmax(), sums.shape)
    chosen = centres[((offsets >= 0) & (offsets < span)).all(1)]
    origin = (chosen.min(0) + chosen.max(0) - extent) / 2
    return origin.clip(0, size - extent).round(), extent


def _draw(scene: JudgedScene, mosaic: Mosaic, classes: Sequence[str], kept: str) -> np.ndarray:
    wrong = np.isin(scene.verdicts, MISTAKES)
    origin, extent = _view(scene.polygons[wrong], mosaic.size)
    zoom = min(_MOST_SIDE / extent.max(), np.ceil(_LEAST_SIDE / extent.max()))
    picture, polygons = mosaic.read(origin, extent, zoom), (scene.polygons - origin) * zoom
    seen = ((polygons.max(1) > 0) & (polygons.min(1) < extent * zoom)).all(1)
    entries = []
    for verdict, (title, colour) in STYLES.items():
        outlines = polygons[seen & (scene.verdicts == verdict)]
        # A box of the wrong class is a false alarm under a miss, and shows between the dashes.
        lines = _dashes(outlines) if verdict == Verdict.MISS else outlines
        if verdict in MISTAKES:
            draw_lines(picture, lines, (0, 0, 0), 4)
        draw_lines(picture, lines, colour, 2)
        entries.append((f"{title} ({np.count_nonzero(scene.verdicts == verdict)})", colour))
    if len(tagged := np.flatnonzero(wrong & seen)) <= _MOST_TAGS:
        tags = [(_tag(scene, row, classes), STYLES[scene.verdicts[row]][1]) for row in tagged]
        draw_tags(picture, tags, polygons[tagged])

    captions = [scene.name, f"IoU > 0.5, {kept}"]
    if (extent < mosaic.size).any():
        (left, top), (right, bottom) = origin, origin + extent
        captions.append(f"x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}")
        captions.append(f"{len(tagged)} of {wrong.sum()} mistakes in view")
    width = max(picture.shape[1], _LEAST_SIDE // 2)
    rows = entries[::-1], [(caption, None) for caption in captions]
    picture = np.pad(picture, ((0, 0), (0, width - picture.shape[1]), (0, 0)))
    return np.vstack([picture, *(legend(row, width) for row in rows)])


def _tag(scene: JudgedScene, row: int, classes: Sequence[str]) -> str:
    name = classes[scene.class_ids[row]] if len(classes) > 1 else ""
    return (
        name if scene.verdicts[row] == Verdict.MISS else f"{name} {scene.scores[row]:.2f}".strip()
    )


def _dashes(polygons: np.ndarray) -> np.ndarray:
    """(M, 2, 2): the two ends of each dash along the polygons' sides."""
    starts = polygons.reshape(-1, 2)
    sides = (np.roll(polygons, -1, axis=1) - polygons).reshape(-1, 2)
    counts = np.rint(np.hypot(*sides.T).clip(_DASH, 2 * _MOST_SIDE) / _DASH).astype(int)
    side = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(side)) - (counts.cumsum() - counts)[side]
    shares = np.add.outer(places, (0, 0.45)) / counts[side, None]
    return starts[side, None] + shares[..., None] * sides[side, None]
