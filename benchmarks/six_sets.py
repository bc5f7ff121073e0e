"""Runs `agentir run` on six data sets, with gold and without, and prints the tables of docs/results.md.

    AGENTIR_DATA=data python benchmarks/six_sets.py WORK_FOLDER [RUN ...]

Each corpus is encoded once, by a run with no logs, and a finished run is not repeated. Name runs,
such as `bank-gold`, to do only those. Every run is tested against the test questions' gold.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import correlation
from typing import Any, NamedTuple

from inputs import data_folder

from agentir.report.tables import Report, interval, name_of, share
from agentir.util.text import percent


class Run(NamedTuple):
    data_set: str
    labels: str
    questions: str | None


SETS = ("hotpot", "musique", "bank", "mcp", "dstc11", "stard")
RUNS = {
    f"{run.data_set}-{run.labels}": run
    for run in [
        *(Run(name, "gold", "questions.train.jsonl") for name in SETS),
        *(Run(name, "none", None) for name in SETS),
        *(Run(name, "tuned", "questions.train.jsonl") for name in SETS),
        Run("bank", "judged", "judged.train.jsonl"),
    ]
}


def agentir(*arguments: object) -> tuple[dict[str, Any], float]:
    """The command's result, and its CPU time from start to end."""
    before = os.times()
    done = subprocess.run([sys.executable, "-m", "agentir", *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    after = os.times()
    if done.returncode:
        raise SystemExit(done.returncode)
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return json.loads(done.stdout), seconds


def measure(name: str, work: Path) -> Report:
    run = RUNS[name]
    data = data_folder() / run.data_set
    index = work / f"{run.data_set}-index"
    if not (index / "retriever.json").exists():
        agentir("run", "--corpus", data / "corpus.jsonl", "--out", index)
    inputs = ["--index", index / "index", "--logs", data / "logs.train.jsonl"]
    inputs += ["--test-logs", data / "logs.test.jsonl", "--test-questions", data / "questions.test.jsonl"]
    if run.questions:
        inputs += ["--questions", data / run.questions]
    if run.labels == "tuned":
        inputs += ["--set", "train.tune_encoder=true"]
    report, seconds = agentir("run", *inputs, "--out", work / name)
    timing = work / f"{name}.seconds"
    if not report["skipped_stages"]:
        timing.write_text(f"{seconds:.0f}")
    return report | {"cpu_seconds": timing.read_text() if timing.exists() else "-"}


def score(name: str, measure: str) -> Callable[[Report], str]:
    def cell(report: Report) -> str:
        result = report["results"].get(report["saved"] if name == "saved" else name)
        return share(result[measure] if result else None)

    return cell


def best_untrained(measure: str) -> Callable[[Report], str]:
    """Each measure has its own best rival."""
    return lambda report: percent(max(r[measure] or 0 for r in report["results"].values() if r["kind"] == "rival"))


def added_by(part: str) -> Callable[[Report], str]:
    def cell(report: Report) -> str:
        gains = (percent(each["curve_gain"], signed=True) for each in report["sources"] if each["part"] == part)
        return next(gains, "-")

    return cell


def agreement(measure: str) -> Callable[[Report], str]:
    """The correlation of a measure with the curve's mean, over all the retrievers of a report."""

    def cell(report: Report) -> str:
        results = [result for result in report["results"].values() if result["kind"] != "logged"]
        return f"{correlation([r[measure] for r in results], [r['curve_mean'] for r in results]):.2f}"

    return cell


ROWS: dict[str, Callable[[Report], str]] = {
    "**Cumulative recall**": score("saved", "cumulative_recall"),
    "Best untrained": best_untrained("cumulative_recall"),
    "**The curve's mean**": score("saved", "curve_mean"),
    "Best untrained ": best_untrained("curve_mean"),
    "Interval of the gain": lambda report: interval(report["comparisons"]["lead"]["curve_gain_interval"], signed=True),
    "Of the gain, the fusion": added_by("Fusion"),
    "The document side": added_by("The document side"),
    "Protection": added_by("Protection for new evidence"),
    "The query adapter": added_by("The query adapter"),
    "With no encoder": score("no_encoder", "curve_mean"),
    "Dense mode alone": score("tuned_dense", "curve_mean"),
    "**Step recall**": score("saved", "step_recall"),
    "Best untrained  ": best_untrained("step_recall"),
    "A run with no logs": score("corpus_only", "step_recall"),
    "BM25 on the query": score("bm25_query", "step_recall"),
    "**New-evidence recall**": score("saved", "cumulative_new_recall"),
    "Best untrained   ": best_untrained("cumulative_new_recall"),
    "Dense mode alone ": score("tuned_dense", "cumulative_new_recall"),
    "Correlation of step recall with the curve's mean": agreement("step_recall"),
    "And of episode recall": agreement("recall"),
    "CPU seconds": lambda report: report["cpu_seconds"],
}


def main(work: str, *names: str) -> None:
    reports = {name: measure(name, Path(work)) for name in names or RUNS}
    lines = [["Top five", *reports], ["---", *["---:"] * len(reports)]]
    lines += [[label.strip(), *map(cell, reports.values())] for label, cell in ROWS.items()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n")
    for name, report in reports.items():
        lead = report["comparisons"]["lead"]
        saved, rival = (name_of(report["results"][lead[side]]) for side in ("of", "over"))
        print(f"{name}: saved {saved}; the best untrained is {rival}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
