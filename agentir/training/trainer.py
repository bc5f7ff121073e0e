"""Fine-tunes an encoder on labelled steps."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agentir.config import Config
from agentir.context import FULL_CONTEXT, InputCounts
from agentir.encoders.adapters import merge_adapter
from agentir.encoders.local import LocalEncoder
from agentir.errors import AgentIRError
from agentir.evaluation.intervals import choose
from agentir.evaluation.splits import question_key
from agentir.index.index import Index
from agentir.records import Example, SearchRequest
from agentir.settings import Context, template_fields
from agentir.training import processes
from agentir.training.batches import TrainingRow, training_rows
from agentir.training.checkpoints import KeepBest
from agentir.training.engine import optimize, prepare
from agentir.training.objective import Objective
from agentir.training.validation import Validator
from agentir.util.linefile import LineFile, write_lines
from agentir.util.progress import log

_ROWS_FILE = "rows.jsonl"


class _Job(msgspec.Struct):
    """What the first process tells the others."""

    model: str
    index: str
    checkpoints: str
    settings: dict[str, Any]


def fine_tune(
    encoder: LocalEncoder,
    index: Index,
    training: Iterable[Example],
    validation: Sequence[Example],
    config: Config,
    contexts: Sequence[Context],
    checkpoints: Path,
) -> dict[str, Any]:
    """Leave `encoder` with the weights that scored best on `validation`, resuming from `checkpoints` if it can.

    It is trained on the first of `contexts`, and with parts dropped. The result names the one that then does best.
    """
    counts = InputCounts()

    def render(example: Example) -> tuple[str, ...]:
        (whole,) = counts.tally([encoder.render(example.request, contexts[0])])
        return (whole, *(_with_parts_dropped(encoder, example.request, contexts) if config.train.drop_parts else ()))

    write_lines(checkpoints / _ROWS_FILE, training_rows(training, render, index, config.train.hard_negatives))
    objective = _objective(encoder, index, config, checkpoints)
    if not (negatives := objective.negatives_per_query()) and not objective.mines_negatives:
        raise AgentIRError(
            "No row has a negative, so there is nothing to learn. "
            "Raise train.batch_size or train.hard_negatives, or use a corpus with more than the evidence in it."
        )
    log.info(
        "Training on %d rows with %.0f negatives per query%s; %d inputs lost some reasoning.",
        *(counts.requests, negatives, ", and more from the index" * objective.mines_negatives, counts.reasoning_cut),
    )

    validator = Validator(encoder, index, validation, contexts[0], config.eval.k, config.train.towers == "both")
    keeper = KeepBest(encoder.model, validator, checkpoints, objective.schedule.steps_per_epoch)
    job = _Job(encoder.name, str(index.path), str(checkpoints), config.model_dump(exclude_unset=True))
    processes.from_first(msgspec.json.encode(job).decode())
    optimize(objective, encoder, config, checkpoints, [keeper])
    keeper.restore_best()
    context, context_scores = contexts[0], dict[str, float]()
    if len(contexts) > 1:
        context, context_scores = choose(validator.recalls(contexts), validator.questions)
    if config.train.lora_rank and config.train.lora_save == "merged":
        merge_adapter(encoder.model)
        encoder.adapts_queries_only = False
    return {
        "towers": config.train.towers,
        "rows": counts.requests,
        "processes": processes.count(),
        "validation_rows": len(validation),
        "validation_questions": len({question_key(example.trajectory) for example in validation}),
        "negatives_per_query": negatives,
        "validation": msgspec.to_builtins(keeper.scores),
        "best_epoch": keeper.best.epoch,
        "context": context,
        "context_scores": context_scores,
        "inputs": asdict(counts),
    }


def assist() -> None:
    """What every process but the first does: train beside it when told to, and write nothing."""
    log.setLevel(logging.WARNING)
    while message := processes.from_first(None):
        job = msgspec.json.decode(message, type=_Job)
        config, checkpoints = Config.model_validate(job.settings), Path(job.checkpoints)
        encoder = LocalEncoder(job.model, config.encoder)
        optimize(_objective(encoder, Index(Path(job.index)), config, checkpoints), encoder, config, checkpoints)


def clear_checkpoints(folder: Path, logs: Path) -> None:
    """Remove all but what TensorBoard wrote."""
    for events in folder.glob("*/runs/*"):
        logs.mkdir(exist_ok=True)
        events.replace(logs / events.name)
    shutil.rmtree(folder, ignore_errors=True)


def _objective(encoder: LocalEncoder, index: Index, config: Config, checkpoints: Path) -> Objective:
    prepare(encoder, config.train, config.seed)
    return Objective(encoder, index, LineFile(checkpoints / _ROWS_FILE, TrainingRow), config.train, config.seed)


def _with_parts_dropped(encoder: LocalEncoder, request: SearchRequest, contexts: Sequence[Context]) -> list[str]:
    """What the model will read when a request lacks its reasoning, its question, or all but the query."""
    partial = [SearchRequest(request.query)]
    if contexts[0] == FULL_CONTEXT or {"question", "reasoning"} <= set(template_fields(contexts[0])):
        partial += [replace(request, question=""), replace(request, reasoning="")]
    texts = [encoder.render(other, contexts[0]).text for other in partial]
    return list(dict.fromkeys([*texts, *(encoder.render(partial[0], other).text for other in contexts)]))
