"""How a request becomes a vector, and whether documents get offsets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agentir.retrievers.dense import Dense
from agentir.retrievers.document_side import DocumentSide, LearnedDocuments
from agentir.retrievers.mix import Mix
from agentir.settings import Context
from agentir.training.documents import DocumentLearner
from agentir.training.mix import fit_mix
from agentir.training.selection.inputs import Side
from agentir.training.selection.trial import Recalls, Trial
from agentir.util.progress import log

_POINTING = (0.0, 0.3, 0.6)
_OFFSET_PENALTIES = (4.0, 32.0)


class DenseChoice(NamedTuple):
    mix: Mix
    by_fold: Mapping[int, Dense]  # each with a document side that was learned without that fold, or with none
    documents: LearnedDocuments | None = None
    penalty: float = 0.0


def choose_dense(trial: Trial, inputs: Side) -> DenseChoice:
    """Offsets are tried on the mix even where one context beats it, since they can use parts that match no text."""
    mixes = {"one context": Mix.of(inputs.best)}
    recalls = {"one context": inputs.recalls[inputs.best]}
    if can_mix(trial):
        mix, mix_recalls = choose_mix(trial, inputs.best_first())
        mixes = {"parts mixed": mix, **mixes}
        recalls = {"parts mixed": mix_recalls, **recalls}
    chosen = trial.first_unless_beaten("request_vector", recalls)
    plain = DenseChoice(mixes[chosen], dict.fromkeys(trial.folds, trial.dense(mixes[chosen])))
    if not (trial.options.train.learn_documents and trial.can_fit):
        return plain
    return _with_offsets(trial, next(iter(mixes.values())), recalls[chosen]) or plain


def can_mix(trial: Trial) -> bool:
    return trial.options.context == "auto" and trial.can_fit


def choose_mix(trial: Trial, contexts: Sequence[Context]) -> tuple[Mix, Recalls]:
    """The first of `contexts` that reads the question joins the parts."""
    joint = next((context for context in contexts if "question" in context), None)
    mix = fit_mix(trial.index, trial.encoder, trial.validation.searches, joint, trial.loss)
    mixes = {str(weight): replace(mix, pointing=weight) for weight in _POINTING}
    recalls = {name: trial.validation.of(trial.dense(each)) for name, each in mixes.items()}
    chosen = trial.first_unless_beaten("pointing", recalls)
    return mixes[chosen], recalls[chosen]


def _with_offsets(trial: Trial, mix: Mix, recalls_without: Recalls) -> DenseChoice | None:
    log.info("Learning the document side.")
    learner = DocumentLearner(trial.dense(mix), trial.searches, trial.loss)
    options = {}
    recalls = {"none": recalls_without}
    for penalty in _OFFSET_PENALTIES:
        name = f"offsets, penalty {penalty:g}"
        by_fold = {
            fold: trial.dense(mix, DocumentSide(trial.index, learner.fit(penalty, fold))) for fold in trial.folds
        }
        options[name] = DenseChoice(mix, by_fold, penalty=penalty)
        recalls[name] = trial.validation.step_recalls(trial.validation.results(by_fold.__getitem__))
    chosen = options.get(trial.first_unless_beaten("document_side", recalls))
    return chosen._replace(documents=learner.fit(chosen.penalty)) if chosen else None
