"""From labelled searches to a retriever: choose a recipe, and tune the encoder if that helps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from agentir.context import InputCounts
from agentir.encoders.base import TextEncoder
from agentir.encoders.loading import is_frozen
from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.protocols import Retriever
from agentir.records import Choice, Example
from agentir.retrievers.dense import Dense
from agentir.retrievers.document_side import attach
from agentir.retrievers.recipe import Learned
from agentir.retrievers.tuned import Tuned, assemble
from agentir.settings import Mode, SearchSettings, TrainSettings
from agentir.training import processes
from agentir.training.data_size import ENOUGH_QUESTIONS, was_asked_to_tune
from agentir.training.last_stage import fit_last_stages
from agentir.training.options import FitOptions
from agentir.training.risen import risen_documents
from agentir.training.rows import SplitRows
from agentir.training.searches import TrainingSearch, Validation, training_searches
from agentir.training.selection.adapter import choose_adapter
from agentir.training.selection.recipe import Selection, for_tuned_encoder, select, variants, winner_without
from agentir.training.selection.trial import Trial
from agentir.training.summary import FitSummary
from agentir.training.validation import EncoderRun, Validator
from agentir.util.progress import log


class Fitted(NamedTuple):
    retriever: Tuned
    summary: FitSummary
    variants: dict[str, Learned]


def fit_retriever(rows: SplitRows, index: Index, encoder: TextEncoder, options: FitOptions) -> Fitted:
    """Neither `index` nor `encoder` is changed."""
    tunes = _tunes_encoder(rows, encoder, options.train)
    if options.last_stages and processes.count() > 1:
        raise AgentIRError("late.model and reranker.model train in one process. Run the command without a launcher.")
    searches = training_searches(rows.latest(), index, rows.question_of, options.seed)
    if not searches:
        raise AgentIRError(
            "Every labelled search had already been shown all its evidence, so there is nothing to learn."
        )
    log.info("Choosing a recipe by cross-validation on %d questions.", len(rows.questions))
    trial = Trial(index, encoder, searches, options)
    selection = select(trial)
    retriever = Tuned(index, encoder, selection.winner, selection.inputs.dense.best, scorers=options.scorers)
    held_rows = rows.validation()

    if tunes:
        run, tuned = _tune_encoder(rows, held_rows, selection, trial)
        if _keeps_tuning(retriever, tuned, training_searches(held_rows, index, rows.question_of, options.seed), trial):
            retriever = tuned
    else:
        untuned = Validator(encoder, index, held_rows, retriever.context, options.k, both_towers=False)(0)
        run = EncoderRun(sum(1 for _ in rows.training()), 0.0, [untuned], 0, InputCounts())
    adapts = is_frozen(encoder) and options.train.tune_encoder is not False
    adapted = choose_adapter(selection, trial) if adapts else None
    if adapted:
        retriever = replace(retriever, encoder=adapted[0], learned=adapted[1])

    stages = fit_last_stages(trial, partial(winner_without, selection, trial)) if options.last_stages else {}
    retriever = replace(retriever, choices=trial.choices, last_stages=stages)
    summary = _summary(retriever, run, trial, len(held_rows), len(rows.held))
    return Fitted(retriever, summary, variants(selection, trial) if options.with_variants else {})


def _summary(retriever: Tuned, run: EncoderRun, trial: Trial, held_rows: int, held_questions: int) -> FitSummary:
    recipe, documents = retriever.learned
    dense = Dense(retriever.index, recipe.mix, encoder=retriever.encoder, side=attach(retriever.index, documents))
    fusion = trial.choices.get("fusion", Choice("fixed", {}))
    return FitSummary(
        towers=trial.options.train.towers,
        rows=run.rows,
        processes=processes.count(),
        validation_rows=held_rows,
        validation_questions=held_questions,
        negatives_per_query=run.negatives_per_query,
        validation=run.scores,
        best_epoch=0 if retriever.encoder is trial.encoder else run.best_epoch,
        context=retriever.context,
        context_scores=trial.choices["context"].scores,
        inputs=run.inputs,
        fusion=fusion.chosen if recipe.fusion else "fixed",
        fusion_scores=fusion.scores,
        choices=trial.choices,
        mix=recipe.mix.with_question,
        risen=risen_documents(dense, trial.searches) if documents else [],
    )


def _tunes_encoder(rows: SplitRows, encoder: TextEncoder, settings: TrainSettings) -> bool:
    if not is_frozen(encoder):
        has_enough = len(rows.questions) >= ENOUGH_QUESTIONS
        return was_asked_to_tune(settings) or (settings.tune_encoder is None and has_enough)
    if was_asked_to_tune(settings):
        raise AgentIRError(
            "The weights of a hosted or your own encoder cannot be tuned. Leave the trainer's settings out."
        )
    return False


def _tune_encoder(
    rows: SplitRows, held_rows: list[Example], selection: Selection, trial: Trial
) -> tuple[EncoderRun, Tuned]:
    from agentir.encoders.local import LocalEncoder
    from agentir.training.trainer import fine_tune

    assert isinstance(trial.encoder, LocalEncoder)
    options = trial.options
    encoder = trial.encoder.trainable_copy()
    fullest_first = list(selection.inputs.dense.recalls)[::-1]
    run = fine_tune(encoder, trial.index, rows.training(), held_rows, fullest_first, options)
    index = trial.index
    reencodes = options.train.towers == "both"
    if reencodes:
        index = index.encoded_with(encoder, options.checkpoints and options.checkpoints / "index")
    learned = for_tuned_encoder(selection, Trial(index, encoder, trial.searches, options), fullest_first[0])
    return run, Tuned(index, encoder, learned, fullest_first[0], reencodes, options.scorers)


def _keeps_tuning(base: Tuned, tuned: Tuned, held_out: Sequence[TrainingSearch], trial: Trial) -> bool:
    """Tuning that was asked for stands unless it loses by more than a standard error. Other tuning must score higher.

    That is in dense search. In the mode that ships, no tuning may lose by more than a standard error.
    """
    was_asked = was_asked_to_tune(trial.options.train)
    if not held_out:
        return was_asked
    validation = Validation(held_out, base.index, trial.options.k)

    rivals = {"tuned": tuned, "untuned": base}
    chosen, means = validation.choose({name: validation.of(_unseen(each, "dense")) for name, each in rivals.items()})
    if not was_asked and means["tuned"] <= means["untuned"]:
        chosen = "untuned"
    if chosen == "tuned" and base.learned.recipe.mode == "hybrid":
        fused = {name: validation.of(_unseen(each, "hybrid")) for name, each in rivals.items()}
        fused_choice, fused_means = validation.choose(fused)
        if fused_choice == "untuned":
            chosen, means = fused_choice, fused_means
    trial.choices["encoder"] = Choice(chosen, means)
    return chosen == "tuned"


def _unseen(retriever: Tuned, mode: Mode) -> Retriever:
    """Without its document side, which has seen the held-out questions."""
    learned = Learned(retriever.learned.recipe)
    return assemble(retriever.index, lambda: retriever.encoder, learned, SearchSettings(mode=mode), retriever.scorers)
