"""The automatic FAISS index on a million vectors, beside exact search, and how its build scales.

python benchmarks/vector_search.py HOTPOT_INDEX WORK_FOLDER
"""

import sys
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from inputs import hotpot_requests, write_padded
from measure import Work, race, run_process, speedup

from agentir.config import Config
from agentir.retrieval.index import Index
from agentir.retrieval.loading import load_query_encoder

SIZES, TIMED_QUERIES = (100_000, 1_000_000), 40


def resident_gb() -> float:
    return psutil.Process().memory_info().rss / 1e9


def searcher(source: Path, queries: np.ndarray) -> Work:
    """`source` is our index, or the vectors for a flat one. The work gives all hits, and the memory that it added."""
    import faiss

    before = resident_gb()
    if source.is_dir():
        index = Index(source).faiss
    else:
        index = faiss.IndexFlatIP(queries.shape[1])
        index.add(np.load(source, mmap_mode="r"))
    scores = index.search(queries, 10)[0]

    def work() -> tuple[np.ndarray, float]:
        for query in queries[:TIMED_QUERIES]:
            index.search(query[None], 10)
        return scores, resident_gb() - before

    return work


def main(hotpot_index: str, work_folder: str) -> None:
    base, folder = Index(Path(hotpot_index)), Path(work_folder)
    folder.mkdir(parents=True, exist_ok=True)
    for count in SIZES:
        corpus, vectors = write_padded(base, count, folder, words_each=4)
        out, kind = folder / f"index-{count}", "auto" if count == SIZES[-1] else "ivf-pq"
        seconds, peak = run_process(
            [sys.executable, "-m", "agentir", "index", corpus, "--vectors", vectors, "--kind", kind, "--out", out]
        )
        sizes = {
            part: sum(f.stat().st_size for path in out.glob(f"{part}-*") for f in (path, *path.glob("*"))) // count
            for part in ("vectors", "faiss", "catalog", "bm25")
        }
        print(f"{count:,} documents: built in {seconds:.0f} s, peak {peak:.2f} GB; bytes each: {sizes}", flush=True)

    queries = load_query_encoder(base, Config()).encode_queries([request.query for request in hotpot_requests(base)])
    timings = race({"exact": partial(searcher, vectors, queries), "agentir": partial(searcher, out, queries)}, rounds=3)
    for name, timing in timings.items():
        print(
            f"{name}: {1000 * median(timing.seconds) / TIMED_QUERIES:.1f} ms a query, {timing.result[1]:.3f} GB resident"
        )
    recall = np.mean(timings["agentir"].result[0] >= timings["exact"].result[0][:, -1:] - 1e-5)
    ratio = speedup(timings["agentir"], timings["exact"])
    print(Index(out).manifest.tuning)
    print(f"recall@10 {recall:.3f} on {len(queries)} queries, {ratio} x the speed")


if __name__ == "__main__":
    main(*sys.argv[1:])
