"""What `agentir run` costs on HotpotQA's corpus, with the documents' vectors at hand.

    AGENTIR_DATA=data python benchmarks/fit_cost.py INDEX growth 2000 20000
    AGENTIR_DATA=data python benchmarks/fit_cost.py INDEX retrain

`growth` runs so many episodes that a rule generates. `retrain` runs ten elevenths of the real logs, and then
all of them in the same folder.
"""

import json
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from inputs import hotpot
from measure import run_process

from agentir import Hit, Index, Step
from agentir.logs.reader import write_trajectories
from agentir.records import Trajectory
from agentir.util.linefile import write_lines
from agentir.util.text import percent


def run(name: str, out: Path, *arguments: object) -> float:
    """Print what a run cost and scored, and give its CPU seconds."""
    before = os.times()
    command = [sys.executable, "-m", "agentir", "run", *arguments, "--out", out]
    _, peak = run_process(command)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    report = json.loads((out / "report.json").read_text())
    recall = percent(report["results"][report["saved"]]["step_recall"])
    print(f"{name}: {seconds:.0f} CPU seconds, {peak:.2f} GB, step recall {recall}", flush=True)
    return seconds


def generated(index: Index, count: int) -> Iterator[tuple[Trajectory, list[str]]]:
    """Episodes of two searches, with their gold. Documents are asked about as often as Zipf's law says."""
    chance = random.Random(0)
    documents = list(index.whole_documents())
    chance.shuffle(documents)
    popularity = list(accumulate(1 / rank for rank in range(10, len(documents) + 10)))

    def words(text: str, most: int) -> str:
        return " ".join(chance.choices(text.split() or ["nothing"], k=most))

    for number in range(count):
        gold = chance.choices(documents, cum_weights=popularity, k=2)
        steps = []
        for wanted in gold:
            shown = [wanted, *chance.sample(documents, 4)][chance.random() < 0.3 :]
            hits = tuple(Hit(each.id, title=each.title, text=each.text) for each in shown)
            reasoning = f"{words(wanted.text, 10)} {words(chance.choice(documents).text, 30)}"
            steps.append(Step(words(wanted.content, 6), reasoning, hits))
        question = " ".join(words(each.content, 8) for each in gold)
        yield Trajectory(str(number), question, str(number), steps=tuple(steps)), [each.id for each in gold]


def growth(index: Path, folder: Path) -> None:
    for count in map(int, sys.argv[3:]):
        episodes = list(generated(Index.open(index), count))
        write_trajectories(folder / "logs.jsonl", (episode for episode, _ in episodes))
        questions = ({"id": each.id, "question": each.question, "gold_ids": gold} for each, gold in episodes)
        write_lines(folder / "questions.jsonl", questions)
        inputs = ["--index", index, "--logs", folder / "logs.jsonl", "--questions", folder / "questions.jsonl"]
        run(f"{count:,} episodes", folder / str(count), *inputs)


def retrain(index: Path, folder: Path) -> None:
    lines = (hotpot() / "logs.train.jsonl").read_bytes().splitlines(keepends=True)
    inputs = ["--index", index, "--logs", folder / "logs.jsonl", "--questions", hotpot() / "questions.train.jsonl"]
    seconds = []
    for count in (len(lines) * 10 // 11, len(lines)):
        (folder / "logs.jsonl").write_bytes(b"".join(lines[:count]))
        seconds.append(run(f"{count} episodes", folder / "run", *inputs))
    print(f"{seconds[1] / seconds[0]:.2f} of the first run's CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"growth": growth, "retrain": retrain}[sys.argv[2]](Path(sys.argv[1]), Path(temporary))
