"""Runs work that mostly waits on a server."""

from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int, *, ordered: bool = True) -> Iterator[R]:
    """Map over `items`. These are daemon threads, so an error or Ctrl-C does not wait for a slow reply."""
    if min(threads, len(items)) <= 1:
        yield from map(work, items)
        return
    with ThreadPool(min(threads, len(items))) as pool:
        yield from (pool.imap if ordered else pool.imap_unordered)(work, items)
