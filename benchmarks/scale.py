"""The default retriever on a million documents beside 26,000, and the cost of an update beside that of a build.

    AGENTIR_DATA=data python benchmarks/scale.py WORK_FOLDER build|search|exact|update

WORK_FOLDER is that of `six_sets.py`, after its run `hotpot-gold`.
"""

import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from inputs import hotpot_episodes, step_recalls, write_padded
from measure import Work, race, run_process, speedup, spread
from msgspec.structs import replace

import agentir
from agentir import Index
from agentir.config import Config
from agentir.index import lexicon
from agentir.index.stored import StoredParts
from agentir.report.tables import interval
from agentir.serve.served import Served
from agentir.util.linefile import write_lines
from agentir.util.text import percent

LARGE, UPDATED, CHANGED = 1_000_000, 100_000, 100
WORDS_EACH = 30  # from each of three documents, which gives the padding the real ones' length
TIMED, ROUNDS = 60, 3
FILTERS = {"no filter": None, "a half": {"half": 0}, "a hundredth": {"part": 7}, "a ten-thousandth": {"small": 7}}


def padded(work: Path, count: int) -> tuple[Path, Path]:
    return write_padded(Index.open(work / "hotpot-index"), count, work, WORDS_EACH)


def build(work: Path) -> None:
    for count in (len(Index.open(work / "hotpot-index")), LARGE):
        corpus, vectors = padded(work, count)
        command = [
            sys.executable,
            "-m",
            "agentir",
            "index",
            corpus,
            "--vectors",
            vectors,
            "--out",
            work / f"scale-{count}",
        ]
        seconds, peak = run_process(command)
        print(f"{count:,} documents: built in {seconds:.0f} s, with a peak of {peak:.2f} GB", flush=True)


def opened(work: Path, count: int) -> agentir.Retriever:
    return agentir.load(work / f"scale-{count}", model=work / "hotpot-gold")


def searcher(work: Path, count: int, conditions: dict[str, int] | None) -> Work:
    """Each round has new searches, one at a time and in their episodes' order."""
    retriever = opened(work, count)
    episodes = hotpot_episodes(Index.open(work / "hotpot-index"))
    requests = (replace(request, filter=conditions) for episode in episodes for request in episode.requests)
    retriever.search(list(islice(requests, 4)))
    return lambda: [len(retriever.search([request])) for request in islice(requests, TIMED)]


def search(work: Path) -> None:
    small = len(Index.open(work / "hotpot-index"))
    for name, conditions in FILTERS.items():
        timings = race({str(count): partial(searcher, work, count, conditions) for count in (small, LARGE)}, ROUNDS)
        each = [f"{1000 * median(t.seconds) / TIMED:.0f} ms and {t.peak_gb:.2f} GB" for t in timings.values()]
        print(f"{name}: {' against '.join(each)}, {speedup(*timings.values())} times as long", flush=True)


def exact(work: Path) -> None:
    episodes = hotpot_episodes(Index.open(work / "hotpot-index"))
    default = step_recalls(opened(work, LARGE), episodes)
    lexicon._LARGEST_SCORED_IN_FULL = LARGE
    StoredParts.approximate = None  # type: ignore[assignment]
    in_full = step_recalls(opened(work, LARGE), episodes)
    bounds = interval(default.gain_over(in_full)["step_gain_interval"], signed=True)
    print(f"Step recall {percent(default.step_recall)}, against {percent(in_full.step_recall)} exact ({bounds})")


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def update(work: Path) -> None:
    """Each side loads the model, in a process that has already imported all that it needs."""
    corpus, vectors = padded(work, UPDATED)
    real = Index.open(work / "hotpot-index")
    real.encoder.encode_queries(["warm"])
    out = work / "updated"
    shares: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        shutil.rmtree(out, ignore_errors=True)
        first = seconds_of(partial(agentir.build_index, corpus, out=out, vectors={"file": vectors}))
        time.sleep(2)  # a server's index is older than its updates
        served = Served(out, Config(), None)
        for number, name in enumerate(["with their vectors", "encoded", "deleted"]):
            chosen = real.documents[number * CHANGED :][:CHANGED]
            changed = [replace(each, text=f"{each.text} Revised.") for each in chosen]
            write_lines(work / "changed.jsonl", changed)
            np.save(work / "changed.npy", real.encoder.encode_documents(changed))
            change = partial(agentir.build_index, work / "changed.jsonl", out=out, add=True)
            if name == "deleted":
                change = partial(agentir.build_index, None, out=out, delete=[each.id for each in chosen])
            elif name == "with their vectors":
                change = partial(change, vectors={"file": work / "changed.npy"})
            shares.setdefault(name, []).append(100 * seconds_of(change) / first)
            reopening = seconds_of(partial(Served, out, Config(), None, served))
            shares.setdefault("reopened by a server", []).append(100 * reopening / first)
    for name, values in shares.items():
        print(f"{CHANGED} documents, {name}: {spread(values, 1)}% of a first build of {first:.0f} s")


if __name__ == "__main__":
    {"build": build, "search": search, "exact": exact, "update": update}[sys.argv[2]](Path(sys.argv[1]))
