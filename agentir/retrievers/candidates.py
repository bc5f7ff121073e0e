"""One search's candidates with their signals, gathered in two passes.

The first pass scores what the request itself says. The second adds what its best documents point to, which is
how evidence is found that the agent has not named yet.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from agentir.index.ranking import Ranking
from agentir.protocols import Scorer
from agentir.records import SearchRequest
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.dense import Dense
from agentir.retrievers.hybrid import CANDIDATES_PER_SIDE
from agentir.retrievers.mix import softmax_shares
from agentir.retrievers.scorers import checked_scores
from agentir.retrievers.search_state import SearchState, Signal
from agentir.retrievers.signals import SIGNALS

OWN_SIGNAL = "own:"  # starts the name of a signal that a user handed in

_LEADER_TEMPERATURE = 0.1


class Candidates(NamedTuple):
    rows: np.ndarray
    names: list[str]
    signals: np.ndarray  # [rows, names]

    def scores(self, weights: Mapping[str, float]) -> np.ndarray:
        return self.signals @ np.array([weights.get(name, 0.0) for name in self.names], dtype=np.float32)

    def without(self, rows: Iterable[int]) -> "Candidates":
        kept = ~np.isin(self.rows, list(rows))
        return Candidates(self.rows[kept], self.names, self.signals[kept])


class Gatherer:
    def __init__(self, search: SearchState, scorers: Mapping[str, Scorer]) -> None:
        self._search = search
        self._scorers = scorers
        self._signals: dict[str, Signal] = {}

    def first_pass(self, names: Iterable[str]) -> Candidates:
        signals = {name: self._signal(name) for name in names}
        proposed = [row for signal in signals.values() for row in signal.candidates]
        rows = self._search.only_allowed(np.unique(np.array(proposed, dtype=np.int64)))
        columns = [signal.scores(rows) for signal in signals.values()]
        return Candidates(rows, list(signals), np.array(columns, dtype=np.float32).T)

    def second_pass(self, first_weights: Mapping[str, float], names: Iterable[str]) -> Candidates:
        """A document that was shown or excluded may still lead, and point to others."""
        first = self.first_pass(first_weights)
        if not len(first.rows):
            return first
        self._search.leaders = softmax_shares(Ranking.of(first.rows, first.scores(first_weights)), _LEADER_TEMPERATURE)
        return self.first_pass([*first_weights, *names])

    def _signal(self, name: str) -> Signal:
        if name not in self._signals:
            is_own = name.startswith(OWN_SIGNAL)
            self._signals[name] = self._own_signal(name) if is_own else SIGNALS[name].compute(self._search)
        return self._signals[name]

    def _own_signal(self, name: str) -> Signal:
        """Its scale is not known, so each search's scores are stretched from 0 to 1."""
        scorer = self._scorers[name.removeprefix(OWN_SIGNAL)]

        def scores(rows: np.ndarray) -> np.ndarray:
            documents = [self._search.index.documents[row] for row in rows]
            given = np.array(checked_scores(scorer, self._search.request, documents) or [0.0] * len(rows))
            return (given - given.min()) / (np.ptp(given) or 1)

        return Signal(scores)


def visible(request: SearchRequest, bm25: BM25) -> SearchRequest:
    """The parts that the fusion's context takes in."""
    hidden = {field: "" for field in ("question", "reasoning") if field not in bm25.fields}
    return replace(request, exclude=frozenset(), **hidden)


def gatherers(
    requests: Sequence[SearchRequest], dense: Dense, bm25: BM25, scorers: Mapping[str, Scorer], k: int = 0
) -> Iterator[Gatherer]:
    """The requests are encoded together. Their signals are made one search at a time, to bound the memory."""
    vectors = dense.encode(requests)
    neighbours = dense.nearest(requests, vectors, max(k, CANDIDATES_PER_SIDE))
    for request, vector, nearest in zip(requests, vectors, neighbours, strict=True):
        yield Gatherer(SearchState(visible(request, bm25), dense, bm25, vector, nearest.rows), scorers)
