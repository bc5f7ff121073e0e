"""Exact search in FAISS. Ties apart, a query's result does not depend on its batch, so recent ones are kept."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from cachetools import LRUCache

from agentir.index.ann import search_among
from agentir.index.matches import Ranking
from agentir.index.shards import SHARD_DOCUMENTS

_USUAL_DEPTH = 160  # covers a fusion's candidates and an episode's seen hits, so that one search serves every caller
_SPARE_ROWS = 8
_KEPT_ROWS = 5_000_000
_QUERIES_FOR_A_PRODUCT = 4


class Flat:
    def __init__(self, count: int, dimension: int, read_vectors: Callable[[np.ndarray], np.ndarray]) -> None:
        import faiss

        self._index = faiss.IndexFlatIP(dimension)
        self._index.codes.resize(count * self._index.code_size)  # sets the room aside, so that `add` never doubles it
        self._index.codes.resize(0)
        for start in range(0, count, SHARD_DOCUMENTS):
            self._index.add(read_vectors(np.arange(start, min(start + SHARD_DOCUMENTS, count))))
        # Left to itself, FAISS reads all the vectors again for each query, unless a batch has hundreds.
        threshold = _QUERIES_FOR_A_PRODUCT * dimension
        faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, threshold)
        self._recent: LRUCache[int, Ranking] = LRUCache(_KEPT_ROWS, lambda found: max(len(found.rows), _USUAL_DEPTH))
        self._lock = threading.Lock()

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self._index.reconstruct_batch(rows)

    def nearest_of_all(self, queries: np.ndarray, depths: Sequence[int]) -> list[Ranking]:
        keys = [hash(query.tobytes()) for query in queries]
        with self._lock:
            found = {key: self._recent[key] for key in keys if key in self._recent}
        wanted = zip(keys, queries, depths, strict=True)
        new = {key: query for key, query, depth in wanted if not self._reaches(found.get(key), depth)}
        if new:
            rankings = self._search(np.stack(list(new.values())), max(_USUAL_DEPTH, *depths))
            found.update(zip(new, rankings, strict=True))
            with self._lock:
                self._recent.update((key, found[key]) for key in new if len(found[key].rows) <= _KEPT_ROWS)
        return list(map(partial(self._cut, deepest=max(depths)), queries, map(found.__getitem__, keys), depths))

    def nearest(self, query: np.ndarray, k: int, allowed: np.ndarray) -> Ranking:
        import faiss

        scores, rows = search_among(self._index, query, k, allowed, faiss.SearchParameters())
        return Ranking(rows[rows >= 0], scores[rows >= 0])

    def _reaches(self, found: Ranking | None, depth: int) -> bool:
        return found is not None and len(found.rows) >= min(depth + _SPARE_ROWS, self._index.ntotal)

    def _cut(self, query: np.ndarray, found: Ranking, depth: int, deepest: int) -> Ranking:
        """Where the cut falls among equal vectors, FAISS picks which stay, as it did for stored runs."""
        if depth < len(found.rows) and found.scores[depth - 1] == found.scores[depth]:
            found = self._scored(query, self._index.search(query[None], deepest)[1][0])
        return Ranking(found.rows[:depth].astype(np.int64), found.scores[:depth].copy())

    def _search(self, queries: np.ndarray, depth: int) -> list[Ranking]:
        _, all_rows = self._index.search(queries, min(depth + _SPARE_ROWS, self._index.ntotal))
        return list(map(self._scored, queries, all_rows))

    def _scored(self, query: np.ndarray, rows: np.ndarray) -> Ranking:
        """A matrix product rounds in a way that varies with the batch, so its best rows are scored again."""
        scores = np.einsum("rd,d->r", self.vectors(rows), query)
        best = np.lexsort((-rows, -scores))  # ties in FAISS's own order
        return Ranking(rows[best].astype(np.int32), scores[best])
