"""What `gmiou doctor` looks at. Anything may be broken here, so each import waits for its probe."""

import io
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import gmiou_mmrotate
from gmiou_mmrotate.errors import GmiouError

# Each OpenMMLab package, and the distributions that write to its folder.
_DISTRIBUTIONS = {
    "mmengine": ("mmengine", "mmengine-lite", "onedl-mmengine"),
    "mmcv": ("mmcv", "mmcv-full", "mmcv-lite", "onedl-mmcv"),
    "mmdet": ("mmdet", "onedl-mmdetection"),
    "mmrotate": ("mmrotate", "onedl-mmrotate"),
}
_BASE = {"numpy": "numpy", "cv2": "opencv-python", "shapely": "shapely", "numba": "numba"}
_STACK = 'run pip install ".[stack]" in the checkout, in an environment without OpenMMLab'
_HEADLESS = "pip install --force-reinstall --no-deps opencv-python-headless"
# Words of an error, and what cures it.
_FIXES = {
    **dict.fromkeys(["libGL.so", "libglib-2", "libgthread-2", "libxcb.so"], _HEADLESS),
    "torchvision::nms": "torchvision was built for another torch: pip install --force-reinstall "
    "torch torchvision",
    "Numpy is not available": 'this torch predates NumPy 2: pip install "numpy<2" '
    '"opencv-python<4.12"',
    "pkg_resources": 'pip install "setuptools<80"',
    "'Sequence' from 'collections'": "MMRotate 1.0.0rc1 fails on Python 3.10 and later: install "
    "its 1.x branch",
}


class Finding(NamedTuple):
    subject: str
    state: str
    fix: str | None = None


class _Fault(Exception):
    """Raised with the state that a probe found, and its fix."""


def examine() -> Iterator[Finding]:
    """The findings, each layer before those built on it: the first fault is the cause."""
    yield Finding("gmiou_mmrotate", gmiou_mmrotate.__version__)
    yield Finding("Python", f"{platform.python_version()} ({sys.executable})")
    for name, distribution in _BASE.items():
        yield _try(name, partial(_version, name), f"pip install --force-reinstall {distribution}")
    has_openmmlab = any(map(find_spec, _DISTRIBUTIONS))
    if find_spec("torch") or has_openmmlab:
        yield (torch := _try("torch", _torch, _STACK))
        if not torch.fix:
            yield _try("Device", _device, "check the GPU's driver with nvidia-smi")
            yield _try("Rotated ops", _rotated_ops, "pip install --force-reinstall numba")
    if not has_openmmlab:
        yield Finding("OpenMMLab", 'not installed; to train or predict, pip install ".[stack]"')
        return
    yield _try("torchvision", partial(_version, "torchvision"), _STACK)
    packages = [_try(name, partial(_openmmlab, name), _STACK) for name in _DISTRIBUTIONS]
    yield from packages
    if not any(package.fix for package in packages):
        rebuild = f"install an mmcv built for this torch, or {_STACK}"
        yield (mmcv_ops := _try("mmcv's ops", _mmcv_ops, rebuild))
        if not mmcv_ops.fix:
            yield from _detectors()
        yield _try("Plugin", _plugin, _STACK)


def _try(subject: str, probe: Callable[[], str], usual_fix: str) -> Finding:
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            return Finding(subject, probe())
    except _Fault as fault:
        return Finding(subject, *fault.args)
    except Exception as error:
        fix = next((fix for words, fix in _FIXES.items() if words in str(error)), usual_fix)
        reason = str(error).strip().partition("\n")[0]
        return Finding(subject, f"{type(error).__name__}: {reason}", fix)


def _version(name: str) -> str:
    return import_module(name).__version__


def _torch() -> str:
    import torch

    torch.zeros(1).numpy()
    return torch.__version__


def _openmmlab(name: str) -> str:
    installed = [each for each in _DISTRIBUTIONS[name] if any(metadata.distributions(name=each))]
    if len(installed) > 1:
        raise _Fault(
            f"{' and '.join(installed)} have overwritten each other",
            f"pip uninstall {' '.join(installed)}, then install one of them",
        )
    version = _version(name)
    if name == "mmrotate" and version.startswith("0."):
        raise _Fault(f"{version}, but the plugin needs 1.x", _STACK)
    return f"{version} ({installed[0]})" if installed else version


def _host_has_gpu() -> bool:
    if not (tool := shutil.which("nvidia-smi")):
        return False
    return subprocess.run([tool, "-L"], capture_output=True, timeout=60).stdout.startswith(b"GPU")


def _device() -> str:
    import torch

    if torch.cuda.is_available():
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return f"{', '.join(names)} (CUDA {torch.version.cuda})"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not _host_has_gpu():
        return "CPU"
    if torch.version.cuda is None:
        raise _Fault(
            "CPU: this host has a GPU, but torch is a CPU-only build",
            "pip uninstall torch torchvision, then install their CUDA builds",
        )
    raise _Fault(
        f"CPU: this host has a GPU that torch for CUDA {torch.version.cuda} cannot use",
        "check CUDA_VISIBLE_DEVICES, then update the driver or install a torch for an older CUDA",
    )


def _require_c_compiler() -> None:
    """Triton builds a small Python extension when it first starts a kernel."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise _Fault("Triton finds no C compiler", "apt-get install gcc, or set CC to a compiler")
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        raise _Fault("Triton finds no Python.h", "apt-get install python3-dev")


def _rotated_ops() -> str:
    import torch

    from gmiou_mmrotate import ops

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    try:
        choices = [ops.backends.choose(device) for device in gpus or ["cpu"]]
    except GmiouError as error:
        raise _Fault(str(error), "unset GMIOU_KERNELS") from None
    boxes = torch.tensor([[0, 0, 4, 2, 0.5], [0, 0, 2, 2, 0.5]])
    if not abs((iou := ops.box_iou(boxes, boxes)[0, 1].item()) - 0.5) < 1e-4:
        raise ArithmeticError(f"Numba gives an IoU of {iou} for 0.5")
    if failed := next((choice for choice in choices if choice.failed), None):
        _require_c_compiler()
        raise _Fault(str(failed), "reinstall triton, or set GMIOU_KERNELS=cpu to do without it")
    return "; ".join(dict.fromkeys(map(str, choices)))


def _mmcv_ops() -> str:
    from gmiou_mmrotate.ops.mmcv_ext.missing import stand_in_is_used

    if stand_in_is_used():
        return "not compiled; the plugin's stand-in is in use"
    return f"compiled (CUDA: {import_module('mmcv._ext').get_compiling_cuda_version()})"


def _detectors() -> Iterator[Finding]:
    from gmiou_mmrotate.ops.mmcv_ext.missing import DETECTORS, OTHER_DETECTORS, stand_in_is_used

    if stand_in_is_used():
        yield Finding("Detectors", ", ".join(DETECTORS))
        yield Finding("  but not", f"{', '.join(OTHER_DETECTORS)}, which need a compiled mmcv")
    else:
        limit = "some have no CPU kernel, such as the IoU loss of FCOS, ATSS and RTMDet-R"
        yield Finding("Detectors", f"all of MMRotate's, on mmcv's own ops; {limit}")


def _plugin() -> str:
    # The public names are imported on first use.
    for name in dir(gmiou_mmrotate):
        getattr(gmiou_mmrotate, name)
    return "loads"
