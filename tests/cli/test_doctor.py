import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gmiou_mmrotate
from gmiou_mmrotate.cli import _probes, main
from gmiou_mmrotate.ops import backends

ROOT = Path(__file__).parents[2]
STACK = ["torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmrotate"]
NO_LIBGL = "libGL.so.1: cannot open shared object file: No such file or directory"


def gmiou_without(absent, command, folder, **broken):
    """Runs with the `absent` packages hidden, and each of `broken` raising its ImportError."""
    for name, message in broken.items():
        (folder / f"{name}.py").write_text(f"raise ImportError({message!r})")
    code = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
from gmiou_mmrotate.cli import main
sys.exit(main([{command!r}]))
"""
    env = dict(os.environ, PYTHONPATH=str(ROOT))
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=env, capture_output=True, text=True
    )


def doctor(capsys):
    return main(["doctor"]), capsys.readouterr().out


@pytest.fixture
def unseen_gpu(tmp_path, monkeypatch):
    """A host whose driver lists a GPU that torch does not use."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA T4'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_a_sound_install(capsys):
    status, report = doctor(capsys)
    assert status == 0, report
    assert torch.__version__ in report
    assert ("on CUDA" if torch.cuda.is_available() else "Numba on the CPU") in report
    stand_in = sys.modules["mmcv._ext"].__file__.endswith("entries.py")
    assert ("stand-in" in report) == ("R3Det" in report) == ("ReDet, which" in report) == stand_in


def test_the_dota_tools_alone_are_a_sound_install(tmp_path):
    done = gmiou_without(STACK, "doctor", tmp_path)
    assert done.returncode == 0
    assert 'pip install ".[stack]"' in done.stdout


def test_openmmlab_without_torch_is_broken(tmp_path):
    done = gmiou_without(["torch"], "doctor", tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.partition("fix:")[0].splitlines()[-2].startswith("torch ")


def test_no_libgl(tmp_path):
    done = gmiou_without(STACK, "doctor", tmp_path, cv2=NO_LIBGL)
    assert done.returncode == 1
    assert "--no-deps opencv-python-headless" in done.stdout
    done = gmiou_without(STACK, "split", tmp_path, cv2=NO_LIBGL)
    assert done.returncode == 1
    assert done.stderr == f"gmiou: {NO_LIBGL}; run gmiou doctor for the fix\n"


def test_two_mmcv_installs(tmp_path, monkeypatch, capsys):
    info = tmp_path / "mmcv_full-1.7.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mmcv-full\nVersion: 1.7.2\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, report = doctor(capsys)
    assert status == 1
    assert "pip uninstall mmcv-full onedl-mmcv" in report


@pytest.mark.parametrize(("cuda", "fix"), [(None, "CUDA builds"), ("13.0", "update the driver")])
def test_a_gpu_that_torch_cannot_use(unseen_gpu, monkeypatch, capsys, cuda, fix):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    status, report = doctor(capsys)
    assert status == 1
    assert fix in report


def test_a_gpu_hidden_on_purpose(unseen_gpu, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert doctor(capsys)[0] == 0


@pytest.fixture
def failed_trial(monkeypatch):
    """Two GPUs, on the second of which the kernels fail."""
    choose = backends.choose
    wrong = backends.Choice(choose("cpu").kernels, "Triton's NMS differs", failed=True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(_probes, "_device", lambda: "two GPUs")
    monkeypatch.setattr(backends, "choose", lambda on: wrong if on == "cuda:1" else choose("cpu"))


def test_kernels_that_fail_their_trial(failed_trial, monkeypatch, capsys):
    monkeypatch.setattr(_probes, "_require_c_compiler", lambda: None)
    status, report = doctor(capsys)
    assert status == 1
    assert "Triton's NMS differs" in report
    assert "GMIOU_KERNELS=cpu" in report


def test_no_c_compiler_for_triton(failed_trial, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.delenv("CC", raising=False)
    fault = next(finding for finding in _probes.examine() if finding.fix)
    assert "no C compiler" in fault.state
    assert "gcc" in fault.fix


def test_a_public_name_that_does_not_load(monkeypatch, capsys):
    monkeypatch.delitem(vars(gmiou_mmrotate), "Detector", raising=False)
    monkeypatch.setitem(sys.modules, "gmiou_mmrotate.inference.detector", None)
    status, report = doctor(capsys)
    assert status == 1
    assert report.partition("fix:")[0].splitlines()[-2].startswith("Plugin ")
