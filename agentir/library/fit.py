"""From labelled searches to a retriever: choose a recipe, and tune the encoder if that is asked for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import msgspec

from agentir.context import InputCounts
from agentir.encoders.loading import is_frozen
from agentir.encoders.pretrained import PretrainedEncoder
from agentir.encoders.query_adapter import without_adapter
from agentir.errors import AgentIRError
from agentir.finetune import processes
from agentir.finetune.validation import EncoderRun, Validator
from agentir.fitting.cross_validation import CrossValidation, TrainingSearch, sample_questions, training_searches
from agentir.fitting.document_side import OFFSET_PENALTIES, DocumentLearner, boosted_documents
from agentir.fitting.label_weights import choose_label_weights, weighted
from agentir.fitting.losses import EachAgainstNegatives
from agentir.fitting.options import FitOptions, SplitRows
from agentir.fitting.precision import choose_precision
from agentir.fitting.query_adapter import choose_adapter
from agentir.fitting.recipe import ablations, select, winner_without, without_learning
from agentir.fitting.summary import FitSummary
from agentir.index.index import Index
from agentir.last_stages.fit import fit_last_stages
from agentir.library.encoder_tuning import tune_encoder
from agentir.library.held_out import question_hash, training_questions
from agentir.library.retraining import ChosenRecipe
from agentir.library.tuned import Tuned
from agentir.ranker.document_side import LearnedDocuments
from agentir.ranker.ranker import Ranker
from agentir.ranker.request_vector import MixedDense
from agentir.records import Choice
from agentir.synth.evidence import only_echoes_its_retriever
from agentir.util.progress import log

_MOST_FOLDED_SEARCHES = 2000  # more would only make the choices slower; the last document side learns from all


def fit_retriever(rows: SplitRows, index: Index, options: FitOptions) -> Tuned:
    """Choose a ranker, and then tune the encoder if that is asked for. Neither `index` nor its encoder is changed."""
    train = options.train
    _check_options(options, index)
    searches = training_searches(rows.latest(), index, rows.question_of, options.seed)
    if not searches:
        raise AgentIRError(
            "Every labelled search had already been shown all its evidence, so there is nothing to learn."
        )
    log.info("Choosing a recipe by cross-validation on %d questions.", len(rows.questions))
    sample = sample_questions(searches, _MOST_FOLDED_SEARCHES, options.seed)
    cv = choose_label_weights(choose_precision(CrossValidation(index, index.encoder, sample, options)))
    encoder = cv.encoder
    index = cv.index
    selection = select(cv)
    has_more = len(sample) < len(searches)
    if has_more and selection.trained.documents:
        documents, _ = _learned_again(cv.dense(selection.dense.mix), rows, cv.choices, options)
        selection = selection.with_documents(documents)
    is_echo = only_echoes_its_retriever(rows.all)
    if not train.tune_encoder and is_echo:
        log.warning("The logs show nothing but searches and their hits, so there is nothing to learn from them yet.")
        selection = without_learning(selection, cv)
    elif not train.tune_encoder and rows.is_all_practice and not selection.has_learned_ranker:
        # Made-up requests cannot say which untrained recipe suits real ones.
        selection = without_learning(selection, cv)
    retriever = Tuned(index, encoder, selection.winner, selection.inputs.dense.best, index, options.scorers)
    held_rows = rows.validation()

    weights = without_adapter(encoder)
    may_probe = train.tune_encoder is None and train.minutes and not is_echo
    if (train.tune_encoder or may_probe) and isinstance(weights, PretrainedEncoder):
        run, tuned = tune_encoder(weights, rows, selection, cv)
        retriever = tuned or retriever
    else:
        untuned = Validator(encoder, index, held_rows, retriever.context, options.k, both_towers=False)(0)
        run = EncoderRun(sum(1 for _ in rows.training()), 0.0, [untuned], 0, InputCounts())
    # For a local model it has helped only where evidence recurs, which a document side shows.
    is_untuned = retriever.encoder is encoder and not train.tune_encoder
    may_help = is_frozen(encoder) or (selection.winner.documents and is_untuned)
    adapts = may_help and train.tune_encoder is not False
    adapted = choose_adapter(selection, cv) if adapts else None
    if adapted:
        retriever = replace(retriever, encoder=adapted[0], ranker=adapted[1])
    if has_more and retriever.encoder is not encoder:
        retriever = _with_documents_of(rows, retriever, cv.choices, options)

    stages = fit_last_stages(cv, partial(winner_without, selection, cv)) if options.last_stages else {}
    return replace(
        retriever,
        last_stages=stages,
        summary=_summary(retriever, run, cv, len(held_rows), len(rows.held), selection.has_learned_ranker),
        trained_on=_trained_on(rows, index),
        ablations=cache(partial(ablations, selection, cv)),
    )


def _check_options(options: FitOptions, index: Index) -> None:
    if options.train.tune_encoder and is_frozen(index.encoder):
        raise AgentIRError(
            "The weights of a hosted or your own encoder cannot be tuned. Leave the trainer's settings out."
        )
    if options.train.minutes and processes.count() > 1:
        raise AgentIRError("train.minutes works in one process. With a launcher, set train.epochs instead.")
    if options.last_stages and processes.count() > 1:
        raise AgentIRError("late.model and reranker.model train in one process. Run the command without a launcher.")


def _summary(
    retriever: Tuned, run: EncoderRun, cv: CrossValidation, held_rows: int, held_questions: int, has_learned: bool
) -> FitSummary:
    recipe, documents = retriever.ranker
    dense = retriever.ranker.dense(retriever.index, retriever.encoder)
    fusion = cv.choices.get("fusion", Choice("fixed", {}))
    return FitSummary(
        towers=cv.options.train.towers,
        rows=run.rows,
        processes=processes.count(),
        validation_rows=held_rows,
        validation_questions=held_questions,
        negatives_per_query=run.negatives_per_query,
        validation=run.scores,
        best_epoch=0 if retriever.encoder is cv.encoder else run.best_epoch,
        context=retriever.context,
        context_scores=cv.choices["context"].scores,
        inputs=run.inputs,
        fusion=fusion.chosen if recipe.fusion else "fixed",
        fusion_scores=fusion.scores,
        choices=cv.choices,
        mix=recipe.mix.with_question,
        risen=boosted_documents(dense, cv.searches) if documents else [],
        has_learned_ranker=has_learned,
    )


def fit_again(measured: Tuned, rows: SplitRows, options: FitOptions) -> Tuned:
    """Fit a measured retriever to more rows.

    Only the document side is learned again where weights were tuned, or where the recipe had all the rows it can use.
    """
    summary = measured.summary
    assert summary
    is_settled = summary.rows > _MOST_FOLDED_SEARCHES
    if not (summary.best_epoch or measured.last_stages or is_settled):
        train = options.train.changed({"tune_encoder": options.train.tune_encoder and False, "minutes": None})
        return fit_retriever(rows, measured.base, replace(options, train=train))
    trained_on = {*measured.trained_on, *_trained_on(rows, measured.base)}
    return replace(_with_documents_of(rows, measured, measured.choices, options), trained_on=trained_on)


def fit_with_recipe(chosen: ChosenRecipe, rows: SplitRows, index: Index, options: FitOptions) -> Tuned:
    """Keep every decision of an earlier fit, and learn the document side from these rows."""
    log.info("The logs have changed little, so the recipe that %d questions chose is kept.", len(chosen.questions))
    summary = msgspec.structs.replace(chosen.summary, rows=sum(1 for _ in rows.training()), kept_recipe=True)
    precision = summary.choices.get("request_precision")
    if precision and isinstance(index.encoder, PretrainedEncoder):
        index = index.with_encoder(index.encoder.in_precision(precision.chosen))
    documents = None
    if chosen.has_documents:
        dense = Ranker(chosen.recipe).dense(index, index.encoder)
        documents, searches = _learned_again(dense, rows, summary.choices, options)
        summary.risen = boosted_documents(Ranker(chosen.recipe, documents).dense(index, index.encoder), searches)
    ablations = {name: Ranker(recipe, documents if has else None) for name, (recipe, has) in chosen.ablations.items()}
    trained_on = chosen.questions | _trained_on(rows, index)
    ranker = Ranker(chosen.recipe, documents)
    return Tuned(index, index.encoder, ranker, summary.context, index, {}, {}, summary, trained_on, ablations.copy)


def _with_documents_of(rows: SplitRows, tuned: Tuned, choices: Mapping[str, Choice], options: FitOptions) -> Tuned:
    if not tuned.ranker.documents:
        return tuned
    recipe = tuned.ranker.recipe
    documents, _ = _learned_again(Ranker(recipe).dense(tuned.index, tuned.encoder), rows, choices, options)
    return replace(tuned, ranker=Ranker(recipe, documents))


def _learned_again(
    dense: MixedDense, rows: SplitRows, choices: Mapping[str, Choice], options: FitOptions
) -> tuple[LearnedDocuments, list[TrainingSearch]]:
    searches = weighted(training_searches(rows.latest(), dense.index, rows.question_of, options.seed), choices)
    learner = DocumentLearner(dense, searches, options.loss or EachAgainstNegatives())
    return learner.fit(OFFSET_PENALTIES[choices["document_side"].chosen]), searches


def _trained_on(rows: SplitRows, base: Index) -> set[str]:
    return {question_hash(row.trajectory) for row in rows.all} | training_questions(Path(base.encoder.name))
