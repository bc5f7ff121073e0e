"""Step recall on bank's test files, against the number of training episodes that have gold.

AGENTIR_DATA=data python benchmarks/review_curve.py BANK_INDEX

The other episodes keep the evidence that is inferred from their logs. The set's own gold stands in for a reviewer. In
the rows that say so, it is cut to the documents that the review page would list.
"""

import random
import sys
from collections.abc import Sequence
from statistics import fmean

from inputs import data_folder
from msgspec.structs import replace

import agentir
from agentir import Episode, Index
from agentir.synth.hindsight import HindsightPools
from agentir.synth.review import most_useful_first
from agentir.util.text import percent

COUNTS = (0, 5, 10, 20, 30, 45)
RANDOM_ORDERS = 3
POOL = 60


def main(folder: str) -> None:
    index = Index.open(folder)
    data = data_folder() / "bank"
    training, test = (
        agentir.read_episodes(data / f"logs.{part}.jsonl", index, questions=data / f"questions.{part}.jsonl")
        for part in ("train", "test")
    )
    inferred = {each.trajectory.id: each for each in agentir.read_episodes(data / "logs.train.jsonl", index)}

    def step_recall(reviewed: Sequence[Episode]) -> float:
        episodes = inferred | {episode.trajectory.id: episode for episode in reviewed}
        tuned = agentir.fit(agentir.label(episodes.values(), index), index)
        return agentir.compare({"tuned": tuned}, test)["tuned"]["step_recall"]

    ordered = most_useful_first(training, index)
    pools = HindsightPools(ordered, index, POOL)
    listed = [
        replace(episode, evidence={doc.source_id: 1.0 for doc in pools[number] if doc.source_id in episode.evidence})
        for number, episode in enumerate(ordered)
    ]
    shuffled = [random.Random(seed).sample(training, len(training)) for seed in range(RANDOM_ORDERS)]
    print(f"| Episodes with gold | {' | '.join(map(str, COUNTS))} |")
    for name, orders in {"Review's order": [ordered], "Only listed": [listed], "Random order": shuffled}.items():
        distinct = (orders if 0 < count < len(training) else orders[:1] for count in COUNTS)
        means = (fmean(step_recall(order[:n]) for order in some) for n, some in zip(COUNTS, distinct, strict=True))
        print(f"| {name} | {' | '.join(map(percent, means))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
