"""Telling the user something from inside a run."""

import logging

from mmengine.dist import get_rank
from mmengine.logging import MMLogger


def inform(message: str) -> None:
    MMLogger.get_current_instance().info(message)


def warn(message: str) -> None:
    """MMEngine prints a warning only once, and from the other ranks it prints only errors."""
    logger = MMLogger.get_current_instance()
    if not (rank := get_rank()):
        logger.warning(message)
    elif message not in (told := vars(logger).setdefault("told", set())):
        told.add(message)
        logger.log(logging.ERROR, f"Rank {rank}: {message}")
