"""Results kept as they come, and tables and plots for the docs."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gmiou_mmrotate.files import atomic_path


class Results:
    """A file with a line of JSON for each finished run: its settings and its measurements."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._lock = path, Lock()

    def matching(self, settings: dict[str, Any]) -> list[dict[str, Any]]:
        with self._lock:
            lines = map(json.loads, self._path.read_bytes().splitlines())
        return [line for line in lines if settings.items() <= line.items()]

    def get(self, settings: dict[str, Any], run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The line with these settings, which `run` supplies if there is none yet."""
        if kept := self.matching(settings):
            return kept[0]
        line = settings | run()
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        return line


def processor() -> str:
    """Its family, model and name, since a virtual machine's name alone may cover generations."""
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return " ".join(x.partition(": ")[2] for x in lines if x.startswith(("cpu family", "model")))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def save_plot(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, which is a third of the size."""
    picture, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGBA", size, picture).quantize(128)
    with atomic_path(path) as aside:
        image.save(aside, format="PNG", optimize=True)
