"""Makes the decisions in order, and lets the untrained retrievers compete with the result."""

from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from agentir.context import describe_context
from agentir.protocols import Retriever
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.hybrid import Hybrid
from agentir.retrievers.mix import Mix
from agentir.retrievers.recipe import UNTRAINED, Learned, Recipe
from agentir.retrievers.tuned import assemble
from agentir.settings import Context, SearchSettings
from agentir.training.documents import DocumentLearner
from agentir.training.mix import without_joint_part
from agentir.training.selection.dense import DenseChoice, can_mix, choose_dense, choose_mix
from agentir.training.selection.fusion import as_fusion, choose_fusion, fusion_fits
from agentir.training.selection.inputs import Inputs, choose_inputs
from agentir.training.selection.trial import Recalls, Trial

_NO_VECTOR = Mix({}, {}, {})


class Selection(NamedTuple):
    inputs: Inputs
    dense: DenseChoice
    trained: Learned  # all that was learned, whether or not it won
    winner: Learned


def select(trial: Trial) -> Selection:
    inputs = choose_inputs(trial)
    dense = choose_dense(trial, inputs.dense)
    # The joint part would double the tokens that a search encodes, and adds nothing to the fusion.
    fusion_mix = without_joint_part(dense.mix, trial.index, trial.encoder, trial.validation.searches, trial.loss)
    fusion, recalls = choose_fusion(trial, dense, fusion_mix, inputs.bm25.best)
    untrained = UNTRAINED.reading(trial.options.context)
    recipe = replace(untrained, mix=dense.mix, bm25_context=inputs.bm25.best, fusion=fusion, fusion_mix=fusion_mix)
    trained = Learned(recipe, dense.documents)
    return Selection(inputs, dense, trained, _winner(trial, inputs, trained, recalls))


def winner_without(selection: Selection, trial: Trial, fold: int) -> Retriever:
    """The winner, with a document side that has not seen this fold."""
    recipe, documents = selection.winner
    side = selection.dense.by_fold[fold].side if documents else None
    learned = Learned(recipe, side.learned if side else None)
    return assemble(
        trial.index, lambda: trial.encoder, learned, SearchSettings(mode=recipe.mode), trial.options.scorers
    )


def for_tuned_encoder(selection: Selection, trial: Trial, tuned_on: Context) -> Learned:
    """The winner, moved to the vectors of the tuned encoder that `trial` has.

    The fusion keeps its weights and its mix, since the tuned encoder would seem too good on searches that it has seen.
    """
    mix = choose_mix(trial, [tuned_on])[0] if can_mix(trial) else Mix.of(tuned_on)
    recipe = replace(selection.winner.recipe, mix=mix)
    if not selection.winner.documents:
        return Learned(recipe)
    return Learned(recipe, DocumentLearner(trial.dense(mix), trial.searches, trial.loss).fit(selection.dense.penalty))


def variants(selection: Selection, trial: Trial) -> dict[str, Learned]:
    """The trained retriever with parts taken out and its fusion fitted again, all with the untuned encoder."""
    recipe, documents = selection.trained
    made = {"untrained_encoder": selection.trained}
    if recipe.fusion is None:
        return made
    protected = recipe.fusion.protected

    def fitted_again(changed: Recipe, with_documents: bool) -> Learned:
        mix = changed.mix_for_fusion
        sides = {fold: dense.side if with_documents else None for fold, dense in selection.dense.by_fold.items()}
        by_fold = {fold: trial.dense(mix, side) for fold, side in sides.items()}
        main_fit = dict(islice(fusion_fits(trial, by_fold, uses_encoder=mix is not _NO_VECTOR), 1))
        fusion = as_fusion(main_fit, chosen=True, protected=protected)
        return Learned(replace(changed, fusion=fusion), documents if with_documents else None)

    made["no_encoder"] = fitted_again(replace(recipe, mix=_NO_VECTOR, fusion_mix=None), with_documents=True)
    if documents:
        made["no_documents"] = fitted_again(recipe, with_documents=False)
        made["unprotected"] = Learned(replace(recipe, fusion=replace(recipe.fusion, protected=0)), documents)
    return made


def _winner(trial: Trial, inputs: Inputs, trained: Learned, trained_recalls: Recalls) -> Learned:
    """Where BM25 wins, the trained parts are kept for the other modes."""
    dense, bm25 = inputs
    best_inputs = Recipe(Mix.of(dense.best), bm25.best)
    bare = UNTRAINED.reading(trial.options.context)

    def hybrid_recalls(recipe: Recipe) -> Recalls:
        hybrid = Hybrid(trial.index, dense=trial.dense(recipe.mix), bm25=BM25(trial.index, recipe.bm25_context))
        return trial.validation.of(hybrid)

    bm25_alone = Learned(replace(trained.recipe, mode="bm25"), trained.documents)
    dense_alone = Learned(replace(best_inputs, mode="dense"))
    options = {
        "trained": (trained, trained_recalls),
        f"BM25 ({describe_context(bm25.best)})": (bm25_alone, bm25.recalls[bm25.best]),
        f"untrained dense ({describe_context(dense.best)})": (dense_alone, dense.recalls[dense.best]),
        "untrained hybrid": (Learned(best_inputs), hybrid_recalls(best_inputs)),
        "untrained hybrid, as a bare index searches": (Learned(bare), hybrid_recalls(bare)),
    }
    chosen = trial.first_unless_beaten("retriever", {name: recalls for name, (_, recalls) in options.items()})
    return options[chosen][0]
