"""Small data sets, and a short way to convert them."""

import json
from pathlib import Path

import cv2
import numpy as np
import shapely
from rasterio import Affine

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.folders import open_folder
from tests.dota.raster_files import write_tiff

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
SLANTED = [[83, 31], [123, 61], [117, 69], [77, 39]]
SLANTED_ROW = "83 31 123 61 117 69 77 39 ship 0\n"
DIOR_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")


def dior(corners):
    tags = [f"{axis}_{corner}" for corner in DIOR_CORNERS for axis in "xy"]
    return (
        element("robndbox", **dict(zip(tags, np.ravel(corners), strict=True))) + "<angle>9</angle>"
    )


def hrsc(*boxes):
    tags = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
    ships = (
        element("HRSC_Object", Class_ID=100000013, difficult=0, **dict(zip(tags, box, strict=True)))
        for box in boxes
    )
    return element("HRSC_Image", Img_SizeWidth=200, Img_SizeHeight=100, HRSC_Objects="".join(ships))


def coco(*annotations, name="a.png", size=(200, 100)):
    """With Roboflow's first category, which no object has."""
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": name, "width": size[0], "height": size[1]}],
            "categories": [{"id": 0, "name": "ships"}, {"id": 1, "name": "ship"}],
            "annotations": [{"image_id": 0, "category_id": 1, **row} for row in annotations],
        }
    )


def outline(*parts):
    return {"segmentation": [np.ravel(part).tolist() for part in parts], "bbox": [0, 0, 1, 1]}


def labelme(*shapes, width=200):
    rows = [{"label": "ship", "group_id": None, **row} for row in shapes]
    return json.dumps(
        {"shapes": rows, "imagePath": "x.png", "imageWidth": width, "imageHeight": 100}
    )


def geotiff(path, crs="EPSG:32633", corner=(391_000, 5_820_000), pixel=0.5):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    place = Affine(pixel, 0, corner[0], 0, -pixel, corner[1])
    return write_tiff(Path(path), np.zeros((1, 100, 200), np.uint8), crs=crs, transform=place)


def ious(a, b):
    a, b = shapely.polygons(np.array(a, float)), shapely.polygons(np.array(b, float))
    assert a.shape == b.shape
    return shapely.area(a & b) / shapely.area(a | b)
