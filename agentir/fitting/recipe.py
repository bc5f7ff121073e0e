"""Makes the decisions in order, and lets the untrained retrievers compete with the result."""

from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from agentir.context import describe_context
from agentir.fitting.cross_validation import CrossValidation, Recalls
from agentir.fitting.document_side import DenseChoice, DocumentLearner, choose_dense
from agentir.fitting.fusion import as_fusion, choose_fusion, fusion_fits
from agentir.fitting.request_vector import Inputs, can_mix, choose_inputs, choose_mix, without_joint_part
from agentir.protocols import Retriever
from agentir.ranker.document_side import LearnedDocuments
from agentir.ranker.ranker import UNTRAINED, WITHOUT_LOGS, Ranker, Recipe
from agentir.ranker.request_vector import Mix
from agentir.settings import Context

_NO_LOGS = "untrained hybrid, as a run with no logs searches"
_NO_VECTOR = Mix({}, {}, {})


class Selection(NamedTuple):
    inputs: Inputs
    dense: DenseChoice
    trained: Ranker  # all that was learned, whether or not it won
    winner: Ranker

    @property
    def has_learned_ranker(self) -> bool:
        """Whether the winner keeps what was learned, in whichever mode it searches."""
        return replace(self.winner.recipe, mode=self.trained.recipe.mode) == self.trained.recipe

    def with_documents(self, documents: LearnedDocuments) -> "Selection":
        winner = self.winner._replace(documents=documents) if self.winner.documents else self.winner
        return self._replace(trained=self.trained._replace(documents=documents), winner=winner)


def select(cv: CrossValidation) -> Selection:
    inputs = choose_inputs(cv)
    dense = choose_dense(cv, inputs.dense)
    # The joint part would double the tokens that a search encodes, and adds nothing to the fusion.
    fusion_mix = without_joint_part(dense.mix, cv.index, cv.encoder, cv.validation.searches, cv.loss)
    fusion, fusion_mix, recalls = choose_fusion(cv, dense, fusion_mix, inputs.bm25.best)
    untrained = UNTRAINED.reading(cv.options.context)
    recipe = replace(untrained, mix=dense.mix, bm25_context=inputs.bm25.best, fusion=fusion, fusion_mix=fusion_mix)
    trained = Ranker(recipe, dense.documents)
    return Selection(inputs, dense, trained, _winner(cv, inputs, trained, recalls))


def without_learning(selection: Selection, cv: CrossValidation) -> Selection:
    """Overrule validation, whose labels cannot be trusted, with what a run on a corpus alone serves."""
    cv.choices["retriever"] = replace(cv.choices["retriever"], chosen=_NO_LOGS)
    return selection._replace(winner=Ranker(WITHOUT_LOGS.reading(cv.options.context)))


def winner_without(selection: Selection, cv: CrossValidation, fold: int) -> Retriever:
    """The winner, with a document side that has not seen this fold."""
    recipe, documents = selection.winner
    side = selection.dense.by_fold[fold].side if documents else None
    learned = Ranker(recipe, side.learned if side else None)
    return learned.retriever(cv.index, lambda: cv.encoder, scorers=cv.options.scorers)


def for_tuned_encoder(selection: Selection, cv: CrossValidation, tuned_on: Context) -> Ranker:
    """The winner, moved to the vectors of the tuned encoder that `cv` has.

    The fusion keeps its weights and its mix, since the tuned encoder would seem too good on searches that it has seen.
    """
    mix = choose_mix(cv, [tuned_on])[0] if can_mix(cv) else Mix.of(tuned_on)
    recipe = replace(selection.winner.recipe, mix=mix)
    if not selection.winner.documents:
        return Ranker(recipe)
    return Ranker(recipe, DocumentLearner(cv.dense(mix), cv.searches, cv.loss).fit(selection.dense.penalty))


def ablations(selection: Selection, cv: CrossValidation) -> dict[str, Ranker]:
    """Give the trained ranker with parts taken out and its fusion fitted again, all with the untuned encoder."""
    recipe, documents = selection.trained
    made = {"untrained_encoder": selection.trained}
    if recipe.fusion is None:
        return made
    protected = recipe.fusion.protected

    def fitted_again(changed: Recipe, with_documents: bool) -> Ranker:
        mix = changed.mix_for_fusion
        sides = {fold: dense.side if with_documents else None for fold, dense in selection.dense.by_fold.items()}
        by_fold = {fold: cv.dense(mix, side) for fold, side in sides.items()}
        main_fit = dict(islice(fusion_fits(cv, by_fold, uses_encoder=mix is not _NO_VECTOR), 1))
        fusion = as_fusion(main_fit, chosen=True, protected=protected)
        return Ranker(replace(changed, fusion=fusion), documents if with_documents else None)

    made["no_encoder"] = fitted_again(replace(recipe, mix=_NO_VECTOR, fusion_mix=None), with_documents=True)
    if documents:
        made["no_documents"] = fitted_again(recipe, with_documents=False)
        made["unprotected"] = Ranker(replace(recipe, fusion=replace(recipe.fusion, protected=0)), documents)
    return made


def _winner(cv: CrossValidation, inputs: Inputs, trained: Ranker, trained_recalls: Recalls) -> Ranker:
    """Where BM25 wins, the trained parts are kept for the other modes."""
    dense, bm25 = inputs
    bare = UNTRAINED.reading(cv.options.context)
    best_inputs = Recipe(Mix.of(dense.best), bm25.best, reads_messages=bare.reads_messages)
    without_logs = WITHOUT_LOGS.reading(cv.options.context)

    def hybrid_recalls(recipe: Recipe) -> Recalls:
        return cv.validation.of(recipe.hybrid(cv.dense(recipe.mix)))

    bm25_alone = Ranker(replace(trained.recipe, mode="bm25"), trained.documents)
    dense_alone = Ranker(replace(best_inputs, mode="dense"))
    options = {
        "trained": (trained, trained_recalls),
        f"BM25 ({describe_context(bm25.best)})": (bm25_alone, bm25.recalls[bm25.best]),
        f"untrained dense ({describe_context(dense.best)})": (dense_alone, dense.recalls[dense.best]),
        "untrained hybrid": (Ranker(best_inputs), hybrid_recalls(best_inputs)),
        "untrained hybrid, as a bare index searches": (Ranker(bare), hybrid_recalls(bare)),
        _NO_LOGS: (Ranker(without_logs), hybrid_recalls(without_logs)),
    }
    chosen = cv.first_unless_beaten("retriever", {name: recalls for name, (_, recalls) in options.items()})
    return options[chosen][0]
