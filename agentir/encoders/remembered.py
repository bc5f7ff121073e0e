"""The vectors of recent requests, by a hash of all that decides each. They can be saved for a later run."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from agentir.util.storage import atomic_file

_FORMAT = "agentir.request-vectors.v1"
_MOST_BYTES = 128_000_000
_BYTES_BESIDE_A_VECTOR = 400


class RememberedVectors:
    def __init__(self) -> None:
        self._vectors: LRUCache[int, np.ndarray] = LRUCache(_MOST_BYTES, lambda v: v.nbytes + _BYTES_BESIDE_A_VECTOR)
        self._lock = threading.Lock()

    def among(self, keys: Iterable[int]) -> dict[int, np.ndarray]:
        with self._lock:
            return {key: self._vectors[key] for key in keys if key in self._vectors}

    def add(self, keys: Iterable[int], vectors: np.ndarray) -> None:
        with self._lock:
            self._vectors.update(zip(keys, map(np.copy, vectors), strict=True))

    def save(self, path: Path, encoder: str) -> None:
        with self._lock:
            kept = dict(self._vectors)
        arrays = {"keys": np.array(list(kept), dtype=np.uint64), "vectors": np.array(list(kept.values()))}
        with atomic_file(path) as file:
            file.write(save(arrays, {"format": _FORMAT, "encoder": encoder}))

    def load(self, path: Path, encoder: str) -> None:
        """A file that is missing, damaged or another encoder's only means that its requests are encoded again."""
        with suppress(OSError, SafetensorError), safe_open(path, "numpy") as stored:
            if stored.metadata() == {"format": _FORMAT, "encoder": encoder}:
                self.add(stored.get_tensor("keys").tolist(), stored.get_tensor("vectors"))
