"""Results kept as they come, and tables and plots for the docs."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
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
        self._path = path

    def get(self, settings: dict[str, Any], run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The line with these settings, which `run` supplies if there is none yet."""
        for line in map(json.loads, self._path.read_bytes().splitlines()):
            if settings.items() <= line.items():
                return line
        line = settings | run()
        with self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        return line


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def save_plot(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, which is a third of the size."""
    picture, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGBA", size, picture).quantize(128)
    with atomic_path(path) as aside:
        image.save(aside, format="PNG", optimize=True)
