"""Splits by question, so that no question is on both sides."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from agentir.records import Trajectory
from agentir.util.text import normalize

T = TypeVar("T")


def question_key(trajectory: Trajectory) -> str:
    """What episodes of one question share, even when it was filed under two ids."""
    return normalize(trajectory.question) or f"id:{trajectory.question_id or trajectory.id}"


def hold_out(items: Sequence[T], key: Callable[[T], str], share: float, salt: str) -> tuple[list[T], list[T]]:
    """Split off about `share` of the keys, leaving at least one on each side if there are two."""
    keys = [key(item) for item in items]
    order = sorted(set(keys), key=lambda name: hashlib.sha256(f"{salt}:{name}".encode()).digest())
    held = set(order[: min(max(round(share * len(order)), 1), len(order) - 1)])
    return (
        [item for item, name in zip(items, keys, strict=True) if name not in held],
        [item for item, name in zip(items, keys, strict=True) if name in held],
    )
