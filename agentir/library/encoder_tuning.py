"""Tunes the encoder under a ranker that was fitted without it, and keeps it only if it wins on held-out requests."""

from collections.abc import Sequence
from functools import cached_property

from agentir.encoders.base import TextEncoder
from agentir.encoders.pretrained import PretrainedEncoder
from agentir.finetune.validation import EncoderRun
from agentir.fitting.cross_validation import CrossValidation, Recalls, TrainingSearch, Validation
from agentir.fitting.document_side import DocumentLearner
from agentir.fitting.options import SplitRows
from agentir.fitting.recipe import Selection, for_tuned_encoder
from agentir.index.index import Index
from agentir.library.tuned import Tuned
from agentir.ranker.ranker import Ranker
from agentir.records import Choice
from agentir.settings import Context
from agentir.util.progress import log


def tune_encoder(
    base: PretrainedEncoder, rows: SplitRows, selection: Selection, cv: CrossValidation
) -> tuple[EncoderRun, Tuned | None]:
    """Where tuning was not asked for outright, it must first pass a probe, and then lead in the whole retriever."""
    from agentir.finetune.trainer import fine_tune

    options = cv.options
    is_asked_for = bool(options.train.tune_encoder)
    judge = _Judge([search for search in cv.searches if search.question in rows.held], selection, cv)
    encoder = base.trainable_copy()
    encoder.request_precision = base.request_precision

    def is_promising() -> bool:
        encoder.weights_changed()
        recalls = judge.against_untuned(selection.winner, cv.index, encoder)
        return cv.highest("probe", recalls) == "tuned"

    fullest_first = _contexts_to_learn(selection, cv.searches)
    probe = None if is_asked_for else is_promising
    run = fine_tune(encoder, cv.index, rows.training(), rows.validation(), fullest_first, options, probe)
    if not run.has_improved:
        log.info("The tuned encoder did not win on the held-out questions, so it is not kept.")
        scores = {"tuned": run.best.step_recall, "untuned": run.scores[0].step_recall}
        cv.choices["encoder"] = Choice("untuned", scores)
        return run, None
    index = cv.index
    if options.train.towers == "both":
        index = index.encoded_with(encoder, options.checkpoints and options.checkpoints / "index")
    ranker = for_tuned_encoder(selection, CrossValidation(index, encoder, cv.searches, options), fullest_first[0])
    if not judge.keeps(ranker, index, encoder, must_lead=not is_asked_for):
        return run, None
    return run, Tuned(index, encoder, ranker, fullest_first[0], cv.index, options.scorers)


def _contexts_to_learn(selection: Selection, searches: Sequence[TrainingSearch]) -> list[Context]:
    """Give the fullest first. Where the query is all that is asked, a fuller context would only repeat it."""
    contexts = list(selection.inputs.dense.recalls)[::-1]
    requests = [search.request for search in searches]
    are_bare = all(not each.reasoning and each.question.strip() in ("", each.query.strip()) for each in requests)
    return ["query"] if are_bare and "query" in contexts else contexts


class _Judge:
    """Scores whole retrievers on the held-out searches, each with a document side that has not seen them."""

    def __init__(self, held_out: Sequence[TrainingSearch], selection: Selection, cv: CrossValidation) -> None:
        self._validation = Validation(held_out, cv.index, cv.options.k)
        self._selection = selection
        self._cv = cv
        questions = {search.question for search in held_out}
        self._others = [search for search in cv.searches if search.question not in questions]

    def against_untuned(self, ranker: Ranker, index: Index, encoder: TextEncoder) -> dict[str, Recalls]:
        if not self._validation.searches:
            return {"untuned": [0.0], "tuned": [0.0]}
        return {"untuned": self._untuned, "tuned": self._recalls(ranker, index, encoder)}

    def keeps(self, ranker: Ranker, index: Index, encoder: TextEncoder, must_lead: bool) -> bool:
        """An encoder that wins by itself, and was asked for, stands unless it costs more than a standard error."""
        recalls = self.against_untuned(ranker, index, encoder)
        if must_lead:
            return self._cv.highest("encoder", recalls) == "tuned"
        if self._validation.searches:
            self._cv.choices["encoder"] = Choice(*self._validation.choose(dict(reversed(recalls.items()))))
        return not self._validation.searches or self._cv.choices["encoder"].chosen == "tuned"

    @cached_property
    def _untuned(self) -> Recalls:
        return self._recalls(self._selection.winner, self._cv.index, self._cv.encoder)

    def _recalls(self, ranker: Ranker, index: Index, encoder: TextEncoder) -> Recalls:
        unseen = Ranker(ranker.recipe)
        if ranker.documents:
            learner = DocumentLearner(unseen.dense(index, encoder), self._others, self._cv.loss)
            unseen = Ranker(ranker.recipe, learner.fit(self._selection.dense.penalty))
        return self._validation.of(unseen.retriever(index, lambda: encoder, scorers=self._cv.options.scorers))
