"""The learned fusion: a weighted sum of signals, with places kept for what the request plainly asks for."""

from collections.abc import Mapping, Sequence

import numpy as np

from agentir.encoders.card import Fusion, FusionWeights
from agentir.errors import AgentIRError
from agentir.index.ranking import Ranking
from agentir.protocols import Scorer
from agentir.records import Hit, SearchRequest
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.candidates import OWN_SIGNAL, Candidates, gatherers, visible
from agentir.retrievers.checks import check_requests
from agentir.retrievers.document_side import DocumentSide
from agentir.retrievers.hybrid import Hybrid
from agentir.retrievers.mix import Mix
from agentir.settings import BM25_WEIGHT

FIXED_WEIGHTS = {"dense": 1.0, "bm25": BM25_WEIGHT}
MOST_PROTECTED = 4

_QUERY_ALONE = {"bm25_query": 1.0, "named_query": 0.5}
_UNTRAINED_HYBRID = {"cosine_query": 1.0, "cosine_step": 1.0, "bm25_query": 1.0, "bm25_step": 1.0}
_FIRST_KEPT_PLACE = 3
_LAST_KEPT_PLACE = 5
_BARE_WEIGHTS = FusionWeights(FIXED_WEIGHTS, FIXED_WEIGHTS | dict.fromkeys(_UNTRAINED_HYBRID, 0.0))


class Fused:
    """A bare query gets the fixed weights, since the others were learned for requests that say more."""

    def __init__(self, fixed: Hybrid, mix: Mix, bm25: BM25, fusion: Fusion, scorers: Mapping[str, Scorer]) -> None:
        _check_scorers(fusion, scorers)
        self.index = fixed.index
        self._fixed = fixed
        self.dense = fixed.dense.with_mix(mix).without_pointing()  # the second pass follows names itself
        self._bm25 = bm25
        self._fusion = fusion
        self._scorers = scorers

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        all_weights = [self._weights_for(request) for request in requests]
        fused = [request for request, weights in zip(requests, all_weights, strict=True) if weights]
        others = [request for request, weights in zip(requests, all_weights, strict=True) if not weights]
        gathering = gatherers(fused, self.dense, self._bm25, self._scorers, k)
        fixed_results = iter(self._fixed.search(others, k=k))
        results = []
        for request, weights in zip(requests, all_weights, strict=True):
            if weights is None:
                results.append(next(fixed_results))
                continue
            candidates = next(gathering).second_pass(weights.first, weights.second)
            wanted = candidates.without(self.index.rows_of(request.exclude))
            results.append(self.index.hits(*rank(wanted, weights.second, self.dense.side, self._fusion.protected, k)))
        return results

    def _weights_for(self, request: SearchRequest) -> FusionWeights | None:
        learned = self._fusion.weights_for(visible(request, self._bm25))
        return learned or (_BARE_WEIGHTS if self.dense.side else None)


def rank(
    candidates: Candidates, weights: Mapping[str, float], side: DocumentSide | None, protected: int, k: int
) -> Ranking:
    """Two kinds of document are kept in the top five, whatever the weights say.

    The query's own best match lets an agent change course. The untrained hybrid's best that were never evidence keep
    old answers from crowding out new ones.
    """
    scores = candidates.scores(weights)
    by_query = candidates.scores(_QUERY_ALONE)
    kept = [int(by_query.argmax())] if by_query.max(initial=0) > 0 else []
    if side:
        plain_best = np.argsort(-candidates.scores(_UNTRAINED_HYBRID), kind="stable")[:protected]
        kept += plain_best[~side.is_learned(candidates.rows[plain_best])].tolist()
    kept = list(dict.fromkeys(kept))[:MOST_PROTECTED]
    first_place = min(_FIRST_KEPT_PLACE, _LAST_KEPT_PLACE - len(kept) + 1)
    for place, position in enumerate(sorted(kept, key=lambda position: -scores[position]), first_place):
        if len(scores) > place:
            just_above_that_place = np.sort(scores)[-place:][:2].mean()
            scores[position] = max(scores[position], just_above_that_place)
    return Ranking.of(candidates.rows, scores, k)


def _check_scorers(fusion: Fusion, scorers: Mapping[str, Scorer]) -> None:
    for weights in filter(None, (fusion.with_question, fusion.without_question)):
        for name in weights.second:
            own_name = name.removeprefix(OWN_SIGNAL)
            if own_name != name and own_name not in scorers:
                raise AgentIRError(
                    f"This fusion was fitted with your own signal '{own_name}'. Hand it in from Python, as in "
                    f"agentir.load(folder, signals={{'{own_name}': ...}}), or set search.fusion=fixed."
                )
