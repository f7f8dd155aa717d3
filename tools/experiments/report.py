"""Tables and plots for the docs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gmiou_mmrotate.files import atomic_path


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def save_plot(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, which is a third of the size."""
    picture, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGBA", size, picture).quantize(128)
    with atomic_path(path) as aside:
        image.save(aside, format="PNG", optimize=True)
