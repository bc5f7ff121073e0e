"""Whether the fusion is learned or fixed, and how far it protects new evidence."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from agentir.encoders.card import Fusion
from agentir.records import Choice
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.candidates import visible
from agentir.retrievers.dense import Dense
from agentir.retrievers.fusion import MOST_PROTECTED
from agentir.retrievers.hybrid import Hybrid
from agentir.retrievers.mix import Mix
from agentir.retrievers.recipe import UNTRAINED
from agentir.settings import Context
from agentir.training.fusion import FusionFit, FusionInputs
from agentir.training.searches import Validation
from agentir.training.selection.dense import DenseChoice
from agentir.training.selection.trial import FEWEST_SEARCHES, Recalls, Trial


def choose_fusion(trial: Trial, dense: DenseChoice, mix: Mix, bm25_context: Context) -> tuple[Fusion | None, Recalls]:
    """The learned fusion, if there can be one, and the recalls of whichever fusion is to be used."""
    validation = trial.validation
    bm25 = BM25(trial.index, bm25_context)
    fixed = validation.step_recalls(
        validation.results(lambda fold: Hybrid(trial.index, dense=dense.by_fold[fold], bm25=bm25))
    )
    by_fold = {fold: each.with_mix(mix) for fold, each in dense.by_fold.items()}
    fits = dict(fusion_fits(trial, by_fold)) if trial.options.train.learn_fusion else {}
    if not fits:
        return None, fixed
    main = next(iter(fits.values()))
    protected = _choose_protection(trial, main) if dense.documents else 0
    recalls = {"learned": validation.step_recalls(main.held_out_results(protected)), "fixed": fixed}
    chosen, means = validation.choose(recalls)
    if protected:  # the fixed fusion cannot protect new evidence
        chosen = "learned"
    trial.choices["fusion"] = Choice(chosen, means)
    return as_fusion(fits, chosen == "learned", protected), recalls[chosen]


def fusion_fits(
    trial: Trial, by_fold: Mapping[int, Dense], uses_encoder: bool = True
) -> Iterator[tuple[str, FusionFit]]:
    """A fit for each kind of request that there are enough searches for, the fuller kind first."""
    bm25 = BM25(trial.index, UNTRAINED.reading(trial.options.context).fusion_context)
    unpointed = {fold: dense.without_pointing() for fold, dense in by_fold.items()}
    inputs = FusionInputs(unpointed, bm25, trial.options.scorers, trial.loss, uses_encoder)
    searches = trial.validation.searches
    requests = [visible(search.request, bm25) for search in searches]
    if sum(bool(request.question.strip()) for request in requests) >= FEWEST_SEARCHES:
        yield "with_question", FusionFit(inputs, trial.validation)
    if sum(bool(request.reasoning.strip()) for request in requests) >= FEWEST_SEARCHES:
        unasked = [search.without_question() for search in searches]
        yield "without_question", FusionFit(inputs, Validation(unasked, trial.index, trial.options.k))


def as_fusion(fits: Mapping[str, FusionFit], chosen: bool, protected: int) -> Fusion:
    weights = {kind: fit.weights for kind, fit in fits.items()}
    return Fusion(weights.get("with_question"), weights.get("without_question"), chosen, protected)


def _choose_protection(trial: Trial, fit: FusionFit) -> int:
    """The depth with the best step recall, among those whose new-evidence recall is near enough to BM25's."""
    validation = trial.validation
    results = {str(depth): fit.held_out_results(depth) for depth in range(MOST_PROTECTED + 1)}
    results["BM25"] = validation.results(lambda _: BM25(trial.index, "query"))
    scores = {name: fmean(validation.step_recalls(found)) for name, found in results.items()}
    new_evidence = {name: validation.new_evidence_recall(found, trial.searches) for name, found in results.items()}
    floor = (new_evidence["BM25"] or 0) - trial.options.train.new_evidence_margin
    deepest_first = [str(depth) for depth in range(MOST_PROTECTED, 0, -1)]
    safe = [depth for depth in deepest_first if (new_evidence[depth] or 0) >= floor]
    chosen = max(safe, key=scores.__getitem__, default=deepest_first[0])
    trial.choices["protection"] = Choice(chosen, scores, new_evidence)
    return int(chosen)
