"""Scored rows: a ranking, and the BM25 scores of some terms, for all documents or only for those asked about."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

_READ_POSTINGS = 100_000
_RESCORED = 200
_FEW_ROWS = 2_000


class Ranking(NamedTuple):
    """Rows of an index and their scores, best first."""

    rows: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, scores: np.ndarray, k: int | None = None) -> "Ranking":
        best = np.argsort(-scores, kind="stable")[:k]
        return cls(rows[best], scores[best])

    def without(self, rows: Iterable[int], k: int | None = None) -> "Ranking":
        kept = np.flatnonzero(~np.isin(self.rows, list(rows)))[:k]
        return Ranking(self.rows[kept], self.scores[kept])


class Postings(NamedTuple):
    """One term's documents, by rising row. `weight` multiplies their scores."""

    rows: np.ndarray
    scores: np.ndarray
    weight: float = 1.0

    def of(self, rows: np.ndarray) -> np.ndarray:
        wanted = np.asarray(rows, dtype=np.int32)
        places = np.minimum(self.rows.searchsorted(wanted), len(self.rows) - 1)
        return self.scores[places] * (self.rows[places] == wanted) * self.weight


class Match(ABC):
    @abstractmethod
    def of(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def top(self, k: int) -> np.ndarray:
        """The rows of the `k` best positive scores, best first, with ties in corpus order."""

    @cached_property
    def best(self) -> float:
        """The highest score, or 1 where nothing matches, so that it can be divided by."""
        rows = self.top(1)
        return float(self.of(rows)[0]) if len(rows) else 1.0

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """From 0 to 1, where 1 is the best document's."""
        return self.of(rows) / self.best


class FullMatch(Match):
    def __init__(self, scores: np.ndarray, allowed: np.ndarray | None, excluded: Collection[int]) -> None:
        if excluded:
            scores = scores.copy()
            scores[list(excluded)] = 0
        self._scores = scores if allowed is None else scores * allowed

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self._scores[rows]

    def top(self, k: int) -> np.ndarray:
        return top_rows(self._scores, k)

    @cached_property
    def best(self) -> float:
        return float(self._scores.max()) or 1.0


class BoundedMatch(Match):
    """Candidates come from a bounded number of postings, rarest term first. Every score that it gives is exact."""

    def __init__(
        self, postings: Sequence[Postings], count: int, allowed: np.ndarray | None, excluded: Collection[int]
    ) -> None:
        self._postings = sorted(postings, key=lambda term: len(term.rows))
        self._count = count
        self._allowed = allowed
        self._excluded = np.array(sorted(excluded), dtype=np.int64)

    def of(self, rows: np.ndarray) -> np.ndarray:
        wanted = np.asarray(rows, dtype=np.int32)
        scores = np.zeros(len(wanted), dtype=np.float32)
        for term in self._postings:
            scores += term.of(wanted)
        return scores * self._is_wanted(wanted)

    def top(self, k: int) -> np.ndarray:
        rows, partial = self._candidates
        rows = np.sort(rows[top_rows(partial, _RESCORED + 2 * k)]) if partial is not None else rows
        return rows[top_rows(self.of(rows), k)]

    @cached_property
    def _candidates(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows with their scores from the terms that were read, or else all the few that a filter allows."""
        if self._allowed is not None and np.count_nonzero(self._allowed) <= _FEW_ROWS:
            return np.flatnonzero(self._allowed), None
        sums = np.zeros(self._count, dtype=np.float32)  # only the pages that are written to cost anything
        found = [np.empty(0, dtype=np.int32)]
        room = _READ_POSTINGS
        for rows, scores, weight in self._postings:
            if self._allowed is not None:
                kept = self._allowed[rows]
                rows, scores = rows[kept], scores[kept]
            if len(rows) > room and sum(map(len, found)) >= _RESCORED:
                break
            so_far = sums[rows]
            found.append(rows[so_far == 0])
            sums[rows] = so_far + scores * weight
            room -= len(rows)
        sums[self._excluded] = 0
        rows = np.concatenate(found)
        return rows, sums[rows]

    def _is_wanted(self, rows: np.ndarray) -> np.ndarray:
        is_kept = ~np.isin(rows, self._excluded) if len(self._excluded) else np.ones(len(rows), dtype=bool)
        return is_kept if self._allowed is None else is_kept & self._allowed[rows]


def top_rows(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the `k` best positive scores, best first, with ties in their order."""
    rows = np.flatnonzero(scores > 0)
    if len(rows) > k:
        positive = scores[rows]
        rows = rows[positive >= np.partition(positive, -k)[-k]]
    return rows[np.argsort(-scores[rows], kind="stable")[:k]]
