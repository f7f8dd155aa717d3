"""Small data sets, and a short way to convert them."""

from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.folders import open_folder

IMAGE = cv2.imencode(".png", np.zeros((100, 200, 3), np.uint8))[1].tobytes()
YOLO = "1 .1 .1 .5 .1 .5 .3 .1 .3\n"
DOTA = "20 10 100 10 100 30 20 30 small-vehicle 0\n"
NAMES = "names:\n  0: no\n  1: small vehicle\n"
ULTRALYTICS = {
    "images/train/a.png": None,
    "labels/train/a.txt": YOLO,
    "images/val/b.c.JPEG": None,
    "labels/val/b.c.txt": YOLO,
}
FORMATS_NAMED = "YOLO-OBB (labels/ beside images/); roLabelImg"


def convert(files, *flags, source="set"):
    """Lay out `files`, where None is an image, and convert them into `out`."""
    for name, content in files.items():
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content or IMAGE)
    return main(["convert", str(Path(source).resolve()), "--out", "out", *flags])


def labels_in(folder):
    return {name: path.read_text() for name, path in open_folder(folder).labels.items()}


def subsets_in(folder):
    """The names of each subset's images."""
    return {path.name: list(open_folder(path).images) for path in Path(folder).iterdir()}


def xml(box, name="ship", size=(200, 100)):
    return (
        "<annotation><filename>../../x</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{name}</name><difficult>1</difficult>{box}</object></annotation>"
    )


def element(tag, **values):
    return f"<{tag}>{''.join(f'<{key}>{value}</{key}>' for key, value in values.items())}</{tag}>"


def turned(angle):
    return element("robndbox", cx=100, cy=50, w=50, h=10, angle=angle)


UPRIGHT = element("bndbox", xmin=1, ymin=2, xmax=5, ymax=4)
