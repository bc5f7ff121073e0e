"""The automatic FAISS index on a million vectors, beside exact search, and how its build scales.

python benchmarks/vector_search.py HOTPOT_INDEX WORK_FOLDER
"""

import os
import sys
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from inputs import hotpot_requests, write_padded
from measure import Work, race, run_process, speedup

from agentir.commands.assembly import load_query_encoder
from agentir.config import Config
from agentir.index.index import Index

LARGE, TIMED_QUERIES = 1_000_000, 40


def resident_gb() -> float:
    return psutil.Process().memory_info().rss / 1e9


def searcher(source: Path, queries: np.ndarray) -> Work:
    """`source` is our index, or the vectors for a flat one. The work gives all hits, and the memory that it added."""
    import faiss

    before = resident_gb()
    if source.is_dir():
        index: Any = Index.open(source).parts.approximate
    else:
        index = faiss.IndexFlatIP(queries.shape[1])
        index.add(np.load(source, mmap_mode="r"))
    scores = index.search(queries, 10)[0]

    def work() -> tuple[np.ndarray, float]:
        for query in queries[:TIMED_QUERIES]:
            index.search(query[None], 10)
        return scores, resident_gb() - before

    return work


def build(base: Index, count: int, kind: str, folder: Path) -> None:
    corpus, vectors = write_padded(base, count, folder, words_each=4)
    out, before = folder / f"index-{count}", os.times()
    command = [sys.executable, "-m", "agentir", "index", corpus, "--vectors", vectors, "--kind", kind, "--out", out]
    seconds, peak = run_process(command)
    cpu = os.times().children_user + os.times().children_system - before.children_user - before.children_system
    print(f"{count:,} documents: built in {seconds:.0f} s, {cpu:.0f} s of CPU, peak {peak:.2f} GB")
    for part in ("vectors", "faiss", "catalog", "bm25"):
        size = sum(file.stat().st_size for path in out.glob(f"{part}-*") for file in (path, *path.glob("*")))
        print(f"  {part}: {size / count:.0f} bytes a document", flush=True)


def main(hotpot_index: str, work_folder: str) -> None:
    """Builds that the work folder already holds are not made again."""
    base, folder = Index.open(Path(hotpot_index)), Path(work_folder)
    folder.mkdir(parents=True, exist_ok=True)
    for count, kind in ((LARGE, "auto"), (LARGE // 10, "ivf-pq")):
        if not (folder / f"index-{count}/index.json").exists():
            build(base, count, kind, folder)

    queries = load_query_encoder(base, Config()).encode_queries([request.query for request in hotpot_requests(base)])
    sources = {"exact": folder / f"vectors-{LARGE}.npy", "agentir": folder / f"index-{LARGE}"}
    timings = race({name: partial(searcher, source, queries) for name, source in sources.items()}, rounds=3)
    for name, timing in timings.items():
        milliseconds = 1000 * median(timing.seconds) / TIMED_QUERIES
        print(f"{name}: {milliseconds:.1f} ms a query, {timing.result[1]:.3f} GB resident")
    recall = np.mean(timings["agentir"].result[0] >= timings["exact"].result[0][:, -1:] - 1e-5)
    ratio = speedup(timings["agentir"], timings["exact"])
    print(Index.open(sources["agentir"]).stored.manifest.tuning)
    print(f"recall@10 {recall:.3f} on {len(queries)} queries, {ratio} x the speed")


if __name__ == "__main__":
    main(*sys.argv[1:])
