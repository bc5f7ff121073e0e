"""The BM25 side of an index."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from agentir.index.terms import Analyzer


class Lexicon:
    def __init__(self, bm25: Any, analyze: Analyzer) -> None:
        self._bm25 = bm25
        self.analyze = analyze

    @classmethod
    def load(cls, folder: Path, analyze: Analyzer) -> "Lexicon":
        import bm25s

        bm25 = bm25s.BM25.load(folder, mmap=True, allow_pickle=False, show_progress=False)
        for name in ("data", "indices", "indptr"):  # still mapped, but a plain array is quicker to slice
            bm25.scores[name] = np.asarray(bm25.scores[name])
        return cls(bm25, analyze)

    def distinct_scores(self, terms: Iterable[str]) -> np.ndarray:
        """Scores with each term counted once, so that repeating a word gives it no more weight."""
        return self.scores(dict.fromkeys(terms))

    def scores(self, terms: Iterable[str]) -> np.ndarray:
        """Every document's score. Unknown terms, or none at all, give zeros."""
        return self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(list(terms)))

    def idf(self, term: str) -> float:
        """Inverse document frequency, and zero for a term that no document has."""
        number = self._bm25.vocab_dict.get(term)
        if number is None:
            return 0.0
        starts = self._bm25.scores["indptr"]
        total = self._bm25.scores["num_docs"]
        frequency = int(starts[number + 1] - starts[number])
        return math.log(1 + (total - frequency + 0.5) / (frequency + 0.5))


def scaled_to_top(scores: np.ndarray) -> np.ndarray:
    """Scores from 0 to 1, where 1 is the best document's."""
    return scores / (scores.max() or 1)


def top_rows(scores: np.ndarray, k: int) -> np.ndarray:
    """The rows of the `k` best positive scores, best first, with ties in corpus order."""
    rows = np.flatnonzero(scores > 0)
    if len(rows) > k:
        rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
    return rows[np.argsort(-scores[rows], kind="stable")[:k]]
