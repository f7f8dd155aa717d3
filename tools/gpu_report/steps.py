"""The report's steps, most important first."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tools.benchmarks.suites import SUITES
from tools.gpu_report import report
from tools.gpu_report.resuming import Step

ROOT = Path(__file__).parents[2]
_FIRST_TESTS = ("ops", "fast", "models")


def cuda_test_files() -> dict[str, list[Path]]:
    """The files that may hold a CUDA test, by folder. A fault on a GPU can spoil its process."""
    pieces: dict[str, list[Path]] = {name: [] for name in _FIRST_TESTS}
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        folder = path.relative_to(ROOT / "tests").parts[:-1] or ("other",)
        if folder[0] != "upstream" and re.search(rb"mark\.cuda|device[,)]", path.read_bytes()):
            pieces.setdefault(folder[0], []).append(path)
    return {name: files for name, files in pieces.items() if files}


def all_steps(out: Path, device: str) -> list[Step]:
    def job(name: str, show: Callable[[Step], str], kind: str, *arguments: str | Path) -> Step:
        folder = out / "steps" / name
        module = "tools.gpu_report.jobs"
        return Step(folder, [sys.executable, "-m", module, kind, folder, *arguments], show)

    doctor = [sys.executable, "-m", "gmiou_mmrotate", "doctor"]
    built = out / "cache" / "mmcv_ops"
    return [
        Step(out / "steps" / "check-doctor", doctor, report.show_log),
        job("check-training", report.show_lines, "train", device),
        *(
            job(f"tests-{name}", report.show_tests, "test", "-m", "cuda", *files)
            for name, files in cuda_test_files().items()
        ),
        job("tests-ranks", report.show_tests, "test", ROOT / "tests/engine/test_ranks.py"),
        job("benchmarks-mmcv-ops", report.show_lines, "build_mmcv_ops", built),
        *(
            job(f"benchmarks-{suite}", report.show_rows, "benchmark", suite, device, built)
            for suite in SUITES["cuda"]
        ),
    ]
