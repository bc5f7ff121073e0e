"""Decides how much each kind of label counts, by validating on the most trusted of the real requests."""

from collections.abc import Mapping, Sequence

from agentir.fitting.cross_validation import (
    KINDS,
    PRACTICE_CASES,
    CrossValidation,
    Recalls,
    TrainingSearch,
    Validation,
    can_validate,
)
from agentir.fitting.document_side import OFFSET_PENALTIES, DocumentLearner
from agentir.ranker.document_side import DocumentSide
from agentir.ranker.ranker import WITHOUT_LOGS
from agentir.records import Choice

_WEIGHTS = ("1", "0.3", "0")


def choose_label_weights(cv: CrossValidation) -> CrossValidation:
    """Give `cv` with its searches weighted. The test is the document side, which wrong labels mislead most."""
    trusted = _most_trusted(cv.validation.searches)
    others = {search.kind for search in cv.searches} - {search.kind for search in trusted}
    if not (trusted and others and cv.options.train.learn_documents):
        return cv
    validation = Validation(trusted, cv.index, cv.options.k)
    mix = WITHOUT_LOGS.reading(cv.options.context).mix

    def recalls(choices: Mapping[str, Choice]) -> Recalls:
        learner = DocumentLearner(cv.dense(mix).without_link_expansion(), weighted(cv.searches, choices), cv.loss)
        penalty = min(OFFSET_PENALTIES.values())
        results = validation.results(
            lambda fold: cv.dense(mix, DocumentSide(cv.index, learner.fit(penalty, fold))).without_link_expansion()
        )
        return validation.step_recalls(results)

    choices: dict[str, Choice] = {}
    best = recalls(choices)
    for kind in filter(others.__contains__, KINDS):
        options = {_WEIGHTS[0]: best} | {each: recalls(choices | {kind: Choice(each, {})}) for each in _WEIGHTS[1:]}
        choices[kind] = Choice(*validation.choose(options))
        best = options[choices[kind].chosen]
    chosen = CrossValidation(cv.index, cv.encoder, weighted(cv.searches, choices), cv.options)
    chosen.choices |= cv.choices | choices
    return chosen


def weighted(searches: Sequence[TrainingSearch], choices: Mapping[str, Choice]) -> list[TrainingSearch]:
    """Apply the weights among a fit's `choices`, and leave out the searches that then weigh nothing."""
    weights = {kind: float(choices[kind].chosen) if kind in choices else 1.0 for kind in KINDS}
    return [each._replace(weight=each.weight * weights[each.kind]) for each in searches if weights[each.kind]]


def _most_trusted(searches: Sequence[TrainingSearch]) -> list[TrainingSearch]:
    """Take whole kinds of real labels, the best first, until there are enough searches, or else give none."""
    taken: list[TrainingSearch] = []
    for kind in KINDS[: KINDS.index(PRACTICE_CASES)]:
        taken += [search for search in searches if search.kind == kind]
        if can_validate(taken):
            return taken
    return []
