"""DR-Synth as in the paper: the agent receives the oracle's order, and each of its searches gives a label."""

from collections.abc import Sequence

from agentir.index.index import Index
from agentir.protocols import Oracle, Retriever
from agentir.records import Episode, Hit, Label, Question, SearchRequest, Step, Trajectory
from agentir.retrievers.scorers import in_order
from agentir.settings import SynthSettings
from agentir.synth.labels import make_label, make_pool, oracle_name, oracle_scores


class OracleRetriever:
    """Serves one episode, and collects its labels."""

    def __init__(
        self, question: Question, index: Index, first_stage: Retriever, oracle: Oracle, settings: SynthSettings
    ) -> None:
        self._question = question
        self._index = index
        self._first_stage = first_stage
        self._oracle = oracle
        self._settings = settings.changed({"aim": "step"})
        self.labels: list[Label] = []
        self.skipped: list[str] = []

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        return [self._search(request)[:k] for request in requests]

    def _search(self, request: SearchRequest) -> list[Hit]:
        steps = (*request.history, Step(request.query, request.reasoning))
        so_far = Trajectory(self._question.id, request.question, steps=steps)
        gold = dict.fromkeys(self._question.gold_ids, 1.0)
        episode = Episode(so_far, self._question, gold, "gold" if gold else "log")
        (hits,) = self._first_stage.search([SearchRequest(request.query)], k=self._settings.pool)
        pool = make_pool(episode, len(request.history), hits, self._index, self._settings.pool)
        (scores,) = oracle_scores(self._oracle, [pool])
        if scores is None:
            self.skipped.append("no_ranking")
            return hits  # not the pool, whose order would hand the agent the gold
        label = make_label(pool, scores, oracle_name(self._oracle), self._settings)
        if label:
            self.labels.append(label)
        else:
            self.skipped.append("no_negatives")
        ranked = in_order([self._index.row(document.id) for document in pool.candidates], scores)
        return self._index.hits(*zip(*ranked, strict=True))
