"""A user with no writable home. A file stands for the home, which stops root as well."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

VARIABLES = ["NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "MPLCONFIGDIR"]
VARIABLES += ["HF_HOME", "TORCH_HOME"]
REPORT = f"""
import json, os, gmiou_mmrotate
print(json.dumps({{name: os.environ[name] for name in {VARIABLES} if name in os.environ}}))
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "temp").mkdir()
    unset = (*VARIABLES, "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TRITON_HOME")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    env.update(HOME=str(tmp_path / "file"), TMPDIR=str(tmp_path / "temp"))
    # As in an installation that the user cannot write to.
    env["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator,UserWideCacheLocator"

    def run(code, **variables):
        command, root = [sys.executable, "-c", code], Path(__file__).parents[1]
        return subprocess.run(
            command, cwd=root, env=env | variables, capture_output=True, text=True
        )

    return run


def test_numba_and_imgaug_load_and_leave_nothing_behind(python, tmp_path):
    assert "no locator available" in python("import imgaug.augmenters").stderr
    done = python("import numba, gmiou_mmrotate, imgaug.augmenters")
    assert (done.returncode, done.stderr) == (0, "")
    assert not list((tmp_path / "temp").iterdir())


def test_each_run_has_a_private_folder(python):
    mode = "assert os.stat(os.path.dirname(os.environ['HF_HOME'])).st_mode & 0o777 == 0o700"
    runs = [python(REPORT + mode) for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 0]
    first, second = (json.loads(run.stdout) for run in runs)
    assert list(first) == VARIABLES
    assert not set(first.values()) & set(second.values())


def test_the_users_own_choices_stand(python, tmp_path):
    assert json.loads(python(REPORT, HOME=str(tmp_path)).stdout) == {}
    assert json.loads(python(REPORT, NUMBA_CACHE_DIR="mine").stdout)["NUMBA_CACHE_DIR"] == "mine"
    moved = json.loads(python(REPORT, XDG_CACHE_HOME=str(tmp_path)).stdout)
    assert list(moved) == ["TRITON_CACHE_DIR"]
