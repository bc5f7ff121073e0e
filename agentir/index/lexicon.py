"""The BM25 side of an index."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from agentir.index.matches import BoundedMatch, FullMatch, Match, Postings
from agentir.index.terms import Analyzer

_LARGEST_SCORED_IN_FULL = 100_000
_KEPT_MATCHES = 24  # those of one search


class Lexicon:
    def __init__(self, bm25: Any, analyze: Analyzer, may_bound: bool = False) -> None:
        self.analyze = analyze
        self.count: int = bm25.scores["num_docs"]
        self._bm25 = bm25
        self._may_bound = may_bound
        self._all_scores = lru_cache(_KEPT_MATCHES)(lambda terms: bm25.get_scores_from_ids(bm25.get_tokens_ids(terms)))

    @classmethod
    def load(cls, folder: Path, analyze: Analyzer, may_bound: bool) -> "Lexicon":
        import bm25s

        bm25 = bm25s.BM25.load(folder, mmap=True, allow_pickle=False, show_progress=False)
        for name in ("data", "indices", "indptr"):  # still mapped, but a plain array is quicker to slice
            bm25.scores[name] = np.asarray(bm25.scores[name])
        return cls(bm25, analyze, may_bound)

    def match(self, terms: Iterable[str], allowed: np.ndarray | None = None, excluded: Collection[int] = ()) -> Match:
        """A repeated term counts each time. Rows that are excluded, or not allowed, score zero."""
        if not (self._may_bound and self.count > _LARGEST_SCORED_IN_FULL):
            return FullMatch(self._all_scores(tuple(terms)), allowed, excluded)
        return BoundedMatch(self.weighted_postings(terms), self.count, allowed, excluded)

    def scores_by_term(self, terms: Iterable[str], rows: np.ndarray) -> np.ndarray:
        """Score these rows for each distinct term apart, as [terms, rows]."""
        counts = Counter(terms)
        scores = np.zeros((len(counts), len(rows)), dtype=np.float32)
        for own, (term, repeats) in zip(scores, counts.items(), strict=True):
            own += repeats * self._term_scores(term, rows)
        return scores

    def _term_scores(self, term: str, rows: np.ndarray) -> np.ndarray:
        postings = self.postings(term)
        return postings.of(rows) if len(postings.rows) else np.zeros(len(rows), dtype=np.float32)

    def text_match(self, text: str) -> Match:
        """With each term counted once, so that repeating a word gives it no more weight."""
        return self.match(dict.fromkeys(self.analyze(text)))

    def weighted_postings(self, terms: Iterable[str], weight: Callable[[str], float] = lambda _: 1) -> list[Postings]:
        counts = Counter(list(terms))  # given a dict, it would take the values for counts
        listed = ((term, repeats, self.postings(term)) for term, repeats in counts.items())
        found = [each._replace(weight=repeats * weight(term)) for term, repeats, each in listed if len(each.rows)]
        return [each for each in found if each.weight]

    def postings(self, term: str) -> Postings:
        number = self._bm25.vocab_dict.get(term, 0)  # the first term is empty, and in no document
        arrays = self._bm25.scores
        span = slice(*arrays["indptr"][number : number + 2].tolist())
        return Postings(arrays["indices"][span], arrays["data"][span])

    def idf(self, term: str) -> float:
        """Inverse document frequency, and zero for a term that no document has."""
        number = self._bm25.vocab_dict.get(term)
        if number is None:
            return 0.0
        starts = self._bm25.scores["indptr"]
        return inverse_frequency(int(starts[number + 1] - starts[number]), self.count)


def inverse_frequency(frequency: int, total: int) -> float:
    return math.log(1 + (total - frequency + 0.5) / (frequency + 0.5))
