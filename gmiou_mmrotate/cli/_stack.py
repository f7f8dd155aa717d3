"""Starting OpenMMLab without the messages that it prints every time and no user can act on."""

import io
import logging
from contextlib import redirect_stdout

from gmiou_mmrotate.cli._imports import importing

_NOISE = (
    '"FileClient" will be',
    '"HardDiskBackend" is the',
    'in the "optim_wrapper" registry',
    "paramwise_options -- ",
    "is skipped since its requires_grad",
)


def import_mmrotate() -> None:
    # The onedl packages print that their optional data sets are absent.
    with importing(), redirect_stdout(io.StringIO()):
        import mmdet.datasets  # noqa: F401
        import mmrotate.datasets
        import mmrotate.models  # noqa: F401


def is_news(record: logging.LogRecord) -> bool:
    """A filter against MMEngine's warnings about its own internals."""
    return not any(text in str(record.msg) for text in _NOISE)
