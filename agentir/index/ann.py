"""Chooses, builds and searches an approximate FAISS index. Its candidates are rescored with exact vectors."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from agentir.errors import AgentIRError
from agentir.index.matches import Ranking
from agentir.index.shards import ShardReader
from agentir.settings import VectorSettings
from agentir.util.progress import log, progress_bar

FLAT = "Flat"
RECALL_DEPTH = 10

_LARGEST_FLAT, _LARGEST_HNSW = 100_000, 250_000
_BLOCK = 16_384
_TRAINING_POINTS_PER_LIST = 40


class Plan(NamedTuple):
    factory: str
    bytes: int


class Tuning(Struct, frozen=True):
    """How to search an approximate index, and the recall@10 against exact search that this gave."""

    factory: str
    parameters: str
    rescored: int
    recall: float


def plan_index(count: int, dimension: int, config: VectorSettings) -> Plan:
    """The first kind that suits the corpus's size and fits the memory budget."""
    import psutil

    lists = max(1, min(2 ** round(math.log2(count) / 2), count // _TRAINING_POINTS_PER_LIST))
    factories = {"flat": FLAT, "hnsw": "HNSW32", "ivf-sq": f"IVF{lists},SQ8", "ivf-pq": _pq(lists, dimension, 2)}
    budget = config.memory_gb * 1e9 if config.memory_gb else psutil.virtual_memory().total / 2
    if config.kind == "auto":
        suited = [_pq(lists, dimension, numbers_per_code) for numbers_per_code in (2, 4, 8)]
        if count <= _LARGEST_HNSW:
            suited = [FLAT if count <= _LARGEST_FLAT else factories["hnsw"], factories["ivf-sq"], *suited]
    else:
        suited = [factories.get(config.kind.lower(), config.kind)]
    plans = [Plan(factory, count * _bytes_per_vector(factory, dimension)) for factory in suited]
    plan = next((plan for plan in plans if plan.bytes <= budget), None)
    if plan:
        return plan
    raise AgentIRError(
        f"A {plans[-1].factory} index of {count:,} vectors needs {plans[-1].bytes / 1e9:.3g} GB, and the budget is "
        f"{budget / 1e9:.3g} GB. Raise vectors.memory_gb, or choose a smaller vectors.kind."
    )


def _pq(lists: int, dimension: int, numbers_per_code: int) -> str:
    return f"IVF{lists},PQ{dimension // math.gcd(dimension, numbers_per_code)}x4fs"


def _bytes_per_vector(factory: str, dimension: int) -> int:
    """Codes, with 8 bytes of id in an inverted list and about 8 for each link of a graph."""
    import faiss

    if factory == FLAT:
        return 4 * dimension
    index = _empty_index(factory, dimension)
    if hasattr(index, "hnsw"):
        return faiss.downcast_index(index.storage).sa_code_size() + 4 * index.hnsw.nb_neighbors(0) + 16
    inverted = faiss.try_extract_index_ivf(index)
    return inverted.code_size + 8 if inverted else getattr(index, "code_size", 4 * dimension)


def _empty_index(factory: str, dimension: int) -> Any:
    import faiss

    try:
        return faiss.index_factory(dimension, factory, faiss.METRIC_INNER_PRODUCT)
    except RuntimeError as error:
        raise AgentIRError(
            f"vectors.kind: FAISS cannot make '{factory}' ({_cause(error)}). "
            "Give auto, flat, hnsw, ivf-sq, ivf-pq or a factory string."
        ) from None


def _cause(error: RuntimeError) -> str:
    return re.sub(r"^.*?:\d+: ", "", str(error).strip())


class Approximate:
    def __init__(self, index: Any, vectors: ShardReader, parameters: str, rescored: int) -> None:
        import faiss

        if parameters:
            faiss.ParameterSpace().set_index_parameters(index, parameters)
        self._index = index
        self._vectors = vectors
        self._rescored = rescored

    def nearest(self, query: np.ndarray, k: int, allowed: np.ndarray | None = None) -> Ranking:
        """With exact scores. Under a filter there may be fewer than `k`."""
        found = self._candidates(query, k + self._rescored, allowed)
        exact = np.einsum("rd,d->r", self._vectors.read(found), query)
        best = np.lexsort((found, -exact))[:k]
        return Ranking(found[best], exact[best])

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and rows as FAISS gives them, with a short list padded."""
        scores = np.full((len(queries), k), -np.inf, np.float32)
        rows = np.full((len(queries), k), -1)
        for number, query in enumerate(queries):
            found = self.nearest(query, k)
            scores[number, : len(found.rows)] = found.scores
            rows[number, : len(found.rows)] = found.rows
        return scores, rows

    def _candidates(self, query: np.ndarray, count: int, allowed: np.ndarray | None) -> np.ndarray:
        """The narrower the filter, the further the search looks, so that it meets as many allowed rows."""
        import faiss

        index = self._index
        if allowed is None:
            return _found(index.search(query[None], count)[1])
        effort = len(allowed) / max(int(np.count_nonzero(allowed)), 1)
        if isinstance(index, faiss.IndexIVF):
            options = faiss.SearchParametersIVF(nprobe=min(index.nlist, round(index.nprobe * effort)))
        elif isinstance(index, faiss.IndexHNSW):
            options = faiss.SearchParametersHNSW(efSearch=round(max(index.hnsw.efSearch, count) * effort))
        else:
            rows = _found(index.search(query[None], min(index.ntotal, round(2 * count * effort)))[1])
            return rows[allowed[rows]][:count]
        return _found(search_among(index, query, count, allowed, options)[1])


def search_among(index: Any, query: np.ndarray, k: int, allowed: np.ndarray, options: Any) -> tuple[Any, Any]:
    import faiss

    bits = np.packbits(allowed, bitorder="little")
    selector = faiss.IDSelectorBitmap(bits)  # FAISS holds no reference to either
    options.sel = selector
    return index.search(query[None], k, params=options)


def _found(rows: np.ndarray) -> np.ndarray:
    """FAISS pads a short list with -1."""
    return rows[rows >= 0]


def build_approximate(path: Path, factory: str, vectors: ShardReader, queries: np.ndarray, target: float) -> Tuning:
    """Write the index, and find the least effort with which `queries` reach the `target` recall."""
    import faiss

    index = _empty_index(factory, vectors.dimension)
    depth = min(RECALL_DEPTH, len(vectors))
    exact = faiss.ResultHeap(len(queries), depth, keep_max=True)
    try:
        _train(index, vectors)
        for start, block in _blocks(vectors):
            index.add(block)
            scores, rows = faiss.knn(queries, block, min(depth, len(block)), faiss.METRIC_INNER_PRODUCT)
            exact.add_result(scores, rows + start)
        faiss.write_index(index, str(path))
    except RuntimeError as error:
        raise AgentIRError(f"FAISS cannot build '{factory}' ({_cause(error)}). Choose another vectors.kind.") from None
    exact.finalize()
    for parameters, rescored in _efforts(index):
        scores, _ = Approximate(index, vectors, parameters, rescored).search(queries, depth)
        recall = float(np.mean(scores >= exact.D[:, -1:] - 1e-5))  # by score, since copies of a text tie
        if recall >= target:
            break
    else:
        log.warning("%s reaches a recall of only %.3f. A larger vectors.kind would find more.", factory, recall)
    return Tuning(factory, parameters, rescored, recall)


def _train(index: Any, vectors: ShardReader) -> None:
    import faiss

    if index.is_trained:
        return
    inverted = faiss.try_extract_index_ivf(index)
    size = min(len(vectors), max(_BLOCK, _TRAINING_POINTS_PER_LIST * (inverted.nlist if inverted else 0)))
    index.train(vectors.read(np.random.default_rng(0).choice(len(vectors), size, replace=False)))


def _blocks(vectors: ShardReader) -> Iterator[tuple[int, np.ndarray]]:
    with progress_bar("Building the FAISS index", len(vectors), "vectors") as bar:
        for start in range(0, len(vectors), _BLOCK):
            block = vectors.read(np.arange(start, min(start + _BLOCK, len(vectors))))
            yield start, block
            bar.update(len(block))


def _efforts(index: Any) -> Iterator[tuple[str, int]]:
    """Search settings and how many extra candidates to rescore, cheapest first."""
    import faiss

    inverted = faiss.try_extract_index_ivf(index)
    for step in range(13):
        effort = round(16 * 1.5**step)
        if inverted:
            probes = min(inverted.nlist, effort * max(1, inverted.nlist // 2048))
            yield f"nprobe={probes}", max(30, effort // 3)
        else:
            yield (f"efSearch={2 * effort}", 10) if hasattr(index, "hnsw") else ("", effort)
