"""What the report's steps do, each in a process of its own.

python -m tools.gpu_report.jobs JOB STEP_FOLDER [ARGUMENT ...]
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import pytest

from tools.gpu_report.resuming import read_results, write_results

# The side of a tile, the tiles of each stage, and config options. Odd counts end in a short batch.
_TRAINING = {
    "cuda": (1024, {"train": 25, "val": 9}, []),
    "cpu": (128, {"train": 11, "val": 3}, ["fast.compile=False"]),
}
_PARTS = ("Training step:", "Inference:")
_TIER = re.compile(rf"(?:^| - )((?:{'|'.join(_PARTS)}).*)")
_FALLBACK = re.compile(r"(?:WARNING\S* -|Warning:) (.*(?:tier|rotated ops on).*)")


def keep_tiers(folder: Path, log: Iterable[str]) -> str | None:
    """Keep a training log's lines about tiers, and say what is wrong with them, if anything."""
    lines, fell_back = [], False
    write_results(folder, lines)
    for line in log:
        print(line, end="")
        if found := _FALLBACK.search(line) or _TIER.search(line):
            fell_back |= found.re is _FALLBACK
            lines.append(found[1].removesuffix("\x1b[0m"))
            write_results(folder, lines)
    if fell_back:
        return "The run fell back from its fastest path."
    missing = [part for part in _PARTS if not any(line.startswith(part) for line in lines)]
    return f"The log has no line that begins {missing[0]!r}." if missing else None


def train(folder: Path, device: str) -> int | str | None:
    from gmiou_mmrotate.dota.folders import IMAGES, LABELS
    from gmiou_mmrotate.dota.split import split_scenes
    from gmiou_mmrotate.dota.synthetic import write_scenes

    size, counts, options = _TRAINING[device]
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        for seed, (stage, count) in enumerate(counts.items()):
            write_scenes(scenes := scratch / "scenes" / stage, count, size, seed)
            split_scenes(scenes / IMAGES, scenes / LABELS, scratch / stage, size, gap=0)
        command = [
            *(sys.executable, "-m", "gmiou_mmrotate", "train", "gmiou_retinanet_dcl"),
            *("--data", scratch, "--size", str(size), "--work-dir", scratch / "run"),
            "--cfg-options",
            "model.backbone.init_cfg=None",
            "train_cfg.max_epochs=1",
            "train_cfg.val_interval=1",
            "default_hooks.logger.interval=4",
            *options,
        ]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        with subprocess.Popen(command, **pipes) as process:
            fault = keep_tiers(folder, process.stdout)
    return process.returncode or fault


class _KeepTests:
    """A pytest plugin that keeps each test's outcome, and passes over the tests that have one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.results = folder, read_results(folder)
        self.phases: list[pytest.TestReport] = []

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done = {result["test"] for result in self.results}
        items[:] = [item for item in items if item.nodeid not in done]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.phases.append(report)
        if report.when != "teardown":
            return
        worst = max(self.phases, key=lambda phase: (phase.failed, phase.skipped))
        errors = re.findall(r"^E +(.*)", worst.longreprtext, re.MULTILINE)
        self.results.append(dict(test=report.nodeid, outcome=worst.outcome, error=errors[:1]))
        write_results(self.folder, self.results)
        self.phases = []


def test(folder: Path, *arguments: str) -> bool:
    keeper = _KeepTests(folder)
    options = ["-v", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    status = pytest.main([*options, *arguments], plugins=[keeper])
    ended_well = status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    return not ended_well or any(result["outcome"] == "failed" for result in keeper.results)


def build_mmcv_ops(folder: Path, built: str) -> None:
    from tools.benchmarks import mmcv_ops

    if not mmcv_ops.is_compiled():
        # torch would wait for ever on the lock of a build that an earlier call stopped.
        Path(built, "lock").unlink(missing_ok=True)
        mmcv_ops.build(Path(built))


def keep_rows(folder: Path, rows: Iterable) -> None:
    """A suite cannot skip rows, so a new attempt measures those of the last one again."""
    results = read_results(folder)
    for index, row in enumerate(rows):
        results[index : index + 1] = [asdict(row)]
        write_results(folder, results)


def benchmark(folder: Path, suite: str, device: str, built: str) -> None:
    from tools.benchmarks import mmcv_ops, suites

    if mmcv_ops.library_in(Path(built)).exists():
        mmcv_ops.use(Path(built))
    keep_rows(folder, suites.measure(suite, device))


def main(argv: Sequence[str]) -> None:
    jobs = {job.__name__: job for job in (train, test, build_mmcv_ops, benchmark)}
    sys.exit(jobs[argv[0]](Path(argv[1]), *argv[2:]))


if __name__ == "__main__":
    main(sys.argv[1:])
