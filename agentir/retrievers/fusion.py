"""Learned fusion: a weighted sum of dense, BM25 and name signals, in two passes.

The first pass scores what the request itself says. The second adds what its best documents point to, which is
how evidence is found that the agent has not named yet. No model reads the candidates.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agentir.encoders.card import FusionWeights
from agentir.index.index import Index
from agentir.index.lexicon import scaled_to_top, top_rows
from agentir.index.names import name_terms
from agentir.records import SearchRequest

FIRST_PASS = ("dense", "bm25", "bm25_query", "bm25_question", "named_query", "named_question", "named_reasoning")
SECOND_PASS = (*FIRST_PASS, "leader", "named_by_leaders", "mentions_leader", "bm25_unanswered")

TEMPERATURE = 0.05  # turns a fused score into a logit

_LEADERS, _LEADER_SOFTENING = 5, 2.0
_SIDE_DEPTH = 10
_QUERY_ALONE, _QUERY_RANK = {"bm25_query": 1.0, "named_query": 0.5}, 3
_READ_CHARACTERS = 4_000
_TELLING_IDF = 12.0  # a name whose terms' idf sums to this is unlikely to be written by chance

Signal = np.ndarray | dict[int, float]  # by row: for every document, or for the few that have it


class Candidates(NamedTuple):
    rows: np.ndarray
    signals: np.ndarray  # [rows, signals]

    def scores(self, names: Sequence[str], weights: Mapping[str, float]) -> np.ndarray:
        return self.signals @ np.array([weights.get(name, 0.0) for name in names], dtype=np.float32)


class Names:
    """Which documents a text names, each with how telling its name is."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.of = lru_cache(16_384)(self._name)

    def within(self, terms: Sequence[str]) -> dict[int, float]:
        return {row: self.of(row)[1] for row in self.index.rows_named_in(terms)}

    def _name(self, row: int) -> tuple[list[str], float]:
        terms = name_terms(self.index.documents[row].title, self.index.lexicon.analyze)
        return terms, min(sum(map(self.index.lexicon.idf, terms)) / _TELLING_IDF, 1.0)


class Search:
    """The signals of one request. `bm25` is its whole context's, and `dense_rows` are its vector's neighbours."""

    def __init__(
        self, names: Names, request: SearchRequest, vector: np.ndarray, dense_rows: np.ndarray, bm25: np.ndarray
    ) -> None:
        self._names, self._index, self._vector = names, names.index, vector
        analyze = self._index.lexicon.analyze
        query, question = analyze(request.query[:_READ_CHARACTERS]), analyze(request.question[:_READ_CHARACTERS])
        reasoning = analyze(request.reasoning[-_READ_CHARACTERS:])
        self._wanted = question or [*reasoning[-50:], *query]
        wanted = self._bm25(self._wanted)
        self._wanted_top = wanted.max() or 1
        self._signals: dict[str, Signal] = {
            "bm25": bm25,
            "bm25_query": scaled_to_top(self._bm25(query)),
            "bm25_question": wanted / self._wanted_top,
            "named_query": names.within(query),
            "named_question": names.within(question),
            "named_reasoning": names.within(reasoning),
        }
        self.first = self._candidates(np.union1d(dense_rows, top_rows(bm25, len(dense_rows))), FIRST_PASS)

    def second(self, first_weights: Mapping[str, float]) -> Candidates:
        scores = self.first.scores(FIRST_PASS, first_weights)
        best = np.argsort(-scores, kind="stable")[:_LEADERS]
        shares = np.exp((scores[best] - scores.max()) / (TEMPERATURE * _LEADER_SOFTENING))
        leaders = dict(zip(self.first.rows[best].tolist(), (shares / shares.sum()).tolist(), strict=True))
        texts = {
            row: self._index.lexicon.analyze(self._index.documents[row].text[:_READ_CHARACTERS]) for row in leaders
        }
        named: dict[int, float] = {}
        for leader, share in leaders.items():
            for row, telling in self._names.within(texts[leader]).items():
                if self._names.of(row)[0] != self._names.of(leader)[0]:
                    named[row] = named.get(row, 0.0) + share * telling

        top, share = next(iter(leaders.items()))
        name, telling = self._names.of(top)
        answered = {*name, *texts[top]}
        self._signals |= {
            "leader": leaders,
            "named_by_leaders": named,
            "mentions_leader": share * telling * scaled_to_top(self._bm25(name)),
            "bm25_unanswered": self._bm25([term for term in self._wanted if term not in answered]) / self._wanted_top,
        }
        return self._candidates(self.first.rows, SECOND_PASS)

    def rank(self, weights: FusionWeights, excluded: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Rows and scores. The query's own best match is kept near the top, so that an agent can change course."""
        rows, signals = self.second(weights.first)
        allowed = ~np.isin(rows, excluded)
        candidates = Candidates(rows[allowed], signals[allowed])
        scores, by_query = candidates.scores(SECOND_PASS, weights.second), candidates.scores(SECOND_PASS, _QUERY_ALONE)
        if len(scores) > _QUERY_RANK and by_query.max() > 0:
            own = by_query.argmax()
            scores[own] = max(scores[own], np.sort(scores)[-_QUERY_RANK:][:2].mean())
        return candidates.rows, scores

    def _bm25(self, terms: Sequence[str]) -> np.ndarray:
        return self._index.lexicon.scores(dict.fromkeys(terms))

    def _candidates(self, rows: np.ndarray, names: Sequence[str]) -> Candidates:
        """`rows`, and those that any signal rates highly."""
        signals = [self._signals[name] for name in names[1:]]
        rated = (list(signal) if isinstance(signal, dict) else top_rows(signal, _SIDE_DEPTH) for signal in signals)
        rows = np.unique(np.concatenate([rows, *rated])).astype(np.int64)
        listed = rows.tolist()
        columns = [
            [signal.get(row, 0) for row in listed] if isinstance(signal, dict) else signal[rows] for signal in signals
        ]
        dense = np.einsum("rd,d->r", self._index.vectors(rows), self._vector)
        return Candidates(rows, np.array([dense, *columns], dtype=np.float32).T)
