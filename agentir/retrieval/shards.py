"""Document vectors on disk. They are the only vector cache.

A shard holds vectors keyed by a hash of their text. Its name is the encoder's fingerprint and its own
checksum, so the shards that a killed build left behind can be trusted with no manifest.
"""

import hashlib
import io
import struct
import zipfile
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from agentir.records import Document
from agentir.storage import atomic_file, file_digest

SHARD_DOCUMENTS = 2048


def text_key(document: Document) -> str:
    return hashlib.sha256(document.content.encode(errors="replace")).hexdigest()[:32]


def shard_paths(folder: Path, fingerprint: str) -> list[Path]:
    return sorted(folder.glob(f"vectors-{fingerprint[:16]}-*.npz"))


def write_shard(folder: Path, fingerprint: str, keys: list[str], vectors: np.ndarray) -> Path:
    buffer = io.BytesIO()
    np.savez(buffer, keys=np.array(keys, dtype="S32"), vectors=np.ascontiguousarray(vectors, dtype="<f4"))
    path = folder / f"vectors-{fingerprint[:16]}-{hashlib.sha256(buffer.getvalue()).hexdigest()[:32]}.npz"
    with atomic_file(path) as file:
        file.write(buffer.getvalue())
    return path


def is_whole(path: Path) -> bool:
    return path.is_file() and path.stem.endswith(file_digest(path)[:32])


def shard_keys(path: Path) -> np.ndarray:
    """A whole shard's keys, 16 bytes each."""
    with np.load(path, allow_pickle=False) as shard:
        return np.frombuffer(bytes.fromhex(shard["keys"].tobytes().decode()), dtype="S16")


class ShardReader:
    """Reads vectors by row. `places` gives each row's shard, and its position there."""

    def __init__(self, paths: Sequence[Path], places: np.ndarray, dimension: int) -> None:
        self._paths, self._places, self.dimension = paths, places, dimension
        self._start = cache(lambda shard: _first_vector_offset(paths[shard]))

    def __len__(self) -> int:
        return len(self._places)

    def read(self, rows: np.ndarray) -> np.ndarray:
        places, vectors = self._places[rows], np.empty((len(rows), self.dimension), dtype="<f4")
        order = np.lexsort((places[:, 1], places[:, 0]))
        shards, positions = places[order].T
        breaks = np.flatnonzero((np.diff(shards) != 0) | (np.diff(positions) != 1)) + 1
        for start, stop in pairwise([0, *breaks.tolist(), len(rows)] if len(rows) else []):  # each is one read
            shard = int(shards[start])
            with self._paths[shard].open("rb", buffering=0) as file:
                file.seek(self._start(shard) + int(positions[start]) * self.dimension * 4)
                file.readinto(vectors[start:stop].data)
        return vectors[order.argsort()]


def _first_vector_offset(path: Path) -> int:
    """`savez` stores each array uncompressed, after a zip header and an npy header."""
    with path.open("rb") as file:
        file.seek(zipfile.ZipFile(file).getinfo("vectors.npy").header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        return file.tell()
