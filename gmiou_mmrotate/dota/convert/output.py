"""The output folder of a conversion: all of it, or nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gmiou_mmrotate.dota.convert.label_set import Sample
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import PARTIAL_SUFFIX


def place_image(sample: Sample, folder: Path) -> None:
    """A hard link costs no space and, unlike a symbolic one, survives the source being moved."""
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{sample.name}{sample.image.suffix}"
    try:
        os.link(sample.image.resolve(), target)
    except FileExistsError:
        raise GmiouError(
            f"{sample.image} differs from another name only in case: rename it"
        ) from None
    except OSError:
        shutil.copyfile(sample.image, target)


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Build in a hidden folder inside `out`, which may be a mount point, and then move it up."""
    stage, existed = out / f".convert{PARTIAL_SUFFIX}", out.exists()
    shutil.rmtree(stage, ignore_errors=True)
    try:
        stage.mkdir(parents=True)
        yield stage
        for path in list(stage.iterdir()):
            path.rename(out / path.name)
    except OSError as error:
        error.filename = str(out)
        raise
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                out.rmdir()
