"""Notices and progress bars. Both go to stderr, and the `agentir` logger's level turns them on."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("agentir")


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        disable=not log.isEnabledFor(logging.INFO),
        delay=1 if terminal else 10,
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
    )
