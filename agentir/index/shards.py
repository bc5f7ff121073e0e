"""Document vectors on disk. They are the only vector cache.

A shard holds vectors keyed by a hash of their text. Its name is the encoder's fingerprint and its own
checksum, so the shards that a killed build left behind can be trusted with no manifest.
"""

import hashlib
import io
import os
import struct
import zipfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from agentir.records import Document
from agentir.util.storage import atomic_file, file_digest

SHARD_DOCUMENTS = 2048

_READ_BINARY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def text_key(document: Document) -> str:
    return hashlib.sha256(document.content.encode(errors="replace")).hexdigest()[:32]


def shard_paths(folder: Path, fingerprint: str) -> list[Path]:
    """Newest first, since a later vector of the same text is a correction."""
    paths = folder.glob(f"vectors-{fingerprint[:16]}-*.npz")
    return sorted(paths, key=lambda path: (-path.stat().st_mtime_ns, path.name))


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
        self._paths = [str(path.absolute()) for path in paths]
        self._places = places
        self.dimension = dimension
        self._start = cache(lambda shard: _first_vector_offset(Path(self._paths[shard])))

    def __len__(self) -> int:
        return len(self._places)

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = self._places[rows]
        size = 4 * self.dimension
        order = np.lexsort((places[:, 1], places[:, 0]))
        shards, positions = places[order].T
        starts = np.flatnonzero((np.diff(shards, prepend=-1) != 0) | (np.diff(positions, prepend=-2) != 1))
        runs = np.stack([shards[starts], positions[starts], np.diff(starts, append=len(rows))], axis=1)
        data = b"".join(self._read_run(shard, first * size, count * size) for shard, first, count in runs.tolist())
        return np.frombuffer(data, dtype="<f4").reshape(len(rows), self.dimension)[order.argsort()]

    def _read_run(self, shard: int, offset: int, length: int) -> bytes:
        """No file stays open, since a large index has more shards than a process may have files."""
        descriptor = os.open(self._paths[shard], _READ_BINARY)
        try:
            os.lseek(descriptor, self._start(shard) + offset, os.SEEK_SET)
            return os.read(descriptor, length)
        finally:
            os.close(descriptor)


def _first_vector_offset(path: Path) -> int:
    """`savez` stores each array uncompressed, after a zip header and an npy header."""
    with path.open("rb") as file:
        file.seek(zipfile.ZipFile(file).getinfo("vectors.npy").header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        return file.tell()
