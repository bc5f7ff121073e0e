"""Ranked retrieval, scored as BEIR does."""

from collections.abc import Sequence
from typing import Any

from agentir.evaluation.replay import search_all
from agentir.formats.questions import Qrels
from agentir.protocols import Retriever
from agentir.records import Question, SearchRequest

_DEPTH = 100


def score_ranking(
    retriever: Retriever, questions: Sequence[Question], qrels: Qrels, k: int, skip_own_id: bool = False
) -> dict[str, Any]:
    """Score whole documents, each at the rank of its best passage. A query with no hits scores zero."""
    import ir_measures
    from ir_measures import R, nDCG

    requests = [SearchRequest(q.text, exclude=frozenset([q.id] if skip_own_id else [])) for q in questions]
    rankings = _rank_documents(retriever, requests, max(_DEPTH, k))
    # Ranks stand in for scores, because trec_eval would reorder ties by id.
    run = {
        question.id: {document: -float(rank) for rank, document in enumerate(ranking)}
        for question, ranking in zip(questions, rankings, strict=True)
    }
    measures = {"nDCG@10": nDCG @ 10, "recall": R @ k, "R@10": R @ 10, "R@100": R @ 100}
    means = ir_measures.calc_aggregate(set(measures.values()), qrels, run)
    scores = {name: float(means[measure]) for name, measure in measures.items()}
    return scores | {"k": k, "queries": len(questions), "skip_own_id": skip_own_id}


def _rank_documents(retriever: Retriever, requests: Sequence[SearchRequest], wanted: int) -> list[list[str]]:
    """Search deeper wherever passages of the same documents fill the list."""
    rankings: list[list[str]] = [[] for _ in requests]
    pending = list(range(len(requests)))
    depth = wanted
    while pending:
        results = search_all(retriever, [requests[position] for position in pending], depth, "Searching")
        short = []
        for position, hits in zip(pending, results, strict=True):
            rankings[position] = list(dict.fromkeys(hit.source_id for hit in hits if hit.source_id))[:wanted]
            if len(hits) == depth and len(rankings[position]) < wanted:
                short.append(position)
        pending = short
        depth = depth * 4
    return rankings
