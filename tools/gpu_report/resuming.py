"""Runs steps in order within a time limit, and goes on from there in the next call."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from gmiou_mmrotate.files import write_atomically

WAITING, UNFINISHED, PASSED, FAILED = "waiting", "unfinished", "passed", "failed"
TOO_LONG = "too long for one call"
# A first stall may only have filled the compiler's cache.
MOST_STALLS = 2
# With less of a call left than this, a step is not worth starting.
LEAST_SHARE = 0.1
REFRESH_SECONDS = 5


@dataclass
class Record:
    outcome: str = WAITING
    seconds: float = 0  # over all attempts
    most_results: int = 0
    stalls: int = 0  # whole calls in a row that brought no new result
    longest_call: float = 0  # of those


def read_results(folder: Path) -> list[Any]:
    path = folder / "results.json"
    return json.loads(path.read_bytes()) if path.exists() else []


def write_results(folder: Path, results: list[Any]) -> None:
    """A step's command keeps its results as they come. More of them than before is progress."""
    write_atomically(folder / "results.json", json.dumps(results))


@dataclass(frozen=True)
class Step:
    """A command, the folder that holds all that is known of it, and how to show that."""

    folder: Path
    command: Sequence[str | Path]
    show: Callable[["Step"], str]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def record(self) -> Record:
        path = self.folder / "record.json"
        return Record(**json.loads(path.read_bytes())) if path.exists() else Record()

    def save(self, record: Record) -> None:
        write_atomically(self.folder / "record.json", json.dumps(asdict(record)))

    def forget(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)


def _stop(process: subprocess.Popen) -> None:
    """End a command and all that it started. Ranks have process groups of their own."""
    family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def _execute(step: Step, deadline: float, refresh: Callable[[], None]) -> int | None:
    """The command's exit status, or None if it was stopped at the deadline."""
    with step.log.open("ab") as log:
        process = subprocess.Popen(step.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while (left := deadline - time.monotonic()) > 0:
            refresh()
            with suppress(subprocess.TimeoutExpired):
                return process.wait(min(left, REFRESH_SECONDS))
        return process.poll()
    finally:
        if process.poll() is None:
            _stop(process)


def _settle(step: Step, record: Record) -> None:
    """Judge an attempt that did not reach its end."""
    if (count := len(read_results(step.folder))) > record.most_results:
        record.most_results, record.stalls, record.longest_call = count, 0, 0
    if record.stalls >= MOST_STALLS:
        record.outcome = TOO_LONG
    step.save(record)


def run_steps(steps: Sequence[Step], seconds: float, refresh: Callable[[], None]) -> None:
    """Run what is left of `steps` for up to `seconds`, calling `refresh` as things change."""
    deadline, has_whole_call = time.monotonic() + seconds, True
    for step in steps:
        record = step.record()
        if record.outcome == UNFINISHED:
            _settle(step, record)  # the last call may have been killed
        if record.outcome == TOO_LONG and seconds > record.longest_call:
            record.outcome = UNFINISHED
            step.save(record)
        if record.outcome not in (WAITING, UNFINISHED):
            continue
        if deadline - (start := time.monotonic()) < LEAST_SHARE * seconds:
            break
        print(f"{step.name} ...", end=" ", flush=True)
        record.outcome = UNFINISHED
        before = replace(record)
        if has_whole_call:
            # Counted beforehand, so that a step which takes the host down is given up too.
            record.stalls += 1
            record.longest_call = max(record.longest_call, seconds)
        step.save(record)
        try:
            status = _execute(step, deadline, refresh)
        except KeyboardInterrupt:
            step.save(before)
            raise
        record.seconds += time.monotonic() - start
        if status is None:
            _settle(step, record)
        else:
            record.outcome = FAILED if status else PASSED
            step.save(record)
        print(record.outcome, flush=True)
        has_whole_call = False
