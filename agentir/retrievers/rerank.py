"""Reorders another retriever's best hits."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from agentir.protocols import Retriever, Scorer
from agentir.records import Document, Hit, SearchRequest
from agentir.retrievers.checks import check_requests
from agentir.retrievers.scorers import checked_scores, in_order
from agentir.util.progress import log
from agentir.util.threads import in_threads


class Rerank:
    """Reorders the top `depth` by `scorer`. Where that gives no scores, the first order stands.

    With a `weight`, the scorer does not replace the first scores. Both are standardised, and then added.
    """

    def __init__(
        self, retriever: Retriever, scorer: Scorer, *, depth: int = 20, threads: int = 1, weight: float | None = None
    ) -> None:
        self._weight = weight
        self._retriever = retriever
        self._scorer = scorer
        self._depth = depth
        self._threads = threads

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        found = list(zip(requests, self._retriever.search(requests, k=max(k, self._depth)), strict=True))
        return [hits[:k] for hits in in_threads(lambda pair: self._rerank(*pair), found, self._threads)]

    def _rerank(self, request: SearchRequest, hits: list[Hit]) -> list[Hit]:
        top = hits[: self._depth]
        if not top:
            return hits
        scores = checked_scores(self._scorer, request, as_documents(top))
        if scores is None:
            log.warning("The reranker gave no ranking for %r, so its hits keep their first order.", request.query[:80])
            return hits
        if self._weight is not None:
            scores = blended(top, scores, self._weight)
        below = [replace(hit, score=min(scores) - rank) for rank, hit in enumerate(hits[self._depth :], 1)]
        return [replace(hit, score=score) for hit, score in in_order(top, scores)] + below


def as_documents(hits: Sequence[Hit]) -> list[Document]:
    return [Document(hit.id or "", hit.text, hit.title, hit.metadata, hit.parent) for hit in hits]


def blended(hits: Sequence[Hit], scores: Sequence[float], weight: float) -> list[float]:
    """Ranks stand in for the first scores of a retriever that gives none."""
    first = [-rank if hit.score is None else hit.score for rank, hit in enumerate(hits)]
    return (_standardised(first) + weight * _standardised(scores)).tolist()


def _standardised(scores: Sequence[float]) -> np.ndarray:
    return (np.array(scores) - np.mean(scores)) / (np.std(scores) or 1)
