import json
from dataclasses import replace

import numpy as np
import pytest

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.dota.detections import Detections, read_detections
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.scoring import compare, score
from gmiou_mmrotate.dota.scoring.confusion import confusion_matrix
from tests.dota.examples import box, detect, label

BOXES = [box(100 * index, 0, 100 * index + 40, 10) for index in range(10)]
A, B, C, D, E, *_ = BOXES
NOWHERE = box(0, 500, 40, 510)


def measure(*arguments, **options):
    return score(*arguments, **options).to_json()


@pytest.mark.parametrize("detector", ["devkit", "bbavectors"])
@pytest.mark.parametrize(("rule", "key"), [("11-point", "voc07"), ("area", "area")])
def test_real_scores_equal_the_devkits(real_data, detector, rule, key):
    dota = real_data / "dota"
    expected = json.loads((dota / "expected_scores.json").read_text())[detector]
    detections = read_detections(dota / "detections" / detector)
    ours = measure(detections, read_label_folder(dota / "labelTxt"), rule)
    pairs = [(ours["per_class"][name], values) for name, values in expected["per_class"].items()]
    for mine, theirs in [(ours, expected["mean"]), *pairs]:
        assert mine.get("objects") == theirs.get("objects")
        assert mine["AP50"] == pytest.approx(theirs[f"{key}@0.5"], abs=1e-6)
        assert mine["AP75"] == pytest.approx(theirs[f"{key}@0.75"], abs=1e-6)


@pytest.mark.parametrize(("width", "passed"), [(20, 0), (21, 1), (30, 5), (31, 6), (40, 10)])
def test_iou_must_exceed_each_threshold(width, passed):
    result = measure(detect(("a", 1, box(0, 0, width, 10))), {"a": label(A)})
    assert (result["AP50"], result["AP75"]) == (passed > 0, passed > 5)
    assert result["AP50:95"] == pytest.approx(passed / 10)


def test_labels_are_quadrilaterals_and_not_fitted_rectangles():
    trapezium = [(0, 0), (40, 0), (24, 10), (16, 10)]  # 0.6 of A
    assert measure(detect(("a", 1, A)), {"a": label(trapezium)})["AP50:95"] == pytest.approx(0.2)


def test_a_hit_on_a_difficult_object_is_ignored():
    labels = {"a": label(A), "b": label(A, difficulty=[1])}
    result = measure(detect(("a", 0.8, A), ("b", 0.9, A), ("b", 0.85, A)), labels)
    assert (result["AP50"], result["per_class"]["ship"]["objects"]) == (1, 1)
    assert "difficult objects ignored" in result["protocol"]


def test_difficult_objects_can_count():
    labels = {"a": label(A, B, difficulty=[0, 1])}
    result = measure(detect(("a", 0.8, A)), labels, "area", count_difficult=True)
    assert result["AP50"] == 0.5
    assert "difficult objects counted, area" in result["protocol"]


@pytest.mark.parametrize(("hits", "points"), [(3, 3), (4, 5), (6, 6), (7, 7), (10, 11)])
def test_recall_points_are_the_devkits(hits, points):
    detections = detect(*[("a", 1, polygon) for polygon in BOXES[:hits]])
    assert measure(detections, {"a": label(*BOXES)})["AP50"] == pytest.approx(points / 11)


def test_equal_scores_rank_in_file_order():
    hit, misses = ("a", 0.5, A), [("a", 0.5, NOWHERE)] * 39
    assert measure(detect(hit, *misses), {"a": label(A)})["AP50"] == 1
    assert measure(detect(*misses, hit), {"a": label(A)})["AP50"] == pytest.approx(1 / 40)


def test_a_second_detection_does_not_move_on_to_another_object():
    labels = {"a": label(A, box(4, 0, 44, 10))}
    assert measure(detect(("a", 0.9, A), ("a", 0.8, A)), labels, "area")["AP50"] == 0.5


def test_a_class_never_detected_scores_zero_and_one_never_labelled_is_left_out():
    labels = {"a": label(A, B, C, names=["ship", "van", "bus"], difficulty=[0, 0, 1])}
    result = measure(detect(("a", 0.9, A, "Ship"), ("a", 0.8, A, "plane")), labels)
    aps = {name: values["AP50"] for name, values in result["per_class"].items()}
    assert aps == {"plane": None, "ship": 1, "bus": None, "van": 0}
    assert result["AP50"] == 0.5
    json.dumps(result, allow_nan=False)


def test_chosen_classes_alone_are_scored():
    labels = {"a": label(A, B, names=["ship", "van"])}
    result = measure(detect(("a", 0.9, A), ("a", 1, C, "van")), labels, classes=["ship"])
    assert (list(result["per_class"]), result["AP50"]) == (["ship"], 1)


def test_no_detections_score_zero():
    assert measure(Detections.empty(), {"a": label(A), "b": label()})["AP50:95"] == 0


def test_scenes_without_detections_count_and_are_reported():
    labels = {"a": label(A), "b": replace(label(A), dropped=2)}
    result = score(detect(("a", 1, A)), labels, "area")
    assert result.to_json()["AP50"] == 0.5
    assert "No detections on 'b'" in result.table()
    assert result.to_json()["absent_scenes"] == ["b"]
    assert "2 label(s) with no area" in result.table()


def test_tiles_are_merged_so_an_overlap_counts_once():
    tiles = detect(
        ("a__512__0___0", 0.9, E), ("a__512__400___0", 0.8, A), ("a__512__0___0", 0.7, B)
    )
    assert measure(tiles, {"a": label(E, B)})["AP50"] == 1


def test_a_labelled_scene_with_a_tiles_name_is_a_scene():
    scene = "cam__2024__10___1"
    for name in scene, f"{scene}.png", f"{scene}__512__0___0":
        found = detect((name, 1, A), ("b__512__400___0", 1, A))
        result = score(found, {scene: label(A), "b": label(E)})
        assert result.to_json()["AP50"] == 1
        assert "not DOTA's score" not in result.table()


def test_suffixes_and_spellings_follow_the_labels():
    labels = {"a": label(A, names=["small-vehicle"]), "b.png": label(A)}
    found = detect(("a.jpg", 1, A, "Small_Vehicle"), ("b.png", 1, A))
    assert measure(found, labels)["AP50"] == 1
    with pytest.raises(GmiouError, match="both name the image 'a'"):
        score(detect(("a.jpg", 1, A), ("a.png", 1, A)), labels)


def test_detections_in_fractions_of_the_image_are_an_error():
    found = detect(("a", 1, A), ("a", 1, box(-0.01, 0.2, 1.02, 0.4), "van"))
    with pytest.raises(GmiouError, match="of 'van' are in fractions of the image"):
        score(found, {"a": label(A)})
    assert measure(detect(("a", 1, A), ("a", 0.5, box(0, 0, 0.5, 1))), {"a": label(A)})["AP50"] == 1


def test_labels_of_tiles_are_scored_with_a_warning():
    result = score(detect(("a__512__400___0", 1, A)), {"a__512__400___0": label(A)})
    assert result.to_json()["AP50"] == 1
    assert "not DOTA's score" in result.table()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"b": label(A)}, "detections on 'a', but no label file"),
        ({"a": label()}, "no object"),
        ({}, "no object"),
        ({"a": label(A, difficulty=[1])}, "difficult"),
        ({"a": label(A, names=["boat"])}, "of 'ship' and the labels of 'boat'"),
    ],
)
def test_what_cannot_be_scored_is_an_error(labels, message):
    with pytest.raises(GmiouError, match=message):
        score(detect(("a", 1, A)), labels)


def test_best_f1_is_one_that_a_threshold_gives():
    rows = [(0.9, A), (0.8, NOWHERE), (0.7, B), (0.7, NOWHERE), (0.1, NOWHERE)]
    result = measure(detect(*[("a", *row) for row in rows]), {"a": label(A, B, C)})
    best = [result["per_class"]["ship"][key] for key in ("F1", "precision", "recall", "threshold")]
    assert best == pytest.approx([4 / 7, 1 / 2, 2 / 3, 0.7])


@pytest.mark.parametrize("seed", range(8))
def test_the_threshold_for_all_classes_is_the_best_of_trying_each(seed):
    rng = np.random.default_rng(seed)
    names, hard = ["ship"] * 5 + ["van"] * 3, [0, 0, 0, 0, 1, 0, 0, 0]
    # Few scores, so that they tie across classes. No plane is labelled.
    kinds = ["ship", "ship", "van", "plane"]
    rows = [(rng.integers(1, 6) / 5, rng.integers(10), str(rng.choice(kinds))) for _ in range(30)]

    def f1(threshold):
        kept = [(place, name) for value, place, name in rows if value >= threshold]
        kept = [each for each in kept if each != (4, "ship")]
        return 2 * len(set(kept) & set(enumerate(names))) / (len(kept) + 7)

    found = detect(*[("a", value, BOXES[place], name) for value, place, name in rows])
    result = measure(found, {"a": label(*BOXES[:8], names=names, difficulty=hard)})
    best = max(sorted({row[0] for row in rows}, reverse=True), key=f1)
    assert (result["threshold"], result["F1"]) == (best, pytest.approx(f1(best)))


def test_with_no_hit_there_is_no_threshold():
    result = score(detect(("a", 0.9, NOWHERE)), {"a": label(A)})
    assert result.to_json()["threshold"] is None
    assert "together 0.00 0.00 0.00 -" in " ".join(result.table().split())


def test_confusion_matrix():
    labels = label(A, B, C, D, E, names=["ship"] * 4 + ["plane"], difficulty=[0, 0, 0, 1, 0])
    detections = detect(
        ("a", 0.9, A, "plane"),  # on a ship that is also found as one
        ("a", 0.8, A),
        ("a", 0.7, A),
        ("a", 0.8, B, "plane"),
        ("a", 0.1, C),
        ("a", 0.8, D, "plane"),
        ("a", 0.8, E, "plane"),
    )
    matrix = confusion_matrix(compare(detections, {"a": labels}), min_score=0.3)
    assert matrix.tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 0]]
