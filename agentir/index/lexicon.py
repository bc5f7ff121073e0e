"""The BM25 side of an index."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from agentir.index.terms import Analyzer


class Lexicon:
    def __init__(self, folder: Path, language: str) -> None:
        import bm25s

        self.analyze = Analyzer(language)
        self._bm25 = bm25s.BM25.load(folder, mmap=True, allow_pickle=False, show_progress=False)
        for name in ("data", "indices", "indptr"):  # still mapped, but a plain array is quicker to slice
            self._bm25.scores[name] = np.asarray(self._bm25.scores[name])

    def scores(self, terms: Iterable[str]) -> np.ndarray:
        """Every document's score. Unknown terms, or none at all, give zeros."""
        return self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(list(terms)))

    def idf(self, term: str) -> float:
        """Inverse document frequency, and zero for a term that no document has."""
        if (number := self._bm25.vocab_dict.get(term)) is None:
            return 0.0
        starts, total = self._bm25.scores["indptr"], self._bm25.scores["num_docs"]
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
