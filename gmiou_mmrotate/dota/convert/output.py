"""The output folder of a conversion: all of it, or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.outputs import staged


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """Fill `out`, which must be new or empty, with what the block writes to the yielded folder."""
    with staged(out, "convert") as stage:
        if any(not path.name.startswith(".") for path in out.iterdir()):
            raise GmiouError(f"{out} is not empty: choose a new output folder")
        yield stage.path
        stage.publish([Path(path.name) for path in stage.path.iterdir()])
