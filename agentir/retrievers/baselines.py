"""The paper's other baselines, each wrapped around a retriever: reranking and query rewriting."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from agentir.llm.account import Account, Asker
from agentir.protocols import Retriever
from agentir.records import Hit, SearchRequest
from agentir.retrievers.rankers import CrossEncoderRanker, ListwiseRanker, in_order
from agentir.retrievers.retrievers import check_requests
from agentir.util.progress import log
from agentir.util.threads import in_threads

Scorer = Callable[[str, Sequence[str]], list[float] | None]

_RERANK_TASK = "Here are passages found for this search query: {query}\nThe best passage is the most relevant to it."
_REWRITE_PROMPT = "Write a short passage that could answer this search query. Reply with the passage alone.\n\n{query}"


class RerankedRetriever:
    """Reorders the top `depth` by the query alone. Where the scorer gives no ranking, the first order stands."""

    def __init__(self, first_stage: Retriever, score: Scorer, depth: int, threads: int) -> None:
        self._first_stage, self._score, self._depth, self._threads = first_stage, score, depth, threads

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        found = list(zip(requests, self._first_stage.search(requests, k=max(k, self._depth)), strict=True))
        return [hits[:k] for hits in in_threads(lambda pair: self._rerank(*pair), found, self._threads)]

    def _rerank(self, request: SearchRequest, hits: list[Hit]) -> list[Hit]:
        top, rest = hits[: self._depth], hits[self._depth :]
        if (scores := self._score(request.query, [f"{hit.title} {hit.text}".strip() for hit in top])) is None:
            log.warning("The reranker gave no ranking for %r, so its hits keep their first order.", request.query[:80])
            return hits
        below = [replace(hit, score=min(scores) - rank) for rank, hit in enumerate(rest, 1)]
        return [replace(hit, score=score) for hit, score in in_order(top, scores)] + below


class RewritingRetriever:
    """HyDE: adds to the query a passage that an LLM imagines for it, without seeing the episode."""

    def __init__(self, retriever: Retriever, asker: Asker, threads: int) -> None:
        self._retriever, self._asker, self._threads = retriever, asker, threads

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        return self._retriever.search(list(in_threads(self._rewrite, requests, self._threads)), k=k)

    def _rewrite(self, request: SearchRequest) -> SearchRequest:
        prompt = _REWRITE_PROMPT.format(query=request.query)
        passage = self._asker.ask(prompt, lambda reply: reply.strip() or None, "A guess is fine.")
        return replace(request, query=f"{request.query}\n{passage or ''}".strip())


def with_baselines(retriever: Retriever, account: Account) -> Retriever:
    """Add what the `search` settings ask for. A reranker reads the query as the agent wrote it."""
    search, threads = account.config.search, account.config.agent.concurrency
    if search.rewrite:
        retriever = RewritingRetriever(retriever, Asker(account, "helper"), threads)
    if search.rerank == "cross-encoder":
        return RerankedRetriever(retriever, CrossEncoderRanker(account.config).score, search.rerank_depth, 1)
    if search.rerank == "llm":
        ranker = ListwiseRanker(account)

        def score(query: str, texts: Sequence[str]) -> list[float] | None:
            return ranker.score(_RERANK_TASK.format(query=query), texts)

        return RerankedRetriever(retriever, score, search.rerank_depth, threads)
    return retriever
