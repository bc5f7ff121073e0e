"""The fixed fusion: cosine plus a multiple of BM25, of a passage and of its whole document."""

from collections.abc import Iterator, Sequence

import numpy as np

from agentir.encoders.base import normalized
from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.index.matches import Ranking
from agentir.records import Hit, SearchRequest
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.dense import Dense
from agentir.retrievers.hits import MEANING, WHOLE_DOCUMENT, WORDS, Ranked, search_hits
from agentir.settings import BM25_WEIGHT

CANDIDATES_PER_SIDE = 100
DOCUMENT_SHARE = 0.2


class Hybrid:
    """Ranks both sides' best documents by cosine plus `bm25_weight` times BM25, scaled to its top score."""

    def __init__(
        self, index: Index, *, dense: Dense | None = None, bm25: BM25 | None = None, bm25_weight: float = BM25_WEIGHT
    ) -> None:
        if not isinstance(index, Index):
            raise AgentIRError(
                "Hybrid takes an index first, as in Hybrid(index, dense=Dense(index), bm25=BM25(index))."
            )
        self.index = index
        self.dense = dense or Dense(index)
        self.bm25 = bm25 or BM25(index)
        self.bm25_weight = bm25_weight

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        return search_hits(self.index, requests, k, self.rank)

    def rank(self, requests: Sequence[SearchRequest], k: int) -> Iterator[Ranked]:
        depth = max(k, CANDIDATES_PER_SIDE)
        vectors = self.dense.encode(requests)
        neighbours = self.dense.nearest(requests, vectors, depth)
        for request, vector, nearest in zip(requests, vectors, neighbours, strict=True):
            lexical = self.bm25.match(request)
            rows = np.union1d(nearest.rows, lexical.top(depth))
            parts = [(MEANING, self.dense.cosines(rows, vector)), (WORDS, self.bm25_weight * lexical.scaled(rows))]
            if self.index.has_structure:
                parts.append((WHOLE_DOCUMENT, DOCUMENT_SHARE * self.document_lead(request, vector, rows, lexical.best)))
            ranking = Ranking.of(rows, np.sum([scores for _, scores in parts], axis=0))
            yield Ranked(ranking.without(self.index.rows_of(request.exclude), k), rows, parts)

    def document_lead(self, request: SearchRequest, vector: np.ndarray, rows: np.ndarray, best: float) -> np.ndarray:
        """Say how much higher each passage's whole document scores than it does. `best` is BM25's top score.

        A document's vector is the mean of its passages', and it has each term as strongly as any of them does.
        """
        lead = np.zeros(len(rows), dtype=np.float32)
        firsts, ends = self.index.document_spans(rows)
        is_passage = ends - firsts > 1
        if not is_passage.any():
            return lead
        openings, examples, span_of = np.unique(firsts[is_passage], return_index=True, return_inverse=True)
        passages = np.concatenate(list(map(np.arange, openings, ends[is_passage][examples])))
        starts = passages.searchsorted(openings)
        vectors = self.dense.space.vectors(passages)
        by_term = self.index.lexicon.scores_by_term(self.bm25.terms(request), passages) * self.bm25_weight / best
        own = vectors @ vector + by_term.sum(axis=0)
        whole = normalized(np.add.reduceat(vectors, starts)) @ vector
        whole += np.maximum.reduceat(by_term, starts, axis=1).sum(axis=0)
        lead[is_passage] = whole[span_of] - own[passages.searchsorted(rows[is_passage])]
        return lead
