"""Fine-tunes an encoder on labelled steps."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agentir.context import FULL_CONTEXT, InputCounts
from agentir.encoders.adapters import merge_adapter
from agentir.encoders.local import LocalEncoder
from agentir.errors import AgentIRError
from agentir.finetune import processes
from agentir.finetune.batches import TrainingRow, training_rows
from agentir.finetune.checkpoints import KeepBest
from agentir.finetune.engine import optimize, prepare
from agentir.finetune.objective import Objective
from agentir.finetune.pacing import Pacing
from agentir.finetune.validation import EncoderRun, Validator
from agentir.fitting.options import FitOptions
from agentir.index.index import Index
from agentir.records import Example, SearchRequest
from agentir.settings import Context, EncoderSettings, TrainSettings, template_fields
from agentir.util.linefile import LineFile, write_lines
from agentir.util.progress import log

_ROWS_FILE = "rows.jsonl"


class _Job(msgspec.Struct):
    """What the first process tells the others."""

    model: str
    index: str
    checkpoints: str
    encoder: dict[str, Any]
    train: dict[str, Any]
    seed: int


def fine_tune(
    encoder: LocalEncoder,
    index: Index,
    training: Iterable[Example],
    validation: Sequence[Example],
    contexts: Sequence[Context],
    options: FitOptions,
    is_promising: Callable[[], bool] | None = None,
) -> EncoderRun:
    """Leave `encoder` with the epoch that scored best on `validation`, resuming from a checkpoint if it can.

    It is trained on the first of `contexts`, and now and then on a request with parts dropped.
    `is_promising` is asked once, early on. If it says no, training stops and no epoch is kept.
    """
    settings = options.train
    counts = InputCounts()

    def render(example: Example) -> tuple[str, ...]:
        (whole,) = counts.tally([encoder.render(example.request, contexts[0])])
        return (whole, *(_with_parts_dropped(encoder, example.request, contexts) if settings.drop_parts else ()))

    rows = _kept(training_rows(training, render, index, settings.hard_negatives), options.checkpoints)
    objective = _objective(encoder, index, rows, options)
    negatives = objective.negatives_per_query()
    if not negatives and not objective.mines_negatives:
        raise AgentIRError(
            "No row has a negative, so there is nothing to learn. "
            "Raise train.batch_size or train.hard_negatives, or use a corpus with more than the evidence in it."
        )
    mined = ", and more from the index" if objective.mines_negatives else ""
    log.info(
        "Training on %d rows with %.0f negatives per query%s; %d inputs lost some reasoning.",
        *(counts.requests, negatives, mined, counts.reasoning_cut),
    )

    validator = Validator(encoder, index, validation, contexts[0], options.k, settings.towers == "both")
    steps_per_epoch = objective.schedule.steps_per_epoch
    keeper = KeepBest(encoder.model, validator, options.checkpoints, steps_per_epoch, settings.base_share)
    pacing = Pacing(settings.minutes, is_promising and keeper.as_kept()(is_promising))
    if processes.count() > 1:
        _call_others(encoder, index, options)
    optimize(objective, encoder, options, [pacing, keeper])
    if pacing.was_abandoned:
        return EncoderRun(counts.requests, negatives, keeper.scores, 0, counts)
    keeper.restore_best()
    if settings.lora_rank and settings.lora_save == "merged":
        merge_adapter(encoder.model)
        encoder.adapts_queries_only = False
    encoder.weights_changed()
    return EncoderRun(counts.requests, negatives, keeper.scores, keeper.best.epoch, counts)


def assist() -> None:
    """What every process but the first does: train beside it when told to, and write nothing."""
    log.setLevel(logging.WARNING)
    while message := processes.from_first(None):
        job = msgspec.json.decode(message, type=_Job)
        options = FitOptions(TrainSettings.parse(job.train), seed=job.seed, checkpoints=Path(job.checkpoints))
        encoder = LocalEncoder(job.model, EncoderSettings.parse(job.encoder))
        index = Index.open(job.index)
        encoder.recognise(index.parts.encoding)
        rows = LineFile(Path(job.checkpoints, _ROWS_FILE), TrainingRow)
        optimize(_objective(encoder, index, rows, options), encoder, options)


def _call_others(encoder: LocalEncoder, index: Index, options: FitOptions) -> None:
    if options.checkpoints is None:
        raise AgentIRError("Several processes share their rows on disk. Train with `agentir run` or `agentir train`.")
    paths = (str(index.stored.path), str(options.checkpoints))
    job = _Job(encoder.name, *paths, encoder.settings.model_dump(), options.train.model_dump(), options.seed)
    processes.from_first(msgspec.json.encode(job).decode())


def _kept(rows: Iterable[TrainingRow], folder: Path | None) -> Sequence[TrainingRow]:
    if folder is None:
        return list(rows)
    write_lines(folder / _ROWS_FILE, rows)
    return LineFile(folder / _ROWS_FILE, TrainingRow)


def _objective(encoder: LocalEncoder, index: Index, rows: Sequence[TrainingRow], options: FitOptions) -> Objective:
    prepare(encoder, options.train, options.seed)
    return Objective(encoder, index, rows, options.train, options.seed, options.loss)


def _with_parts_dropped(encoder: LocalEncoder, request: SearchRequest, contexts: Sequence[Context]) -> list[str]:
    """What the model will read when a request lacks its reasoning, its question, or all but the query."""
    partial = [SearchRequest(request.query)]
    if contexts[0] == FULL_CONTEXT or {"question", "reasoning"} <= set(template_fields(contexts[0])):
        partial += [replace(request, question=""), replace(request, reasoning="")]
    texts = [encoder.render(other, contexts[0]).text for other in partial]
    return list(dict.fromkeys([*texts, *(encoder.render(partial[0], other).text for other in contexts)]))
