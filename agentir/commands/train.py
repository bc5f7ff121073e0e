"""`agentir train`, and the part of `agentir run` that makes a model and its index."""

import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentir.commands import keys
from agentir.commands.corpus import Base, Corpus
from agentir.commands.stages import Stages
from agentir.config import Config
from agentir.encoders.base import TextEncoder
from agentir.errors import AgentIRError
from agentir.formats.rows import RowSource
from agentir.index.stored import MANIFEST_FILE
from agentir.index.tokens import TOKENS_FOLDER
from agentir.retrievers.recipe import Learned
from agentir.retrievers.tuned import INDEX, MODEL, VARIANTS, write_manifest
from agentir.training.data_size import too_little_data
from agentir.training.options import FitOptions
from agentir.training.rows import SplitRows
from agentir.training.summary import FitSummary
from agentir.util.outputs import REPORT_FILES, check_output_folder, claim_folder
from agentir.util.progress import log

BASE_INDEX, CHECKPOINTS, TENSORBOARD = "base-index", "checkpoints", "tensorboard"

Command = Callable[..., dict[str, Any]]


def on_first_process(command: Command) -> Command:
    """Under `accelerate launch`, only the first process runs the command. The others help it train, and give {}."""

    @functools.wraps(command)
    def run(config: Config, *arguments: Any) -> dict[str, Any]:
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return command(config, *arguments)
        from agentir.training import processes, trainer

        processes.join(config.encoder.device)
        result = {}
        if processes.rank():
            trainer.assist()
        else:
            result = command(config, *arguments)
            processes.from_first(None)
        processes.leave()
        return result

    return run


@on_first_process
def train(config: Config, rows_source: str, out: Path) -> dict[str, Any]:
    check_output_folder(out, "run")
    source = RowSource(rows_source)
    next(iter(source))  # a fault in the rows is named before one in the corpus
    corpus = Corpus(tuning_the_encoder(config), fallback=source.inline_documents)
    source.check_ids(corpus.ids)
    rows = SplitRows(source, config.train, config.seed)
    for note in too_little_data(len(rows.questions)):
        log.warning(note)
    encoder = load_base_encoder(corpus, out)
    with claim_folder(out, "run"):
        base = build_base(corpus, encoder, out)
        stages = Stages(out)
        training = make_run(rows, base, corpus.config, out, stages)
        if "training" not in stages.skipped:
            stages.forget("evaluation")
            for stale in REPORT_FILES:  # they describe the model that was just replaced
                (out / stale).unlink(missing_ok=True)
        finish_run(out, config)
    return training | {"index": base.summary, "model": str(out / MODEL)}


def tuning_the_encoder(config: Config) -> Config:
    return config.with_defaults({"train": {"tune_encoder": True}})


def load_base_encoder(corpus: Corpus, out: Path) -> TextEncoder:
    if Path(corpus.model).resolve() == (out / MODEL).resolve():
        raise AgentIRError(f"The base model is {out / MODEL}, which this run would replace. Choose another --out.")
    return corpus.load_encoder()


def build_base(corpus: Corpus, encoder: TextEncoder, out: Path) -> Base:
    """A query tower searches the base index itself. With both towers it is kept apart, for the baselines."""
    own, other = (INDEX, BASE_INDEX) if corpus.config.train.towers == "query" else (BASE_INDEX, INDEX)
    return corpus.build(out / own, encoder, lenders=[out / other])


def make_run(
    rows: SplitRows, base: Base, config: Config, out: Path, stages: Stages, *, with_variants: bool = False
) -> dict[str, Any]:
    """Fit a retriever and write its model and index, unless those in `out` were made from the same inputs."""
    from agentir.training import processes
    from agentir.training.fit import fit_retriever

    key = keys.training_key(keys.base_key(base.index, base.encoder), keys.rows_key(rows.all), config, processes.count())
    checkpoints = out / CHECKPOINTS / keys.digest(key)[:16]
    options = FitOptions(
        config.train,
        config.encoder.context,
        config.seed,
        config.eval.k,
        checkpoints=checkpoints,
        last_stages={kind: settings for kind, settings in config.last_stages.items() if settings.model},
        tokens=out / INDEX / TOKENS_FOLDER,
        with_variants=with_variants,
    )

    def work() -> FitSummary:
        fitted = fit_retriever(rows, base.index, base.encoder, options)
        fitted.retriever.write_model_and_index(out)
        shutil.rmtree(out / VARIANTS, ignore_errors=True)
        for name, variant in fitted.variants.items():
            variant.save(out / VARIANTS / name)
        return fitted.summary

    result = stages.run(
        "training", [key, with_variants], [out / MODEL, out / INDEX / MANIFEST_FILE, out / VARIANTS], work
    )
    clear_checkpoints(out)
    return result


def finish_run(out: Path, config: Config, quoting: tuple[str, ...] = ()) -> None:
    """Make `out` searchable. `quoting` names the files that will hold requests' text, beside those that do now."""
    holders = [
        name
        for name in ("rows.jsonl", "stages.json", *REPORT_FILES, "live")
        if name in quoting or (out / name).exists()
    ]
    write_manifest(out, Learned.load(out / MODEL).recipe.mode, config.search, holders)


def clear_checkpoints(out: Path) -> None:
    """Remove all but what TensorBoard wrote."""
    for events in (out / CHECKPOINTS).glob("*/runs/*"):
        (out / TENSORBOARD).mkdir(exist_ok=True)
        events.replace(out / TENSORBOARD / events.name)
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
