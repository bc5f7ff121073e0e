"""Runs the grid and writes its report. The first cell is the baseline."""

import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from agentir.commands.ablation import live
from agentir.commands.ablation.grid import Cell, cells_of, describe, is_live
from agentir.commands.ablation.work import Workshop
from agentir.commands.rollouts import check_live_settings
from agentir.commands.run import has_no_inputs, with_demo_inputs
from agentir.config import Config
from agentir.evaluation.changes import changed_steps
from agentir.evaluation.live import compare_scores
from agentir.evaluation.replay import EpisodeScore, breakdown, by_agent, summarize
from agentir.llm.account import Account
from agentir.records import Episode
from agentir.report.files import write_report
from agentir.report.verdict import grid_caveats, grid_verdict
from agentir.util.outputs import check_output_folder, claim_folder
from agentir.util.progress import log


def ablate(config: Config, out: Path, estimate_only: bool = False) -> dict[str, Any]:
    started, cells = time.monotonic(), cells_of(config)
    check_output_folder(out, "ablation")
    if is_demo := has_no_inputs(config):
        config = with_demo_inputs(config, with_logs=True)
    for cell in cells if is_live(config) else ():
        check_live_settings(cell.settings(config))
    workshop = Workshop(config, cells, out)
    questions = live.live_questions(workshop, any(cell.trained for cell in cells)) if is_live(config) else []
    plan = {
        "cells": len(cells),
        "estimated_seconds": round(workshop.estimate(cells)),
        "live_episodes": len(cells) * len(questions),
    }
    waiting = f", and up to {plan['live_episodes']:,} live episodes at the server's speed" * bool(questions)
    log.info("%d cells: about %.1f minutes of work are left%s.", len(cells), plan["estimated_seconds"] / 60, waiting)
    if estimate_only:
        return plan

    with claim_folder(out, "ablation"):
        facts = _play(workshop, cells, questions, out) if questions else _replay(workshop, cells)
        facts |= {
            **plan,
            "baseline": _name(0),
            "k": config.eval.k,
            "demo": is_demo,
            "model": ", ".join(config.grid.model) or workshop.corpus.model,
            "index": {"documents": len(workshop.corpus.documents)},
            "config": workshop.config.model_dump(),
            "agentir": metadata.version("agentir"),
            "seconds": round(time.monotonic() - started, 1),
        }
        report = {"format": "agentir.ablation.v1", "helped": None, "verdict": grid_verdict(facts), **facts}
        write_report(out, report := report | {"caveats": grid_caveats(facts)})
    return report


def _replay(workshop: Workshop, cells: list[Cell]) -> dict[str, Any]:
    scores, finished = zip(*(workshop.replay(cell) for cell in _announced(cells)), strict=True)
    (episodes, evidence), seed = workshop.test, workshop.config.seed
    plain, shared = [score.plain for score in scores], [episodes] * len(cells)
    facts = _compare(cells, shared, plain, seed)
    best = list(facts["results"]).index(facts["best"])
    changes = changed_steps(episodes, plain[0], plain[best], workshop.index(None).title)
    skipping = scores[0].skipping and _compare(cells, shared, [score.skipping for score in scores], seed)["results"]
    return facts | {
        "skip_seen": skipping or None,
        "changes": {"from": _name(0), "to": facts["best"], **changes},
        "evidence": evidence,
        "data": workshop.split.summary,
        "episode_ids": [episode.trajectory.id for episode in episodes],
        "reused_cells": sum(finished),
    }


def _play(workshop: Workshop, cells: list[Cell], questions: list, out: Path) -> dict[str, Any]:
    account = Account(workshop.config, out)
    runs = [live.play(workshop, cell, questions, account, out) for cell in _announced(cells)]
    facts = _compare(cells, [run.episodes for run in runs], [run.scores for run in runs], workshop.config.seed)
    for result, run in zip(facts["results"].values(), runs, strict=True):
        paired = compare_scores(runs[0].questions, run.questions, workshop.config.seed)["metrics"]
        result |= {"cost": run.summary, "accuracy": run.summary["accuracy"], "against_baseline": paired}
    return facts | {"skip_seen": None, "changes": None, "usage": account.summary()}


def _compare(
    cells: list[Cell], episodes: Sequence[Sequence[Episode]], scores: Sequence[Sequence[EpisodeScore]], seed: int
) -> dict[str, Any]:
    results = {}
    for number, cell in enumerate(cells):
        retriever, given = describe(cell, cells)
        summary = breakdown(episodes[number], scores[number], by_agent(episodes[number]), seed, scores[0])
        results[_name(number)] = {
            "retriever": retriever,
            "input": given,
            "trained": bool(cell.trained),
            "cell": cell._asdict(),
            **summary,
        }
    best = max(range(len(cells)), key=lambda number: results[_name(number)]["recall"])
    for number, result in enumerate(results.values()):
        result["within_noise_of_best"] = summarize(episodes[number], scores[number], seed, scores[best])["within_noise"]
    per_episode = {name: [score.recall for score in values] for name, values in zip(results, scores, strict=True)}
    return {"results": results, "best": _name(best), "per_episode": per_episode}


def _announced(cells: list[Cell]) -> Any:
    for number, cell in enumerate(cells, 1):
        log.info("Cell %d of %d: %s, given %s.", number, len(cells), *describe(cell, cells))
        yield cell


def _name(number: int) -> str:
    return f"cell_{number + 1}"
