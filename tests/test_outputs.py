import shutil
from pathlib import Path

import pytest

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.outputs import spare_inputs, staged


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def save(out, files):
    with staged(out, "job") as stage:
        for name, text in files.items():
            write_atomically(stage.path / name, text)
        stage.replace(out.glob("a/*"))
    return stage.shelf


OLD, NEW = {"a/1": "same", "a/2": "old", "b": "old"}, {"a/1": "same", "a/3": "new", "b": "new"}


def test_an_earlier_result_is_shelved_whole_unless_it_is_repeated(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert save(tmp_path, OLD) is save(tmp_path, OLD) is None
    first, second = save(tmp_path, NEW), save(tmp_path, OLD)
    assert (contents(first), contents(second)) == (OLD, NEW)
    shutil.rmtree(first)
    shutil.rmtree(second)
    assert contents(tmp_path) == {**OLD, "notes": "mine"}


@pytest.mark.parametrize("moves", range(6))
def test_a_stop_at_any_move_leaves_the_folder_as_it_was(tmp_path, monkeypatch, moves):
    save(tmp_path, OLD)
    move, calls = shutil.move, []

    def move_and_stop(source, target):
        move(source, target)
        there = {name: text for name, text in contents(tmp_path).items() if name in OLD | NEW}
        assert not {"old", "new"} <= set(there.values())  # which is what a kill would leave
        calls.append(source)
        if len(calls) == moves + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "move", move_and_stop)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, NEW)
    assert contents(tmp_path) == OLD


@pytest.mark.parametrize("output", ["in", "link", "hard", "absent/../in"])
def test_an_input_is_known_by_any_path(tmp_path, output):
    (source := tmp_path / "in").touch()
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    spare_inputs([source, tmp_path / "absent"], [tmp_path, tmp_path / "new"])
    with pytest.raises(GmiouError, match="both read and written"):
        spare_inputs([source], [tmp_path / output])
