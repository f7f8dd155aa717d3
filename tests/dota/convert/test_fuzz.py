"""Whatever one file of a data set holds, it converts or gives a GmiouError of one line."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio import CRS

from gmiou_mmrotate.dota.convert import convert
from gmiou_mmrotate.dota.labels import read_labels
from tests.dota.convert.sets import (
    DOTA,
    IMAGE,
    NAMES,
    SLANTED,
    UPRIGHT,
    YOLO,
    coco,
    dior,
    hrsc,
    labelme,
    outline,
    turned,
    xml,
)
from tests.dota.test_parser_fuzz import ODD, files, fuzz, numbers, only_our_error

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

ROTATION = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
YOLO_SET = {
    "labels/a.txt": YOLO,
    "data.yaml": "path: .\ntrain: [images]\nval: val.txt\nnc: 2\n" + NAMES,
    "val.txt": "./images/a.png\n",
}
NAMED_SET = {"labels/a.txt": YOLO, "classes.txt": "no\nsmall vehicle\n"}
VOC_SET = {"a.xml": xml(turned(1)), "ImageSets/Main/val.txt": "a\n"}
COCO = coco(
    outline(SLANTED, [[1, 2], [3, 4], [5, 9]]),
    {"bbox": [1, 2, 3, 4], "iscrowd": 1, "attributes": {"rotation": 5}},
)
LABELME = labelme(
    {"points": SLANTED, "group_id": 1, "difficult": False},
    {"points": [[1, 2], [3, 4]], "shape_type": "circle"},
    {"points": [[1, 2], [3, 4]], "shape_type": "rectangle"},
)
RING = [[15.1, 49.99], [15.12, 49.98], [15.1, 49.97], [15.1, 49.99]]
FEATURE = {
    "type": "Feature",
    "properties": {"class": "ship"},
    "geometry": {"type": "Polygon", "coordinates": [RING]},
}
GIS_SET = {
    "ships.geojson": json.dumps({"type": "FeatureCollection", "features": [FEATURE]}),
    "images/a.pgw": "0.001\n0\n0\n-0.001\n15\n50\n",
    "images/a.prj": CRS.from_epsg(4326).to_wkt(),
}
JSON_SETS = [
    ({"coco.json": COCO}, "coco.json"),
    ({"a.json": LABELME}, "a.json"),
    (GIS_SET, "ships.geojson"),
]
SYNTAX = [*"\n\r\t:#[]{}<>&*!|'.\\", "&a ", "*a", "- ", "&#10;", r'"a\ud800"', r'"a\UFFFFFFFF"']
pieces = st.sampled_from([*ODD, *SYNTAX, "x" * 300]) | numbers | st.text("aé \x7f", max_size=3)


@st.composite
def edits(draw, content):
    tokens = re.findall(r"\w+|.|\n", content)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(tokens)))
        tokens[at : at + draw(st.integers(0, 2))] = draw(st.lists(pieces, max_size=2))
    return "".join(tokens)


def stays_inside(content):
    """Whether no path leads the search for images out of the test's own folder."""
    return not re.search(r"""\.\.|[\s\[,'"][/\\]""", content)


def convert_and_read_back(contents):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"images/a.png": IMAGE, **contents}.items():
            (path := Path(folder, "set", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        out = Path(folder, "out")
        with only_our_error():
            convert(Path(folder, "set"), out)
        for path in out.glob("**/labelTxt/*.txt"):
            read_labels(path)
        for path in out.glob("labels/*.txt"):
            for row in path.read_text().splitlines():
                assert (np.abs(np.array(row.split()[1:], float) - 0.5) <= 0.5101).all()


@pytest.mark.parametrize(
    ("contents", "name"),
    [
        *((YOLO_SET, name) for name in YOLO_SET),
        (NAMED_SET, "classes.txt"),
        *((VOC_SET, name) for name in VOC_SET),
        ({"a.xml": xml(UPRIGHT + ROTATION)}, "a.xml"),
        ({"labelTxt/a.txt": DOTA}, "labelTxt/a.txt"),
        ({"a.xml": xml(dior(SLANTED))}, "a.xml"),
        ({"a.xml": hrsc((100, 50, 50, 10, 1))}, "a.xml"),
        *JSON_SETS,
    ],
)
@fuzz
@given(st.data())
def test_an_edited_file(contents, name, data):
    content = data.draw(edits(contents[name]).filter(stays_inside) | st.binary(max_size=8))
    convert_and_read_back({**contents, name: content})


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from([*ODD, "..", "a/", 10**400]),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.just("a"), values),
    max_leaves=4,
)


def places(node):
    """Every container in a JSON value, with each of its keys."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


@pytest.mark.parametrize(("contents", "name"), JSON_SETS)
@fuzz
@given(st.data())
def test_json_with_any_value_in_any_place(contents, name, data):
    found = list(places(content := json.loads(contents[name])))
    node, key = found[data.draw(st.integers(0, len(found) - 1))]
    if data.draw(st.integers(0, 4)):
        node[key] = data.draw(json_values)
    else:
        del node[key]
    convert_and_read_back({**contents, name: json.dumps(content)})


@fuzz
@given(files(*[numbers] * 8, st.just("ship")))
def test_any_corners_to_yolo(content):
    convert_and_read_back({"labelTxt/a.txt": content})
