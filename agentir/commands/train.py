"""`agentir train`, and the steps of `agentir run` that make a model and switch to it."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from agentir.commands import keys
from agentir.commands.assembly import load_query_encoder, open_retriever, open_version
from agentir.commands.corpus import Corpus
from agentir.config import Config
from agentir.encoders.base import TextEncoder
from agentir.encoders.query_adapter import without_adapter
from agentir.errors import AgentIRError
from agentir.fitting.options import FitOptions, SplitRows, warn_of_little_data
from agentir.fitting.summary import FitSummary
from agentir.formats.rows import RowSource, by_episode
from agentir.index.index import Index
from agentir.index.stored import MANIFEST_FILE
from agentir.library.held_out import HeadToHead, fair_versions
from agentir.library.tuned import Tuned, new_run_settings
from agentir.library.versions import publish, publish_as_candidate
from agentir.protocols import Retriever
from agentir.ranker.ranker import Ranker
from agentir.records import Episode, Question
from agentir.runs.owner import RunFolder
from agentir.runs.stages import Stages, key_digest
from agentir.runs.version import CANDIDATE, CHECKPOINTS, INDEX, MEASURED, MODEL, REUSABLE, VARIANTS, Version
from agentir.util.cluster import on_cluster
from agentir.util.outputs import REPORT_FILES
from agentir.util.progress import log
from agentir.util.storage import remove, tree_digest

TENSORBOARD = "tensorboard"

Command = Callable[..., dict[str, Any]]


def on_first_process(command: Command) -> Command:
    """Under `accelerate launch`, only the first process runs the command. The others help it train, and give {}."""

    @functools.wraps(command)
    def run(config: Config, *arguments: Any) -> dict[str, Any]:
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return command(config, *arguments)
        from agentir.finetune import processes, trainer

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
    run = RunFolder(out)
    source = RowSource(rows_source)
    next(iter(source))  # a fault in the rows is named before one in the corpus
    corpus = Corpus(tuning_the_encoder(config), fallback=source.inline_documents)
    source.check_ids(corpus.ids)
    rows = SplitRows(source, config.train, config.seed)
    warn_of_little_data(len(rows.questions))
    encoder = corpus.load_encoder(out)
    with run.locked("train"), on_cluster(config.vectors.ray):
        run.start_from(run.current, with_index=True)
        base = corpus.build_in(run, encoder)
        stages = Stages(run.draft)
        summary = fit_draft(run, rows, base, corpus.config, stages)
        if not stages.skipped:
            for name in REPORT_FILES:
                remove(run.draft / name)
        draft = drafted(run, config)
        kept = reason_to_keep_current(run, draft, _held_out_episodes(rows, base), without_adapter(encoder), config)
        folder = finish(run, draft, config, as_candidate=bool(kept))
    written = {"index": base.summary, "model": str(folder / MODEL), "kept_earlier": bool(kept)}
    return msgspec.to_builtins(summary) | written


def _held_out_episodes(rows: SplitRows, index: Index) -> list[Episode]:
    episodes = []
    for own in by_episode(rows.validation()):
        keys = own[0].relevant or [key for example in own for key in example.positives]
        evidence = dict.fromkeys(filter(None, map(index.source_id, keys)), 1.0)
        episodes.append(Episode(own[0].trajectory, Question("", own[0].trajectory.question), evidence))
    return [episode for episode in episodes if episode.evidence]


def tuning_the_encoder(config: Config) -> Config:
    """Ask for tuning unless it is turned off, or the model is hosted and so has no weights to tune."""
    is_hosted = config.encoder.url or (config.index and Index.open(config.index).parts.encoding.hosting)
    is_decided = is_hosted or config.train.tune_encoder is not None
    return config if is_decided else config.changed({"train": {"tune_encoder": True}})


def fit_draft(
    run: RunFolder,
    rows: SplitRows,
    base: Index,
    config: Config,
    stages: Stages,
    for_report_in: str | None = None,
    test: Sequence[Episode] = (),
) -> FitSummary:
    """Fit a retriever and write it to the run's draft, unless that holds one from the same inputs.

    For a report it goes into the folder `for_report_in`, and its ablations are written too.
    """
    from agentir.finetune import processes
    from agentir.library.fit import fit_retriever, fit_with_recipe
    from agentir.library.retraining import KeptRecipe

    key = keys.training_key(keys.base_key(base), keys.rows_key(rows.all), config, processes.count())
    options = replace(_fit_options(config), checkpoints=run.path / CHECKPOINTS / key_digest(key)[:16])
    name = for_report_in or MODEL

    def fit() -> FitSummary | None:
        kept = KeptRecipe(run.path / REUSABLE / "recipe.json", _recipe_key(base, config))
        chosen = for_report_in and kept.suiting(rows, test)
        tuned = fit_with_recipe(chosen, rows, base, options) if chosen else fit_retriever(rows, base, options)
        if for_report_in and not chosen:
            kept.keep(tuned, rows, tuned.ablations())
        for stale in (VARIANTS, MEASURED, MODEL):
            remove(run.draft / stale)
        tuned.write(run, name)
        for ablation, ranker in tuned.ablations().items() if for_report_in else ():
            ranker.save(run.draft / VARIANTS / ablation)
        return tuned.summary

    outputs = [run.draft / name, run.draft / INDEX / MANIFEST_FILE, run.draft / VARIANTS]
    return msgspec.convert(stages.run("training", [key, for_report_in], outputs, fit), FitSummary)


def fit_draft_again(
    run: RunFolder, measured: Callable[[], Tuned], rows: SplitRows, config: Config, stages: Stages
) -> dict[str, Any]:
    """Write the draft's model: the measured one, fitted to all the rows."""
    from agentir.library.fit import fit_again, fit_with_recipe
    from agentir.library.retraining import KeptRecipe

    def fit() -> dict[str, Any]:
        first = measured()
        options = _fit_options(config)
        kept = KeptRecipe(run.path / REUSABLE / "recipe-of-all-logs.json", _recipe_key(first.base, config))
        chosen = first.summary and first.summary.kept_recipe and kept.suiting(rows)
        tuned = fit_with_recipe(chosen, rows, first.base, options) if chosen else fit_again(first, rows, options)
        if not chosen:
            kept.keep(tuned, rows, {})
        if tuned.summary is first.summary:  # its weights are those on disk
            tuned.write_beside(run.draft / MEASURED, run.draft / MODEL)
        else:
            tuned.write_model(run.draft / MODEL, run.path)
        return {"questions": len(rows.questions), "choices": tuned.choices}

    key = [tree_digest(run.draft / MEASURED), keys.training_key(None, keys.rows_key(rows.all), config)]
    return stages.run("fitting on all the logs", key, [run.draft / MODEL], fit, is_listed=False)


def _recipe_key(base: Index, config: Config) -> str:
    """The documents are left out, since a recipe outlasts changes to them."""
    index_settings = base.parts.settings.model_dump(include={"bm25", "passages"})
    return key_digest(keys.training_key([keys.encoder_key(base.encoder), index_settings], None, config))


def _fit_options(config: Config) -> FitOptions:
    last_stages = {kind: settings for kind, settings in config.last_stages.items() if settings.model}
    return FitOptions(config.train, config.encoder.context, config.seed, config.eval.k, last_stages=last_stages)


def drafted(run: RunFolder, config: Config) -> Version:
    """Describe the draft, with the mode that won validation for the model that is measured."""
    won = Ranker.load(run.drafted(config.search).as_measured.model).recipe.mode
    return run.drafted(new_run_settings(config.search, won, Index.open(run.draft / INDEX), config.eval.k))


def reason_to_keep_current(
    run: RunFolder, draft: Version, episodes: Sequence[Episode], base: TextEncoder, config: Config
) -> str | None:
    """Compare the draft with the run's current model. One that cannot be opened is not worth keeping."""
    if not (config.train.keep_better and episodes and run.current) or run.has_model_of(draft):
        return None
    runtime = Config.parse(config.model_dump(include={"encoder": {"device", "trust_remote_code", "allow_pickle"}}))

    def opened(version: Version) -> Retriever:
        index, settings = open_version(version, runtime)
        encoder = load_query_encoder(index, settings)
        if without_adapter(encoder).request_fingerprint() == base.request_fingerprint():
            without_adapter(encoder).remembered = base.remembered
        return open_retriever(index, settings, encoder)

    try:
        fair, (earlier,) = fair_versions(episodes, [run.current])
        current = opened(earlier)
    except AgentIRError as error:
        log.warning("The run's earlier model cannot be compared with the new one: %s", error)
        return None
    scores = HeadToHead.between(opened(draft.as_measured), current, fair or episodes, config.eval.k, config.seed)
    if scores.is_no_worse:
        return None
    reason = f"{run.path} keeps its earlier model, which is better. {scores} The new one is in {run.path / CANDIDATE}."
    log.warning(reason)
    return reason


def finish(run: RunFolder, draft: Version, config: Config, *, as_candidate: bool = False) -> Path:
    """Publish the draft, and say which run holds the new model."""
    if as_candidate:
        publish_as_candidate(run, draft, config.encoder)
    else:
        if not run.has_model_of(draft):
            run.discard(CANDIDATE)
        publish(run, draft)
    clear_checkpoints(run.path)
    return run.path / CANDIDATE if as_candidate else run.path


def clear_checkpoints(out: Path) -> None:
    """Remove all but what TensorBoard wrote."""
    for events in (out / CHECKPOINTS).glob("*/runs/*"):
        (out / TENSORBOARD).mkdir(exist_ok=True)
        events.replace(out / TENSORBOARD / events.name)
    remove(out / CHECKPOINTS)
