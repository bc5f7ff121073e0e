"""Gives each CPU core its own batch, which beats having all cores share every small product."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_SMALLEST_BATCH = 256  # tokens; smaller products are slow


def fair_share(tokens: int) -> int:
    """A batch size that gives every core several batches, so that they finish together."""
    return max(_SMALLEST_BATCH, tokens // (4 * torch.get_num_threads()))


def on_each_core(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    cores = torch.get_num_threads()
    return _pool(cores).map(work, items) if 1 < cores <= len(items) else map(work, items)


@cache
def _pool(cores: int) -> ThreadPoolExecutor:
    all_started = threading.Barrier(cores)

    def take_one_core(_: int) -> None:
        torch.get_num_threads()  # a thread's first call copies the process's setting, which would undo the next
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(cores, thread_name_prefix="agentir-core")
    list(pool.map(take_one_core, range(cores)))
    torch.set_num_threads(cores)  # the workers also changed what new threads start with
    return pool
