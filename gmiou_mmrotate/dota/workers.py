"""Threads for splitting, bounded by cores and by memory. Decoding and encoding release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import BoundedSemaphore, Event
from typing import TypeVar

import psutil

T = TypeVar("T")


def default_memory() -> int:
    """Half of what is free, or of a container's or batch job's limit if that is less."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition(":/")[2].strip())
        for parent in (group, *group.parents):
            with suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", parent, "memory.max").read_text()))
    return min(limits) // 2


class Workers:
    """Runs scenes side by side, and lets each hand its tiles to all the cores."""

    def __init__(self, count: int, memory: int) -> None:
        self._count, self._memory = count, memory
        self._scenes, self._tiles = ThreadPoolExecutor(count), ThreadPoolExecutor(count)
        self._free_slots = BoundedSemaphore(2 * count)
        self._stopping = Event()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        # After Ctrl-C or a full disk, each thread still finishes or removes the file it is on.
        self._stopping.set()
        self._scenes.shutdown()
        self._tiles.shutdown()

    def run_scenes(self, jobs: Iterable[tuple[int, Callable[[], T]]]) -> Iterator[T]:
        """Run (bytes needed, job) pairs and yield results as they come. A huge job runs alone."""
        waiting = deque(jobs)
        running: dict[Future[T], int] = {}
        while waiting or running:
            while waiting and len(running) < self._count:
                if running and sum(running.values()) + waiting[0][0] > self._memory:
                    break
                need, job = waiting.popleft()
                running[self._scenes.submit(job)] = need
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                yield future.result()

    def run_tiles(self, jobs: Iterable[Callable[[], None]]) -> None:
        """Run jobs, drawing only a few ahead. None is still running when this returns or fails."""
        running: deque[Future[None]] = deque()
        try:
            for job in jobs:
                if self._stopping.is_set():
                    raise CancelledError
                self._free_slots.acquire()
                running.append(self._tiles.submit(job))
                running[-1].add_done_callback(lambda _: self._free_slots.release())
                while running and running[0].done():
                    running.popleft().result()
        finally:
            wait(running)
        for future in running:
            future.result()
