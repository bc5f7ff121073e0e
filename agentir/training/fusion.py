"""Learns the fusion's weights, with the signals of each search computed as if its question had not been trained on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from agentir.encoders.card import FusionWeights
from agentir.evaluation.replay import Ids
from agentir.protocols import Loss, Scorer
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.candidates import OWN_SIGNAL, Candidates, Gatherer, gatherers
from agentir.retrievers.dense import Dense
from agentir.retrievers.fusion import FIXED_WEIGHTS, rank
from agentir.retrievers.signals import SIGNALS
from agentir.training.losses import summed_loss
from agentir.training.optimizer import minimize
from agentir.training.searches import Labels, TrainingSearch, Validation, padded
from agentir.util.progress import progress_bar

_PULL_TO_FIXED = 10.0
_STEPS = 40


class FusionInputs(NamedTuple):
    dense_by_fold: Mapping[int, Dense]  # each with a document side that was learned without that fold, or with none
    bm25: BM25
    scorers: Mapping[str, Scorer]
    loss: Loss
    uses_encoder: bool = True

    def signal_names(self, *, with_leaders: bool) -> list[str]:
        has_documents = any(dense.side for dense in self.dense_by_fold.values())
        available = {"encoder": self.uses_encoder, "documents": has_documents, "leaders": with_leaders}
        names = [name for name, listed in SIGNALS.items() if all(available[need] for need in listed.needs)]
        return names + [OWN_SIGNAL + name for name in self.scorers if with_leaders]


class FusionFit:
    """The weights for one kind of request."""

    def __init__(self, inputs: FusionInputs, validation: Validation) -> None:
        self._inputs = inputs
        self._validation = validation
        searches = validation.searches
        first_names = inputs.signal_names(with_leaders=False)
        second_names = inputs.signal_names(with_leaders=True)
        first_pools = self._gather(lambda gatherer: gatherer.first_pass(first_names))
        first = _fit(list(map(_aimed_at_all_evidence, searches)), first_pools, inputs.loss)
        self._pools = self._gather(lambda gatherer: gatherer.second_pass(first, second_names))
        self.weights = FusionWeights(first, _fit(searches, self._pools, inputs.loss))
        self._weights_by_fold: dict[int, dict[str, float]] = {}

    def held_out_results(self, protected: int) -> list[Ids]:
        """Each search's results, with second-pass weights that were fitted to the other folds."""
        results = []
        for search, pool in zip(self._validation.searches, self._pools, strict=True):
            dense = self._inputs.dense_by_fold[search.fold]
            wanted = pool.without(dense.index.rows_of(search.request.exclude))
            ranking = rank(wanted, self._weights_without(search.fold), dense.side, protected, self._validation.k)
            results.append(self._validation.ids(ranking.rows))
        return results

    def _weights_without(self, fold: int) -> dict[str, float]:
        if fold not in self._weights_by_fold:
            searches = self._validation.searches
            others = [number for number, search in enumerate(searches) if search.fold != fold]
            pools = [self._pools[number] for number in others]
            fitted = (
                _fit([searches[number] for number in others], pools, self._inputs.loss) if others else FIXED_WEIGHTS
            )
            self._weights_by_fold[fold] = fitted
        return self._weights_by_fold[fold]

    def _gather(self, candidates_of: Callable[[Gatherer], Candidates]) -> list[Candidates]:
        searches = self._validation.searches
        pools: dict[int, Candidates] = {}
        with progress_bar("Learning the fusion", len(searches), "searches") as bar:
            for fold, numbers in self._validation.by_fold().items():
                requests = [searches[number].request for number in numbers]
                gathering = gatherers(
                    requests, self._inputs.dense_by_fold[fold], self._inputs.bm25, self._inputs.scorers
                )
                for number, gatherer in zip(numbers, gathering, strict=True):
                    pools[number] = candidates_of(gatherer)
                    bar.update()
        return [pools[number] for number in range(len(searches))]


def _aimed_at_all_evidence(search: TrainingSearch) -> TrainingSearch:
    """The first pass picks the documents to follow, and evidence that was already shown is the best guide."""
    return search._replace(targets=dict.fromkeys(search.episode_positives, 1.0))


def _fit(searches: Sequence[TrainingSearch], pools: Sequence[Candidates], loss: Loss) -> dict[str, float]:
    names = pools[0].names
    signals = padded([pool.signals for pool in pools])
    labels = Labels.over(searches, [pool.rows for pool in pools])

    def terms(weights: Tensor) -> Iterator[Tensor]:
        yield summed_loss(loss, signals @ weights, *labels)

    best = minimize(np.array([FIXED_WEIGHTS.get(name, 0.0) for name in names]), terms, _PULL_TO_FIXED, _STEPS)
    return {name: round(float(weight), 4) for name, weight in zip(names, best, strict=True)}
