"""All that a fusion signal may ask about one search."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agentir.index.matches import Match
from agentir.index.names import READ_CHARACTERS
from agentir.records import SearchRequest
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.dense import Dense
from agentir.retrievers.mix import part_vectors

SIGNAL_CANDIDATES = 10

_REASONING_TERMS_FOR_A_QUESTION = 50


class Signal(NamedTuple):
    """Scores for any rows, and the rows that it rates highly enough to make them candidates."""

    scores: Callable[[np.ndarray], np.ndarray]
    candidates: Iterable[int] = ()

    @classmethod
    def lexical(cls, match: Match, scale: float | None = None, candidates: int = SIGNAL_CANDIDATES) -> "Signal":
        """By default the best document scores 1."""
        best_rows = match.top(candidates).tolist() if scale != 0 else []
        return cls(match.scaled if scale is None else lambda rows: scale * match.of(rows), best_rows)

    @classmethod
    def of_few(cls, scores: Mapping[int, float]) -> "Signal":
        """All other rows score zero."""
        return cls(lambda rows: np.array([scores.get(row, 0.0) for row in rows.tolist()]), scores)


class SearchState:
    """`vector` is the request's, and `neighbours` its nearest rows. `leaders` are set after the first pass."""

    def __init__(
        self, request: SearchRequest, dense: Dense, bm25: BM25, vector: np.ndarray, neighbours: np.ndarray
    ) -> None:
        self.request = request
        self.index = dense.index
        self.dense = dense
        self.bm25 = bm25
        self.vector = vector
        self.neighbours = neighbours
        self.allowed = self.index.allowed(request)
        self.leaders: dict[int, float] = {}  # each with its share, best first
        self._read = np.empty(0), np.empty(0)
        analyze = self.index.lexicon.analyze
        self.query_terms = analyze(request.query[:READ_CHARACTERS])
        self.question_terms = analyze(request.question[:READ_CHARACTERS])
        self.reasoning_terms = analyze(request.reasoning[-READ_CHARACTERS:])

    @cached_property
    def goal_terms(self) -> list[str]:
        """The question, or what stands in for one."""
        return self.question_terms or [*self.reasoning_terms[-_REASONING_TERMS_FOR_A_QUESTION:], *self.query_terms]

    @cached_property
    def goal_match(self) -> Match:
        return self.lexical(self.goal_terms)

    @property
    def leader(self) -> int:
        return next(iter(self.leaders))

    def lexical(self, terms: Sequence[str]) -> Match:
        """Each term counts once."""
        return self.index.lexicon.match(dict.fromkeys(terms), self.allowed)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The index's own. Each signal asks for the same rows, which a large index reads from disk."""
        if self._read[0] is not rows:
            self._read = rows, self.index.vectors(rows)
        return self._read[1]

    def cosines(self, rows: np.ndarray) -> np.ndarray:
        """With the request's vector, and with the documents' offsets."""
        side = self.dense.side
        vectors = side.with_offsets(rows, self.vectors(rows).copy()) if side else self.vectors(rows)
        return np.einsum("rd,d->r", vectors, self.vector)

    def part(self, name: str) -> np.ndarray:
        return part_vectors(self.dense.encoder, [self.request], name)[0]

    def only_allowed(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.allowed is None else rows[self.allowed[rows]]
