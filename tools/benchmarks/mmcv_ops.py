"""Builds the few compiled ops of mmcv that stock MMRotate needs to be the benchmarks' peer.

    python -m tools.benchmarks.mmcv_ops FOLDER [--sources UNPACKED_MMCV_SDIST]

`use(FOLDER)` then makes mmcv run on that build.
"""

import argparse
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.utils import cpp_extension

from gmiou_mmrotate.errors import GmiouError

NAME = "mmcv_peer_ops"
CUDA_OPS = ("box_iou_rotated", "nms_rotated", "focal_loss", "diff_iou_rotated")

# mmcv's C++ files are included, not compiled apart: torch's headers are then parsed only once.
BINDING = """
#include <torch/extension.h>
#include "pytorch/box_iou_rotated.cpp"
#include "pytorch/nms_rotated.cpp"
#include "pytorch/cpu/box_iou_rotated.cpp"
#include "pytorch/cpu/nms_rotated.cpp"

#ifdef MMCV_WITH_CUDA
void box_iou_rotated_cuda(Tensor, Tensor, Tensor, int, bool);
REGISTER_DEVICE_IMPL(box_iou_rotated_impl, CUDA, box_iou_rotated_cuda);
void SigmoidFocalLossForwardCUDAKernelLauncher(Tensor, Tensor, Tensor, Tensor, float, float);
void SigmoidFocalLossBackwardCUDAKernelLauncher(Tensor, Tensor, Tensor, Tensor, float, float);
Tensor DiffIoURotatedSortVerticesCUDAKernelLauncher(Tensor, Tensor, Tensor);
#endif

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  using namespace pybind11::literals;
  m.def("box_iou_rotated", &box_iou_rotated,
        "boxes1"_a, "boxes2"_a, "ious"_a, "mode_flag"_a, "aligned"_a);
  m.def("nms_rotated", &nms_rotated);
#ifdef MMCV_WITH_CUDA
  m.def("sigmoid_focal_loss_forward", &SigmoidFocalLossForwardCUDAKernelLauncher,
        "input"_a, "target"_a, "weight"_a, "output"_a, "gamma"_a, "alpha"_a);
  m.def("sigmoid_focal_loss_backward", &SigmoidFocalLossBackwardCUDAKernelLauncher,
        "input"_a, "target"_a, "weight"_a, "grad_input"_a, "gamma"_a, "alpha"_a);
  m.def("diff_iou_rotated_sort_vertices_forward", &DiffIoURotatedSortVerticesCUDAKernelLauncher);
#endif
}
"""


def build(folder: Path, sources: Path | None = None, cuda: bool | None = None) -> None:
    """Compile into `folder`; for CUDA too if there are nvcc and a GPU, unless `cuda` says."""
    package = sources / "mmcv" if sources else Path(import_module("mmcv").__path__[0])
    csrc = package.resolve() / "ops" / "csrc"
    if not (csrc / "pytorch" / "nms_rotated.cpp").is_file():
        raise GmiouError(f"no mmcv sources in {csrc}; name an unpacked mmcv sdist with --sources")
    if cuda is None:
        cuda = torch.cuda.is_available() and cpp_extension.CUDA_HOME is not None
    folder.mkdir(parents=True, exist_ok=True)
    binding = folder.resolve() / "binding.cpp"
    if not binding.is_file() or binding.read_text() != BINDING:  # a rewrite would recompile it
        binding.write_text(BINDING)
    kernels = [csrc / "pytorch" / "cuda" / f"{op}_cuda.cu" for op in CUDA_OPS] if cuda else []
    flags = ["-O3", "-DNDEBUG", *(["-DMMCV_WITH_CUDA"] if cuda else [])]
    # A slim CUDA toolkit lacks headers such as cusparse.h, which torch's own wheels bring along.
    wheels = Path(torch.__file__).parents[1].glob("nvidia/*/include")
    spare_headers = [f"-Xcompiler=-idirafter,{headers}" for headers in wheels]
    # Where the nvcc on the path is a wrapper script, torch looks for the libraries beside that.
    misplaced = cuda and not any(Path(cpp_extension.CUDA_HOME).glob("lib*/libcudart.*"))
    cpp_extension.load(
        NAME,
        [str(path) for path in (binding, *kernels)],
        extra_cflags=flags,
        extra_cuda_cflags=[*flags, *spare_headers],
        extra_ldflags=["-L/usr/local/cuda/lib64"] if misplaced else [],
        extra_include_paths=[str(path) for path in (csrc, csrc / "common", csrc / "common/cuda")],
        build_directory=str(folder.resolve()),
    )


def library_in(folder: Path) -> Path:
    return folder / f"{NAME}{'.pyd' if os.name == 'nt' else '.so'}"


def use(folder: Path) -> None:
    """Make the build in `folder` mmcv's `_ext`, whether or not mmcv's ops are imported yet."""
    library = library_in(folder)
    if not library.is_file():
        raise GmiouError(f"no {library}; run python -m tools.benchmarks.mmcv_ops {folder}")
    spec = spec_from_file_location(NAME, library)
    built = module_from_spec(spec)
    spec.loader.exec_module(built)

    def lookup(name: str) -> Callable[..., Any]:
        def missing(*args: Any, **kwargs: Any) -> NoReturn:
            raise GmiouError(f"mmcv's op {name} is not among those built in {folder}")

        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(built, name, missing)

    ext = module_from_spec(ModuleSpec("mmcv._ext", None, origin=str(library)))
    ext.__getattr__ = lookup
    sys.modules["mmcv._ext"] = ext
    for name, module in list(sys.modules.items()):
        if name.startswith("mmcv.ops.") and hasattr(module, "ext_module"):
            module.ext_module = ext


def is_compiled() -> bool:
    """Whether mmcv runs on its own compiled ops. Our stand-in is never a peer."""
    spec = find_spec("mmcv") and find_spec("mmcv._ext")
    return bool(spec) and not spec.origin.endswith(".py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to build")
    parser.add_argument("--sources", type=Path, help="an unpacked mmcv sdist")
    parser.add_argument("--cuda", action=argparse.BooleanOptionalAction, help="default: if present")
    args = parser.parse_args()
    try:
        build(args.folder, args.sources, args.cuda)
    except GmiouError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
