"""How labelling without gold grows with an episode's length.

AGENTIR_DATA=data python benchmarks/long_episode.py HOTPOT_INDEX
"""

import sys
import time
from itertools import islice

from inputs import hotpot
from msgspec import to_builtins

import agentir
from agentir import Index, Step
from agentir.records import Trajectory


def as_log(steps: list[Step]) -> list[object]:
    return [to_builtins(Trajectory("long", "What do all of these have in common?", steps=tuple(steps)))]


def seconds_to_label(steps: list[Step], warm_up: list[Step], path: str) -> float:
    """With an index of its own, so that no vector is remembered from another length."""
    index = Index.open(path)
    agentir.label(agentir.read_episodes(as_log(warm_up), index), index)
    reading = time.process_time()
    agentir.read_episodes(as_log(warm_up[:1]), index)
    overhead = time.process_time() - reading
    started = time.process_time()
    examples = agentir.label(agentir.read_episodes(as_log(steps), index), index)
    seconds = time.process_time() - started - overhead
    print(
        f"{len(steps)} searches: {len(examples)} rows in {seconds:.1f} s of CPU, beside {overhead:.1f} s for the corpus"
    )
    return seconds


def main(path: str) -> None:
    episodes = agentir.read_episodes(
        hotpot() / "logs.train.jsonl", Index.open(path), questions=hotpot() / "questions.train.jsonl"
    )
    searches = (step for episode in episodes for step in episode.trajectory.steps if step.is_search)
    steps = list(islice(searches, 1000))
    warm_up = list(islice(searches, 20))
    short, long = (seconds_to_label(steps[:count], warm_up, path) for count in (200, 1000))
    print(f"{long / short:.1f} times as long.")


if __name__ == "__main__":
    main(*sys.argv[1:])
