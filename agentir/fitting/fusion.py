"""Learns the fusion's weights, with the features of each search computed as if its question had not been trained on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from agentir.evaluation.replay import Ids
from agentir.fitting.cross_validation import (
    FEWEST_SEARCHES,
    CrossValidation,
    Labels,
    Recalls,
    TrainingSearch,
    Validation,
    padded,
)
from agentir.fitting.document_side import DenseChoice
from agentir.fitting.losses import minimize, summed_loss
from agentir.protocols import Loss, Scorer
from agentir.ranker.candidates import OWN_FEATURE, CandidateGenerator, Candidates, candidate_generators, visible
from agentir.ranker.features import FEATURES
from agentir.ranker.fusion import FIXED_WEIGHTS, MESSAGE_WEIGHTS, MOST_PROTECTED, Fusion, FusionWeights, HiddenLayer
from agentir.ranker.ranker import UNTRAINED
from agentir.ranker.request_vector import QUESTION_ALONE, Mix, MixedDense
from agentir.records import Choice, SearchRequest
from agentir.retrievers.bm25 import BM25
from agentir.settings import Context
from agentir.util.cluster import batches, spread
from agentir.util.progress import progress_bar

_PULL_TO_FIXED = 10.0
_STEPS = 60
_HIDDEN_UNITS = 8
_INPUT_SPREAD = 0.7


class FusionInputs(NamedTuple):
    dense_by_fold: Mapping[int, MixedDense]  # any document side was learned without that fold
    bm25: BM25
    scorers: Mapping[str, Scorer]
    loss: Loss
    uses_encoder: bool = True
    has_messages: bool = False
    encodes_reasoning: bool = True

    def feature_names(self, *, with_feedback: bool) -> list[str]:
        has_documents = any(dense.side for dense in self.dense_by_fold.values())
        available = {"encoder": self.uses_encoder, "documents": has_documents, "feedback": with_feedback}
        available["messages"] = self.has_messages
        available["encoded reasoning"] = self.encodes_reasoning
        available["passages"] = self.bm25.index.has_structure
        names = [name for name, each in FEATURES.items() if each.is_fitted and all(map(available.get, each.needs))]
        return names + [OWN_FEATURE + name for name in self.scorers if with_feedback]


class FusionFit:
    """The weights for one kind of request."""

    def __init__(self, inputs: FusionInputs, validation: Validation) -> None:
        self._inputs = inputs
        self._validation = validation
        searches = validation.searches
        first_names = inputs.feature_names(with_feedback=False)
        second_names = inputs.feature_names(with_feedback=True)
        first_pools = self._gather(lambda generator: generator.first_pass(first_names))
        first, _ = _fit(list(map(_aimed_at_all_evidence, searches)), first_pools, inputs.loss, units=0)
        self._pools = self._gather(lambda generator: generator.second_pass(first, second_names))
        self.weights = FusionWeights(first, *_fit(searches, self._pools, inputs.loss))
        self._weights_by_fold: dict[int, FusionWeights] = {}

    def held_out_results(self, protected: int) -> list[Ids]:
        """Each search's results, with second-pass weights that were fitted to the other folds."""
        results = []
        for search, pool in zip(self._validation.searches, self._pools, strict=True):
            dense = self._inputs.dense_by_fold[search.fold]
            wanted = pool.without(dense.index.rows_of(search.request.exclude))
            ranking = self._weights_without(search.fold).rank(wanted, dense.side, protected, self._validation.k)
            results.append(self._validation.ids(ranking.rows.tolist(), search))
        return results

    def _weights_without(self, fold: int) -> FusionWeights:
        if fold not in self._weights_by_fold:
            searches = self._validation.searches
            others = [number for number, search in enumerate(searches) if search.fold != fold]
            pools = [self._pools[number] for number in others]
            fitted = (
                _fit([searches[number] for number in others], pools, self._inputs.loss)
                if others
                else (FIXED_WEIGHTS, None)
            )
            self._weights_by_fold[fold] = FusionWeights(self.weights.first, *fitted)
        return self._weights_by_fold[fold]

    def _gather(self, candidates_of: Callable[[CandidateGenerator], Candidates]) -> list[Candidates]:
        inputs = self._inputs
        searches = self._validation.searches
        groups = [batch for numbers in self._validation.by_fold().values() for batch in batches(numbers)]
        jobs = ((searches[group[0]].fold, [searches[number].request for number in group]) for group in groups)
        can_travel = inputs.bm25.index.can_travel and not inputs.scorers
        can_travel &= all(dense.encoder.can_travel for dense in inputs.dense_by_fold.values())
        work = partial(_pools_of, inputs.dense_by_fold, inputs.bm25, inputs.scorers, candidates_of)
        pools: dict[int, Candidates] = {}
        with progress_bar("Learning the fusion", len(searches), "searches") as bar:
            for group, found in zip(groups, spread(work, jobs, can_travel=can_travel), strict=True):
                pools.update(zip(group, found, strict=True))
                bar.update(len(group))
        return [pools[number] for number in range(len(searches))]


def _pools_of(
    dense_by_fold: Mapping[int, MixedDense],
    bm25: BM25,
    scorers: Mapping[str, Scorer],
    candidates_of: Callable[[CandidateGenerator], Candidates],
    job: tuple[int, Sequence[SearchRequest]],
) -> list[Candidates]:
    fold, requests = job
    return list(map(candidates_of, candidate_generators(requests, dense_by_fold[fold], bm25, scorers)))


def _aimed_at_all_evidence(search: TrainingSearch) -> TrainingSearch:
    """The first pass picks the documents to follow, and evidence that was already shown is the best guide."""
    return search._replace(targets=dict.fromkeys(search.episode_positives, 1.0))


def _fit(
    searches: Sequence[TrainingSearch], pools: Sequence[Candidates], loss: Loss, units: int = _HIDDEN_UNITS
) -> tuple[dict[str, float], HiddenLayer | None]:
    """Fit the linear weights and the hidden layer, pulled towards the fixed fusion and random units with no output."""
    names = pools[0].names
    features = torch.from_numpy(np.concatenate([pool.features for pool in pools]).T.copy())  # the faster layout
    places = padded(np.split(np.arange(features.shape[1]), np.cumsum([len(pool.rows) for pool in pools])[:-1]))
    labels = Labels.over(searches, [pool.rows for pool in pools])
    sizes = [len(names), len(names) * units, units, units]

    def terms(parameters: Tensor) -> Iterator[Tensor]:
        linear, inputs, biases, outputs = parameters.split(sizes)
        hidden = torch.addmm(biases[:, None], inputs.view(len(names), units).T, features).tanh_()
        scores = (linear[None] @ features + outputs[None] @ hidden)[0]
        yield summed_loss(loss, scores.index_select(0, places.ravel()).view(places.shape), *labels)

    fixed = [(FIXED_WEIGHTS | MESSAGE_WEIGHTS).get(name, 0.0) for name in names]
    start = np.concatenate([fixed, np.random.default_rng(0).normal(0, _INPUT_SPREAD, sizes[1]), np.zeros(2 * units)])
    best = minimize(start, terms, _PULL_TO_FIXED, _STEPS).astype(float).round(4)
    linear, inputs, biases, outputs = np.split(best, np.cumsum(sizes)[:-1])
    by_feature = dict(zip(names, inputs.reshape(len(names), units).tolist(), strict=True))
    layer = HiddenLayer(by_feature, biases.tolist(), outputs.tolist()) if units else None
    return dict(zip(names, linear.tolist(), strict=True)), layer


def choose_fusion(
    cv: CrossValidation, dense: DenseChoice, mix: Mix, bm25_context: Context
) -> tuple[Fusion | None, Mix, Recalls]:
    """The learned fusion, if there can be one, its mix, and the recalls of whichever fusion is to be used."""
    validation = cv.validation
    recipe = replace(UNTRAINED.reading(cv.options.context), bm25_context=bm25_context)
    fixed = validation.step_recalls(validation.results(lambda fold: recipe.hybrid(dense.by_fold[fold])))

    def fits_with(mix: Mix) -> Iterator[tuple[str, FusionFit]]:
        return fusion_fits(cv, {fold: each.with_mix(mix) for fold, each in dense.by_fold.items()})

    fits = dict(fits_with(mix)) if cv.options.train.learn_fusion else {}
    if not fits:
        return None, mix, fixed
    # The reasoning is most of what a search encodes, and BM25 reads it anyway.
    if len(fits) == 2 and cv.can_show_no_loss and QUESTION_ALONE in mix.with_question:
        kind, lighter = next(fits_with(mix.without_reasoning()))
        options = {"skipped": lighter, "encoded": fits[kind]}
        scores = {name: validation.step_recalls(fit.held_out_results(0)) for name, fit in options.items()}
        if cv.first_if_free("reasoning", scores) == "skipped":
            mix = mix.without_reasoning()
            fits[kind] = lighter
    main = next(iter(fits.values()))
    protected = _choose_protection(cv, main) if dense.documents else 0
    recalls = {"learned": validation.step_recalls(main.held_out_results(protected)), "fixed": fixed}
    chosen, means = validation.choose(recalls)
    if protected:  # the fixed fusion cannot protect new evidence
        chosen = "learned"
    cv.choices["fusion"] = Choice(chosen, means)
    return as_fusion(fits, chosen == "learned", protected), mix, recalls[chosen]


def fusion_fits(
    cv: CrossValidation, by_fold: Mapping[int, MixedDense], uses_encoder: bool = True
) -> Iterator[tuple[str, FusionFit]]:
    """A fit for each kind of request that there are enough searches for, the fuller kind first."""
    bm25 = BM25(cv.index, UNTRAINED.reading(cv.options.context).fusion_context)
    unpointed = {fold: dense.without_link_expansion() for fold, dense in by_fold.items()}
    inputs = FusionInputs(unpointed, bm25, cv.options.scorers, cv.loss, uses_encoder)
    searches = cv.validation.searches
    requests = [visible(search.request, bm25) for search in searches]
    if sum(bool(request.question.strip()) for request in requests) >= FEWEST_SEARCHES:
        in_chats = sum(bool(request.messages) for request in requests) if cv.options.context == "auto" else 0
        encodes_reasoning = not any(dense.mix.skips_reasoning for dense in by_fold.values())
        asked = inputs._replace(has_messages=in_chats >= FEWEST_SEARCHES, encodes_reasoning=encodes_reasoning)
        yield "with_question", FusionFit(asked, cv.validation)
    if sum(bool(request.reasoning.strip()) for request in requests) >= FEWEST_SEARCHES:
        unasked = [search.without_question() for search in searches]
        yield "without_question", FusionFit(inputs, Validation(unasked, cv.index, cv.options.k))


def as_fusion(fits: Mapping[str, FusionFit], chosen: bool, protected: int) -> Fusion:
    weights = {kind: fit.weights for kind, fit in fits.items()}
    return Fusion(weights.get("with_question"), weights.get("without_question"), chosen, protected)


def _choose_protection(cv: CrossValidation, fit: FusionFit) -> int:
    """The depth with the best step recall, among those whose new-evidence recall is near enough to BM25's."""
    validation = cv.validation
    results = {str(depth): fit.held_out_results(depth) for depth in range(MOST_PROTECTED + 1)}
    results["BM25"] = validation.results(lambda _: BM25(cv.index, "query"))
    scores = {name: fmean(validation.step_recalls(found)) for name, found in results.items()}
    new_evidence = {name: validation.new_evidence_recall(found, cv.searches) for name, found in results.items()}
    floor = (new_evidence["BM25"] or 0) - cv.options.train.new_evidence_margin
    deepest_first = [str(depth) for depth in range(MOST_PROTECTED, 0, -1)]
    safe = [depth for depth in deepest_first if (new_evidence[depth] or 0) >= floor]
    chosen = max(safe, key=scores.__getitem__, default=deepest_first[0])
    cv.choices["protection"] = Choice(chosen, scores, new_evidence)
    return int(chosen)
