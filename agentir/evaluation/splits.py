"""Splits by question, so that no question is on both sides."""

import hashlib
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeVar

from agentir.errors import AgentIRError
from agentir.records import Episode, Trajectory
from agentir.settings import EvalSettings
from agentir.util.text import normalize, share_most_words

T = TypeVar("T")


def question_key(trajectory: Trajectory) -> str:
    """What episodes of one question share, even when it was filed under two ids."""
    return normalize(trajectory.question) or f"id:{trajectory.question_id or trajectory.id}"


class QuestionKeys:
    """Like `question_key`, but prompts that share an id and most words of the shorter one are one question too.

    Two `distinct` texts, such as those of questions files, are never merged, since files may reuse each other's ids.
    """

    def __init__(self, trajectories: Iterable[Trajectory], distinct: Container[str] = ()) -> None:
        self._merged: dict[str, str] = {}
        keys_by_id: dict[str, dict[str, None]] = {}
        for trajectory in trajectories:
            key = question_key(trajectory)
            self._merged.setdefault(key, key)
            if trajectory.question_id:
                keys_by_id.setdefault(trajectory.question_id, {})[key] = None
        for keys in keys_by_id.values():
            shortest, *others = sorted(keys, key=len)
            for other in others:
                if not (shortest in distinct and other in distinct) and _may_be_one_question(shortest, other):
                    self._merged[self._root(other)] = self._root(shortest)

    def __call__(self, trajectory: Trajectory) -> str:
        return self._root(question_key(trajectory))

    def all(self) -> set[str]:
        return set(map(self._root, self._merged))

    def _root(self, key: str) -> str:
        while self._merged[key] != key:
            key = self._merged[key]
        return key


def _may_be_one_question(first: str, second: str) -> bool:
    if first.startswith("id:") or second.startswith("id:"):  # a log with no text has only the id to go by
        return True
    return share_most_words(first, second)


def shuffled(keys: Iterable[str], salt: str) -> list[str]:
    """An order that depends on nothing but the keys and the salt."""
    return sorted(set(keys), key=lambda key: hashlib.sha256(f"{salt}:{key}".encode(errors="replace")).digest())


def hold_out(items: Sequence[T], key: Callable[[T], str], share: float, salt: str) -> tuple[list[T], list[T]]:
    """Split off about `share` of the keys, leaving at least one on each side if there are two."""
    keys = [key(item) for item in items]
    order = shuffled(keys, salt)
    held = set(order[: min(max(round(share * len(order)), 1), len(order) - 1)])
    return (
        [item for item, name in zip(items, keys, strict=True) if name not in held],
        [item for item, name in zip(items, keys, strict=True) if name in held],
    )


def split(
    episodes: Iterable[Episode], *, test_share: float = EvalSettings().test_share, seed: int = 0
) -> tuple[list[Episode], list[Episode]]:
    """Return training and test episodes. All episodes of one question fall on the same side."""
    share = EvalSettings.parse({"test_share": test_share}).test_share
    listed = checked_episodes(episodes, "split")
    keys = QuestionKeys(episode.trajectory for episode in listed)
    return hold_out(listed, lambda episode: keys(episode.trajectory), share, f"test {seed}")


def checked_episodes(episodes: Iterable[Episode], caller: str) -> list[Episode]:
    listed = list(episodes)
    if not listed or not all(isinstance(episode, Episode) for episode in listed):
        raise AgentIRError(f"{caller} takes a list of episodes that is not empty. Make one with read_episodes.")
    return listed
