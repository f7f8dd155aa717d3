"""What every benchmark shares: a row of results, a timer, peak memory and the table.

A benchmark module exposes `rows(device) -> Iterator[Row]`.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from tools.experiments.report import markdown_table

# Tiny sizes, to see that a benchmark runs at all.
REHEARSAL = os.environ.get("GMIOU_BENCHMARK_REHEARSAL") == "1"


@dataclass(frozen=True)
class Row:
    """One piece of work, timed beside its peer. `peer_ms` is None where the peer is absent."""

    work: str
    peer: str
    peer_ms: float | None
    our_ms: float
    target: float | None = None
    peer_mib: float | None = None
    our_mib: float | None = None
    floor_ms: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.peer_ms is None else self.peer_ms / self.our_ms


def _on_cuda(device: str | torch.device) -> bool:
    return torch.device(device).type == "cuda"


def median_ms(
    work: Callable[[], object],
    device: str | torch.device = "cpu",
    seconds: float = 0.5,
    warm_up: int = 1,
) -> float:
    """The median wall time of `work`, repeated for about `seconds`, and at least once."""

    def once() -> float:
        start = time.perf_counter()
        work()
        if _on_cuda(device):
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    for _ in range(warm_up):
        once()
    if _on_cuda(device):
        torch.cuda.synchronize(device)
    deadline = time.perf_counter() + seconds
    times = [once()]
    while time.perf_counter() < deadline and len(times) < 500:
        times.append(once())
    return 1e3 * statistics.median(times)


def peak_mib(work: Callable[[], object], device: str | torch.device) -> float | None:
    """The most GPU memory that `work` holds beyond what was held before. None on the CPU."""
    if not _on_cuda(device):
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    work()
    return (torch.cuda.max_memory_allocated(device) - before) / 2**20


def _figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return (f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}") + unit


def _cells(row: Row) -> dict[str, str]:
    short = row.ratio is not None and row.target is not None and row.ratio < row.target
    return {
        "Work": row.work,
        "Peer": row.peer,
        "Peer ms": _figure(row.peer_ms) or "not measured",
        "Our ms": _figure(row.our_ms),
        "Ratio": _figure(row.ratio, "x"),
        "Target": _figure(row.target, "x") + (" (missed)" if short else ""),
        "Peer MiB": _figure(row.peer_mib),
        "Our MiB": _figure(row.our_mib),
        "Floor ms": _figure(row.floor_ms),
    }


def table(rows: Iterable[Row]) -> str:
    """The rows as a Markdown table, without the columns that none of them fills."""
    cells = [_cells(row) for row in rows]
    if not cells:
        return ""
    columns = [name for name in cells[0] if any(row[name] for row in cells)]
    return markdown_table(columns, ([row[name] for name in columns] for row in cells))
