"""Checks, tests and times the package on a GPU, and writes one report. Run it again to go on."""

import argparse
import math
import os
import platform
import signal
import sys
from pathlib import Path

import torch

from gmiou_mmrotate import GmiouError, __version__
from gmiou_mmrotate.files import claim, write_atomically
from tools.gpu_report.report import render
from tools.gpu_report.resuming import FAILED, PASSED, TOO_LONG, UNFINISHED, WAITING, Step, run_steps
from tools.gpu_report.steps import ROOT, all_steps

MORE_TO_DO = 3
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR")


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_report", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/gpu_report"))
    parser.add_argument("--minutes", type=float, default=9, help="for this call (default: 9)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="steps whose names begin so")
    parser.add_argument("--again", choices=["failed", "all"], help="forget these steps' results")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    args = parser.parse_args(argv)
    if not 0 < args.minutes < math.inf:
        parser.error("--minutes must be above 0")
    return args


def _describe_host(device: str) -> str:
    software = f"gmiou_mmrotate {__version__}, torch {torch.__version__}"
    software += f", Python {platform.python_version()}"
    if device == "cpu":
        return f"A rehearsal on the CPU, with no CUDA test and at tiny sizes; {software}."
    if not torch.cuda.is_available():
        raise GmiouError("torch sees no GPU: run gmiou doctor, or rehearse with --device cpu")
    names = ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    return f"{names}; {software}."


def _select(steps: list[Step], beginnings: list[str] | None) -> list[Step]:
    names = [step.name for step in steps]
    for beginning in beginnings or []:
        if not any(name.startswith(beginning) for name in names):
            raise GmiouError(f"no step begins with {beginning}; the steps are {', '.join(names)}")
    return [step for step in steps if step.name.startswith(tuple(beginnings or [""]))]


def _prepare_environment(out: Path, device: str) -> None:
    """For the steps, which inherit it."""
    for name in _CACHES:
        os.environ[name] = os.environ.get(name) or str(out / "cache" / name.lower())
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    os.environ.update(PYTHONPATH=os.pathsep.join(paths), PYTHONUNBUFFERED="1")
    os.environ.pop("GMIOU_BENCHMARK_REHEARSAL", None)
    if device == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="", GMIOU_BENCHMARK_REHEARSAL="1")


def _run(args: argparse.Namespace) -> int:
    out, host = args.out.resolve(), _describe_host(args.device)
    steps = all_steps(out, args.device)
    chosen = _select(steps, args.only)
    host_file, report = out / "host.txt", out / "report.md"
    with claim(out):
        if not host_file.exists() and (report.exists() or (out / "steps").exists()):
            raise GmiouError(f"{out} holds other files: give --out a new or empty folder")
        if host_file.exists() and host_file.read_text() != host:
            raise GmiouError(f"{report} is of another GPU or torch: give --out another folder")
        write_atomically(host_file, host)
        for step in chosen if args.again else []:
            if args.again == "all" or step.record().outcome in (FAILED, TOO_LONG):
                step.forget()
        _prepare_environment(out, args.device)

        def refresh() -> None:
            write_atomically(report, render(host, steps))

        try:
            run_steps(chosen, 60 * args.minutes, refresh)
        finally:
            refresh()
    outcomes = [step.record().outcome for step in chosen]
    print(f"{outcomes.count(PASSED)} of {len(chosen)} steps have passed. The report is {report}")
    if {WAITING, UNFINISHED} & set(outcomes):
        print("Run the command again, without --again, to go on.")
        return MORE_TO_DO
    return int(set(outcomes) != {PASSED})


def main(argv: list[str] | None = None) -> int | str:
    try:
        return _run(_parse(argv))
    except (GmiouError, OSError) as error:
        return f"gpu_report: {error}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    # Being terminated should end the running step too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
