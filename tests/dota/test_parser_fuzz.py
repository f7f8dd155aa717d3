"""Whatever a file holds, the result is a value or a GmiouError of one line.

Set GMIOU_FUZZ_EXAMPLES for a longer run.
"""

import json
import os
from contextlib import contextmanager

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.dota.detections import read_detections, write_detections
from gmiou_mmrotate.dota.labels import format_labels, read_labels
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.scoring import score
from tests.dota.examples import box, detect, label

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
fuzz = settings(max_examples=int(os.environ.get("GMIOU_FUZZ_EXAMPLES", "100")))

ODD = [
    "nan",
    "-inf",
    "1e999",
    "1e9",
    "5e-324",
    "1_0",
    "٣",
    "²",
    "0x1",
    "",
    "\0",
    "\x85",
    "\x1c",
    '"',
]
numbers = st.integers(-5, 40).map(str) | st.floats(-1e9, 1e9).map(repr)
words = st.sampled_from([*ODD, "ship", "../x", "gsd:", "\r", "\ufeff"]) | st.text(max_size=5)
tile_fields = st.sampled_from(
    ["0", "1", "8", "16", "0.5", "0.0", "999999999", "9" * 400, "0.00000000000000000001", "²", "-1"]
)
images = st.just("a") | words | st.builds("a__{}__{}___{}".format, *[tile_fields] * 3)


@st.composite
def files(draw, *columns):
    """Rows that are nearly right, which reach further into a parser than noise does."""
    rows = draw(st.lists(st.tuples(*columns).map(list), max_size=4))
    if rows and draw(st.booleans()):
        at = draw(st.integers(0, len(columns)))
        rows[-1][at : at + draw(st.integers(0, 10))] = draw(st.lists(words, max_size=2))
    return "\n".join(map(" ".join, rows)).encode() + draw(st.just(b"") | st.binary(max_size=4))


@contextmanager
def only_our_error():
    try:
        yield
    except GmiouError as error:
        assert "\n" not in str(error)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@fuzz
@given(files(*[numbers] * 8, st.just("ship") | words, st.sampled_from(["0", "1", ""])))
def test_labels(folder, content):
    path = folder / "a.txt"
    path.write_bytes(content)
    with only_our_error():
        labels = read_labels(path)
        format_labels(labels)
        result = score(detect(("a", 1, box(0, 0, 20, 20))), {"a": labels})
        json.dumps(result.to_json(), allow_nan=False)


@fuzz
@given(files(images, *[numbers] * 9))
def test_detections(folder, content):
    (folder / "Task1_ship.txt").write_bytes(content)
    with only_our_error():
        merged = merge_tiles(read_detections(folder))
        write_detections(merged, folder / "merged")
        assert len(read_detections(folder / "merged")) == len(merged)
        json.dumps(score(merged, {"a": label(box(0, 0, 20, 20))}).to_json(), allow_nan=False)


@fuzz
@given(st.lists(images, min_size=1, max_size=3))
@example(["a__0.0__0___0", "a__0.00000000000000000001__1___1"])
def test_tile_names(names):
    with only_our_error():
        merged = merge_tiles(detect(*[(name, 1, box(0, 0, 16, 16)) for name in names]))
        assert 1 <= len(merged) <= len(names)
