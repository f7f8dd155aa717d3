import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmiou_mmrotate import DOTAFolderDataset, GmiouError
from gmiou_mmrotate.datasets.scenes import classes_by_scene, fingerprint, hold_out
from gmiou_mmrotate.dota.folders import open_folder


@given(st.lists(st.sets(st.sampled_from("abcd")), max_size=60))
def test_every_class_stays_in_training_whatever_the_order(scenes):
    classes = {f"s{index}": names for index, names in enumerate(scenes)}
    chosen = hold_out(classes)
    left = [names for scene, names in classes.items() if scene not in chosen]
    assert set().union(*left) == set().union(*scenes)
    assert len(chosen) <= len(scenes) / 4
    assert not chosen or any(classes[scene] for scene in chosen)
    assert hold_out(dict(reversed(classes.items()))) == chosen


@pytest.mark.parametrize(("count", "held"), [(4, 0), (5, 1), (200, 20), (3000, 100)])
def test_a_tenth_is_held_out_within_limits(count, held):
    assert len(hold_out({f"s{index}": {"car"} for index in range(count)})) == held


def test_rare_classes_are_validated_too_and_new_scenes_change_little():
    classes = {f"s{index}": {"car"} for index in range(200)}
    classes |= dict(a={"ship"}, b={"ship"}, c={"plane", "car"}, d={"plane"}, e={"bridge"})
    chosen = hold_out(classes)
    assert set().union(*map(classes.get, chosen)) == {"car", "ship", "plane"}
    grown = hold_out(classes | {f"new{index}": {"car"} for index in range(10)})
    assert len(set(chosen) - set(grown)) <= 2


def test_the_tiles_of_a_scene_stay_together(tiny_data):
    root = tiny_data / "train"
    assert list(classes_by_scene(open_folder(root))) == ["scene0000", "scene0001", "scene0002"]

    def tiles(**options):
        dataset = DOTAFolderDataset(root, **options)
        return {dataset.get_data_info(index)["img_id"] for index in range(len(dataset))}

    one = {path.stem for path in (root / "images").glob("scene0001__*")}
    assert len(one) > 1 and tiles(scenes=["scene0001"], test_mode=True) == one
    assert tiles(held_out=["scene0001"]) == tiles() - one
    with pytest.raises(GmiouError, match="no scene named 'scene9'"):
        tiles(held_out=["scene9"])


def test_a_fingerprint_survives_a_move_and_tells_namesakes_apart(tiny_data, tmp_path):
    ours, other = (
        next((tiny_data / s / "images").glob("*0__96__0___0*")) for s in ("train", "val")
    )
    shutil.copy(ours, tmp_path)
    assert fingerprint(tmp_path / ours.name) == fingerprint(ours) != fingerprint(other)
