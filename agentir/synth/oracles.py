"""The oracles that order a step's candidates."""

import math
from collections.abc import Sequence

import numpy as np

from agentir.llm.account import Account
from agentir.protocols import Oracle
from agentir.records import Pool
from agentir.retrievers.rankers import CrossEncoderRanker, ListwiseRanker
from agentir.retrievers.retrievers import Bm25Retriever, DenseRetriever
from agentir.util.threads import in_threads

_BM25_WEIGHT = 0.3
_TEMPERATURE = 0.3
_EVIDENCE_BONUS = 100.0  # more than any difference in similarity
_RANK_GAP = 10.0  # a ranking says nothing of how close the runner-up was, so the best is the only positive

_LISTWISE_TASK = """An agent is researching this question: {question}
The correct answer is: {answer}
At one step it searched for: {query}
The best passage is relevant to that search and helps most to reach the correct answer."""


class LocalOracle:
    """Puts the evidence first, and tells which of it a step was after by how well it matches the step."""

    name = "local"

    def __init__(self, dense: DenseRetriever) -> None:
        self._dense = dense
        self._bm25 = Bm25Retriever(dense.index, "reasoning")

    def score(self, pools: Sequence[Pool]) -> list[list[float] | None]:
        index, requests = self._dense.index, [pool.request for pool in pools]
        results: list[list[float] | None] = []
        for pool, request, vector in zip(pools, requests, self._dense.encode(requests), strict=True):
            rows = [index.row(document.id) for document in pool.candidates]
            match = index.vectors(rows) @ vector + _BM25_WEIGHT * self._bm25.scaled_scores(request)[rows]
            results.append(_evidence_first(pool, match / _TEMPERATURE))
        return results


class CrossEncoderOracle:
    """Like the local oracle, but a cross-encoder reads each candidate with the query."""

    name = "cross-encoder"

    def __init__(self, ranker: CrossEncoderRanker) -> None:
        self._ranker = ranker

    def score(self, pools: Sequence[Pool]) -> list[list[float] | None]:
        return [_evidence_first(pool, np.array(self._ranker.score(pool.request.query, _texts(pool)))) for pool in pools]


class ListwiseOracle:
    """The paper's oracle. It sees the question, its answer and the query, but not the reasoning."""

    name = "llm"

    def __init__(self, ranker: ListwiseRanker, threads: int) -> None:
        self._ranker, self._threads = ranker, threads

    def score(self, pools: Sequence[Pool]) -> list[list[float] | None]:
        return list(in_threads(self._score, pools, self._threads))

    def _score(self, pool: Pool) -> list[float] | None:
        question = pool.episode.question
        answer = " or ".join(question.answers) or "not known"
        task = _LISTWISE_TASK.format(question=question.text, answer=answer, query=pool.request.query)
        scores = self._ranker.score(task, _texts(pool))
        return scores and [score * _RANK_GAP for score in scores]


def make_oracle(dense: DenseRetriever, account: Account) -> Oracle:
    config = account.config
    if config.synth.oracle == "llm":
        return ListwiseOracle(ListwiseRanker(account), config.agent.concurrency)
    return LocalOracle(dense) if config.synth.oracle == "local" else CrossEncoderOracle(CrossEncoderRanker(config))


def _texts(pool: Pool) -> list[str]:
    return [document.content for document in pool.candidates]


def _evidence_first(pool: Pool, logits: np.ndarray) -> list[float]:
    confidences = (pool.episode.evidence.get(document.source_id) for document in pool.candidates)
    return (logits + [_EVIDENCE_BONUS + math.log(share) if share else 0.0 for share in confidences]).tolist()
