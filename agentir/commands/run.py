"""`agentir run`: index, read, label, fit, assess and publish."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import msgspec

from agentir.commands import keys
from agentir.commands.assembly import ChatModels, configured_baselines
from agentir.commands.corpus import Corpus
from agentir.commands.episodes import LoggedEpisodes, has_no_training_inputs, untrained_run
from agentir.commands.labelling import make_oracle
from agentir.commands.live_synth import LiveSynthesis, with_live_defaults
from agentir.commands.train import drafted, finish, fit_draft, fit_draft_again, on_first_process, reason_to_keep_current
from agentir.config import Config
from agentir.encoders.query_adapter import without_adapter
from agentir.errors import AgentIRError
from agentir.evaluation.splits import near_duplicates
from agentir.fitting.options import SplitRows, too_little_data
from agentir.formats.rows import RowSource
from agentir.index.index import Index
from agentir.library.assessment import Assessment
from agentir.library.episodes import scored_episodes
from agentir.library.held_out import unseen
from agentir.library.labels import labelled
from agentir.library.tuned import Tuned
from agentir.logs.served import hashed_id
from agentir.records import PRACTICE, Episode
from agentir.report.files import write_report
from agentir.report.verdict import caveats
from agentir.runs.owner import RunFolder
from agentir.runs.stages import Stages
from agentir.runs.version import MEASURED, MODEL, REUSABLE, ROWS_FILE, STAGES_FILE, VARIANTS, Version
from agentir.settings import Inputs
from agentir.util.cluster import on_cluster
from agentir.util.progress import log
from agentir.util.storage import stream_digest, tree_digest

_REQUEST_VECTORS = "request-vectors.safetensors"


@on_first_process
def run(given: Config, out: Path) -> dict[str, Any]:
    with on_cluster(given.vectors.ray):
        return _run(given, out)


def _run(given: Config, out: Path) -> dict[str, Any]:
    started = time.monotonic()
    folder = RunFolder(out)
    corpus, source = _resolve(given, out)
    if source is None:
        return untrained_run(corpus, folder)
    config = corpus.config
    encoder = corpus.load_encoder(out)

    with folder.locked("run"):
        if not (folder.draft / STAGES_FILE).is_file():  # or else a stopped run goes on
            folder.start_from(folder.current, with_index=True)
        stages = Stages(folder.draft)
        chat = ChatModels(config, out)

        index = corpus.build_in(folder, encoder)
        frozen = without_adapter(encoder)
        frozen.remembered.load(out / REUSABLE / _REQUEST_VECTORS, frozen.request_fingerprint())
        split = source.split(index, chat)
        test, evidence = scored_episodes(split.test, index)
        labels = source.label(split.train, index, chat, folder.draft / ROWS_FILE, stages)
        rows = SplitRows(RowSource(str(folder.draft / ROWS_FILE)), config.train, config.seed)
        training = fit_draft(folder, rows, index, config, stages, MEASURED if source.has_own_split else MODEL, test)
        draft = drafted(folder, config)
        if training.kept_recipe:  # as logs grow, a few questions move from training to the test
            test, evidence = scored_episodes(unseen(split.test, draft.as_measured.model), index)
        config = source.config.changed({"search": draft.search_settings})
        measured = cache(lambda: Tuned.open(draft.as_measured, index, training))
        assessed = _assess(draft.as_measured, measured, index, rows, test, config, chat, stages)
        on_all_logs = None
        if source.has_own_split:
            held_out = labelled(split.test, index, make_oracle(chat), config.synth).examples
            all_rows = SplitRows([*rows.all, *held_out], config.train, config.seed)
            on_all_logs = fit_draft_again(folder, measured, all_rows, config, stages)
        kept = reason_to_keep_current(folder, draft, test, frozen, config)
        if "evaluation" not in stages.skipped:
            frozen.remembered.save(out / REUSABLE / _REQUEST_VECTORS, frozen.request_fingerprint())

        facts = {
            "k": config.eval.k,
            "demo": has_no_inputs(given),
            "generated_questions": PRACTICE in evidence,
            "model": corpus.model,
            "evidence": evidence,
            "data": split.summary,
            "index": index.summary | {"unreadable": len(corpus.unreadable)},
            "labels": labels,
            "training": msgspec.to_builtins(training),
            **assessed,
            "fitted_on_all_logs": on_all_logs,
            "near_duplicates": near_duplicates(test, split.train),
            "replaces_a_model": bool(
                folder.current and config.train.keep_better and not (kept or folder.has_model_of(draft))
            ),
            "live": source.compare(draft, chat) if isinstance(source, LiveSynthesis) and not kept else None,
            "kept_earlier": kept,
            "usage": chat.meter.summary(),
            "episode_ids": [episode.trajectory.id for episode in test],
            "users": sorted(
                {hashed_id(user) for each in (*split.train, *split.test) if (user := each.trajectory.user)}
            ),
            "skipped_stages": stages.skipped,
            "config": config.model_dump(),
            "agentir": metadata.version("agentir"),
            "seconds": round(time.monotonic() - started, 1),
        }
        report = _with_verdict(facts)
        write_report(folder.draft, report)
        finish(folder, draft, config, as_candidate=bool(kept))
    return report


def _resolve(config: Config, out: Path) -> tuple[Corpus, LoggedEpisodes | LiveSynthesis | None]:
    """Decide where the episodes come from. A corpus with neither logs nor an LLM has none."""
    if has_no_inputs(config):
        config = with_demo_inputs(config, with_logs=not config.llm.url)
    is_cold = has_no_training_inputs(config)
    is_live = config.llm.url and not (config.logs or is_cold)
    if is_live and config.practice:
        raise AgentIRError("A live run does not take --practice. Give --logs too, or leave out --questions.")
    corpus = Corpus(with_live_defaults(config) if is_live else config, earlier=_index_of(out))
    corpus.suit_language()
    if is_cold and not (config.llm.url or config.practice):
        return corpus, None
    return corpus, LiveSynthesis(corpus, out) if is_live else LoggedEpisodes(corpus, out)


def _index_of(run: Path) -> Index | None:
    with suppress(AgentIRError):
        return Index.open(run)
    return None


def _assess(
    draft: Version,
    open_tuned: Callable[[], Tuned],
    base: Index,
    rows: SplitRows,
    test: list[Episode],
    config: Config,
    chat: ChatModels,
    stages: Stages,
) -> dict[str, Any]:
    """Score the draft as it is on disk, so that the figures are those of what is saved."""
    trained_on = {base.source_id(key) or key for row in rows.real() for key in row.relevant}

    def assess() -> dict[str, Any]:
        baselines = configured_baselines(base, chat)
        assessment = Assessment(open_tuned(), test, trained_on, baselines, config.search, config.eval.k, config.seed)
        return assessment.as_report(config.eval.skip_seen)

    retrievers = [keys.base_key(base), tree_digest(draft.model), tree_digest(draft.folder / VARIANTS)]
    key = keys.scoring_key(retrievers, [stream_digest(test), sorted(trained_on), "with a summary"], config)
    return stages.run("evaluation", key, [], assess)


def _with_verdict(facts: dict[str, Any]) -> dict[str, Any]:
    ship, reason, findings = (facts.pop(name) for name in ("ship", "reason", "findings"))
    if facts["kept_earlier"]:
        ship, reason = "no", f"Do not ship it: {facts['kept_earlier']}"
    notes = caveats(facts, too_little_data(facts["data"]["train_questions"], facts["data"]["test_questions"]))
    verdict = {"ship": ship, "helped": ship == "yes", "verdict": f"{reason} {findings}", "caveats": notes}
    return {"format": "agentir.report.v1", **verdict, **facts}


def has_no_inputs(config: Config) -> bool:
    return not any(config.model_dump(include=set(Inputs.model_fields) - {"read"}).values())


def with_demo_inputs(config: Config, with_logs: bool) -> Config:
    log.info("No inputs were given, so this is the demo, on generated data.")
    folder = resources.files("agentir") / "demo"
    names = ["corpus", "questions", "logs"] if with_logs else ["corpus", "questions"]
    return config.changed({name: str(folder / f"{name}.jsonl") for name in names})
