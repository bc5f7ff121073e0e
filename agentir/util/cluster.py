"""Shares work out to a Ray cluster, inside `with on_cluster(address)`. Elsewhere the same calls run here."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import ceil
from typing import Any, TypeVar

from agentir.errors import AgentIRError, import_extra

T = TypeVar("T")
R = TypeVar("R")

_RETRIES = 5
_ray: ContextVar[Any] = ContextVar("ray", default=None)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    if not address or _ray.get():
        yield
        return
    with connected(address) as ray:
        token = _ray.set(ray)
        try:
            yield
        finally:
            _ray.reset(token)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Give the `ray` module. A connection that the caller already has is used, and left open."""
    ray = import_extra("ray", "ray")
    connects = not ray.is_initialized()
    if connects:
        try:
            ray.init(address=address, log_to_driver=False, logging_level="error")
        except (OSError, ValueError) as error:
            raise AgentIRError(f"Cannot reach Ray at {address} ({error}). Check --ray.") from None
    try:
        yield ray
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        raise AgentIRError(f"A Ray worker failed: {cause} Finished work is kept; run the command again.") from None
    finally:
        if connects:
            ray.shutdown()


def is_on_cluster() -> bool:
    return _ray.get() is not None


def spread(work: Callable[[T], R], items: Iterable[T], *, can_travel: bool = True) -> Iterator[R]:
    """Map in order. On a cluster, `work` is sent once, and a killed worker's item is tried again."""
    ray = _ray.get()
    if not (ray and can_travel):
        yield from map(work, items)
        return
    task = ray.remote(max_retries=_RETRIES)(_apply)
    shared = ray.put(work)
    running: deque[Any] = deque()
    for item in items:
        running.append(task.remote(shared, item))
        if len(running) > 2 * _workers():
            yield ray.get(running.popleft())
    yield from map(ray.get, running)


def batches(items: Sequence[T], most: int | None = None) -> list[Sequence[T]]:
    """Cut `items` so that every worker has some."""
    size = max(1, min(ceil(len(items) / _workers()), most or len(items)))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _workers() -> int:
    ray = _ray.get()
    return max(1, int(ray.cluster_resources().get("CPU", 1))) if ray else 1


def _apply(work: Callable[[T], R], item: T) -> R:
    return work(item)
