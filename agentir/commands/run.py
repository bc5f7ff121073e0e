"""`agentir run`: index, label, train, compare and report."""

import time
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from agentir.commands.compare import compare
from agentir.commands.corpus import Corpus
from agentir.commands.episodes import read_split, scorable
from agentir.commands.live_synth import LiveSynthesis, with_live_defaults
from agentir.commands.stages import Stages
from agentir.commands.synth import check_labellable, write_labels
from agentir.commands.train import (
    MODEL,
    SplitRows,
    build_base,
    encoder_inputs,
    load_base_encoder,
    on_first_process,
    tune,
)
from agentir.config import Config
from agentir.formats.rows import RowSource
from agentir.llm.account import Account
from agentir.report.files import write_report
from agentir.report.verdict import caveats, verdict
from agentir.util.outputs import check_output_folder, claim_folder
from agentir.util.progress import log
from agentir.util.storage import tree_digest, value_digest

_INPUTS = {"logs", "corpus", "questions", "qrels", "test_logs", "test_questions", "test_qrels", "index"}


@on_first_process
def run(config: Config, out: Path) -> dict[str, Any]:
    started = time.monotonic()
    check_output_folder(out, "run")
    if is_demo := has_no_inputs(config):
        config = with_demo_inputs(config, with_logs=not config.llm.url)
    is_live = bool(config.llm.url and not config.logs)
    corpus = Corpus(with_live_defaults(config) if is_live else config)
    config, live = corpus.config, None
    if is_live:
        live = LiveSynthesis(config, corpus.documents, out)
    else:
        split = read_split(config, corpus.documents)
        check_labellable(split.train, config)
    encoder = load_base_encoder(corpus, out)

    with claim_folder(out, "run"):
        stages, account, base = Stages(out), Account(config, out), build_base(corpus, encoder, out)
        base_inputs, rows = [encoder_inputs(base, config), config.helper_identity()], out / "rows.jsonl"
        if live:
            split, labels = live.play(base, account)
        test, evidence = scorable(split.test, base.index)
        if not live:
            inputs = [base_inputs, [value_digest(episode) for episode in split.train], config.synth.model_dump()]
            labels = stages.run("labelling", inputs, rows, lambda: write_labels(split.train, base, account, rows))
        training = tune(SplitRows(RowSource(str(rows)), config), base, config, out, stages)
        scoring = config.model_dump(include={"search", "eval", "seed"})
        inputs = [base_inputs, [value_digest(episode) for episode in test], tree_digest(out / MODEL), scoring]
        comparison = stages.run("evaluation", inputs, None, lambda: compare(test, base.index, out, account))
        facts = {
            "k": config.eval.k,
            "demo": is_demo,
            "model": corpus.model,
            "evidence": evidence,
            "data": split.summary,
            "index": base.summary,
            "labels": labels,
            "training": training,
            **comparison,
            "live": live.compare(account) if live else None,
            "usage": account.summary(),
            "episode_ids": [episode.trajectory.id for episode in test],
            "skipped_stages": stages.skipped,
            "config": config.model_dump(),
            "agentir": metadata.version("agentir"),
            "seconds": round(time.monotonic() - started, 1),
        }
        report = {"format": "agentir.report.v1", **verdict(facts), "caveats": caveats(facts), **facts}
        write_report(out, report)
    return report


def has_no_inputs(config: Config) -> bool:
    return not any(config.model_dump(include=_INPUTS).values())


def with_demo_inputs(config: Config, with_logs: bool) -> Config:
    log.info("No inputs were given, so this is the demo, on generated data.")
    folder = resources.files("agentir") / "demo"
    inputs = {name: str(folder / f"{name}.jsonl") for name in ("corpus", "questions")}
    if with_logs:
        inputs["logs"] = str(folder / "logs.jsonl")
    return Config.model_validate(config.model_dump(exclude_unset=True) | inputs)
