import pytest


@pytest.fixture(autouse=True)
def _work_in_an_awkward_folder(tmp_path, monkeypatch):
    (tmp_path / "images" / "é [1]").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "images" / "é [1]")
