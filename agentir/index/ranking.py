"""A list of results, before they become hits."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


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
