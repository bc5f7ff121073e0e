"""BM25, dense and hybrid search over one index."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from agentir.context import EARLIER_FIELDS, InputCounts, render, template_of
from agentir.encoders.card import Fusion
from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.index.lexicon import scaled_to_top, top_rows
from agentir.protocols import Retriever
from agentir.records import Hit, SearchRequest
from agentir.retrievers.fusion import Names, Search
from agentir.settings import Context, template_fields

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

_BM25_WORDS, _BM25_WORDS_WITH_HISTORY = 100, 250  # keeps long reasoning from drowning the query
_BM25_QUERY_CHARACTERS = 20_000  # a query of more words than the budget is still read this far
_FUSION_DEPTH = 100


class Bm25Retriever:
    def __init__(self, index: Index, context: Context) -> None:
        self.index, self.fields = index, template_fields(template_of(context))
        # The encoder's labels would be search terms here, so BM25 gets the bare parts.
        self._template = " ".join(f"{{{field}}}" for field in self.fields)
        self._words = _BM25_WORDS_WITH_HISTORY if set(self.fields) & set(EARLIER_FIELDS) else _BM25_WORDS

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        results = []
        for scores in map(self.scores, requests):
            rows = top_rows(scores, k)
            results.append(self.index.hits(rows, scores[rows]))
        return results

    def scores(self, request: SearchRequest) -> np.ndarray:
        """Every document's score, with zero for those that the request excludes."""
        query, question = (len(text[:_BM25_QUERY_CHARACTERS].split()) for text in (request.query, request.question))
        budget = max(self._words, query) + question * ("question" in self.fields)
        rendered = render(request, self._template, budget=budget, count_tokens=lambda t: len(t.split()), labels=False)
        scores = self.index.lexicon.scores(self.index.lexicon.analyze(rendered.text))
        scores[list(self.index.rows_of(request.exclude))] = 0
        return scores

    def scaled_scores(self, request: SearchRequest) -> np.ndarray:
        return scaled_to_top(self.scores(request))


class DenseRetriever:
    """Give it a `cache` where the same requests come twice, and the weights do not change in between."""

    def __init__(
        self, index: Index, encoder: "LocalEncoder", context: Context, cache: dict[str, np.ndarray] | None = None
    ) -> None:
        self.index, self.encoder, self.context, self.cache = index, encoder, context, cache
        self.counts = InputCounts()

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        return [self.index.hits(rows, scores) for _, rows, scores in self.nearest(requests, k)]

    def encode(self, requests: Sequence[SearchRequest]) -> np.ndarray:
        vectors = {} if self.cache is None else self.cache
        with self.encoder.lock:
            texts = self.counts.tally([self.encoder.render(request, self.context) for request in requests])
            if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
                vectors.update(zip(new, self.encoder.encode_queries(new), strict=True))
        return np.stack([vectors[text] for text in texts])

    def nearest(
        self, requests: Sequence[SearchRequest], k: int, exclude: bool = True
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each request's vector, and the rows and scores of its best `k` documents that are not excluded.

        Without `exclude`, excluded documents stay in, and the list is longer by their number.
        """
        if not requests:
            return []
        vectors, results = self.encode(requests), []
        excluded = [list(self.index.rows_of(request.exclude)) for request in requests]
        found = self.index.nearest(vectors, [k + len(unwanted) for unwanted in excluded])
        for vector, (rows, scores), unwanted in zip(vectors, found, excluded, strict=True):
            keep = np.flatnonzero(~np.isin(rows, unwanted))[:k] if exclude and unwanted else slice(None)
            results.append((vector, rows[keep], scores[keep]))
        return results


class HybridRetriever:
    """Ranks both sides' best documents by a learned `fusion`, or else by cosine plus `bm25_weight` times scaled BM25.

    A bare query always gets the second, since the weights were learned for requests that say more.
    """

    def __init__(
        self, dense: DenseRetriever, bm25: Bm25Retriever, bm25_weight: float, fusion: Fusion | None = None
    ) -> None:
        self.dense, self.bm25, self.bm25_weight, self.fusion = dense, bm25, bm25_weight, fusion
        self._index, self._names = dense.index, Names(dense.index)

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        depth, results = max(k, _FUSION_DEPTH), []
        for request, (vector, dense_rows, _) in zip(requests, self.dense.nearest(requests, depth, False), strict=True):
            visible, excluded = self.visible(request), list(self._index.rows_of(request.exclude))
            if weights := self.fusion and self.fusion.weights_for(visible):
                rows, scores = self._signals(visible, vector, dense_rows).rank(weights, excluded)
            else:
                lexical = self.bm25.scaled_scores(request)
                rows = np.union1d(dense_rows, top_rows(lexical, depth))
                scores = np.einsum("rd,d->r", self._index.vectors(rows), vector) + self.bm25_weight * lexical[rows]
            best = np.argsort(-scores, kind="stable")
            best = best[~np.isin(rows[best], excluded)][:k]
            results.append(self._index.hits(rows[best], scores[best]))
        return results

    def signals(self, requests: Sequence[SearchRequest]) -> Iterator[Search]:
        """What a fusion is learned from."""
        for request, (vector, rows, _) in zip(requests, self.dense.nearest(requests, _FUSION_DEPTH), strict=True):
            yield self._signals(self.visible(request), vector, rows)

    def visible(self, request: SearchRequest) -> SearchRequest:
        """The parts that the context takes in. An excluded document may still point to others, so none is."""
        hidden = {field: "" for field in ("question", "reasoning") if field not in self.bm25.fields}
        return replace(request, exclude=frozenset(), **hidden)

    def _signals(self, request: SearchRequest, vector: np.ndarray, dense_rows: np.ndarray) -> Search:
        return Search(self._names, request, vector, dense_rows, self.bm25.scaled_scores(request))


class SkipSeen:
    """Leaves out what the request's earlier steps were shown."""

    def __init__(self, retriever: Retriever) -> None:
        self._retriever = retriever

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        return self._retriever.search([without_seen(request) for request in requests], k=k)


def without_seen(request: SearchRequest) -> SearchRequest:
    seen = {hit.id for step in request.history for hit in (*step.hits, *step.opened) if hit.id}
    return replace(request, exclude=request.exclude | seen)


def check_requests(requests: Sequence[SearchRequest], k: int) -> None:
    if k < 1:
        raise AgentIRError(f"k is {k}. Ask for at least one hit.")
    if not all(request.query.strip() for request in requests):
        raise AgentIRError("The query is empty. Give some text to search for.")
