"""Documents' token vectors, compressed, and kept by a hash of their text so that an update encodes only what is new."""

import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from agentir.encoders.base import normalized
from agentir.errors import AgentIRError
from agentir.index.catalog import KeyTable
from agentir.index.shards import text_key
from agentir.records import Document
from agentir.util.progress import progress_bar
from agentir.util.storage import atomic_file, value_digest

TOKENS_FOLDER = "tokens"
TOKENS_FORMAT = "agentir.tokens.v1"

_SHARD_DOCUMENTS = 512
_CACHE_BYTES = 1_000_000_000
# The even spacing of levels that loses least on a normal variable, in standard deviations (Max, 1960).
_LEVEL_SPACING = {2: 0.996, 3: 0.586, 4: 0.335}


class Codec(NamedTuple):
    """A unit vector's numbers are close to normal, so the levels need no training and never go stale."""

    dimension: int
    bits: int

    def compress(self, vectors: np.ndarray) -> np.ndarray:
        if self.bits >= 16:
            return vectors.astype(f"<f{self.bits // 8}").view(np.uint8)
        steps = np.floor(vectors * self.dimension**0.5 / _LEVEL_SPACING[self.bits])
        levels = (steps + 2 ** (self.bits - 1)).clip(0, 2**self.bits - 1).astype(np.uint8)
        planes = [np.packbits((levels >> bit) & 1, axis=1) for bit in range(self.bits)]
        return np.concatenate(planes, axis=1)

    def expand(self, codes: np.ndarray) -> np.ndarray:
        if self.bits >= 16:
            return codes.view(f"<f{self.bits // 8}").astype(np.float32)
        planes = (np.unpackbits(plane, axis=1, count=self.dimension) for plane in np.hsplit(codes, self.bits))
        levels = sum(plane << bit for bit, plane in enumerate(planes))
        return normalized(np.asarray(levels, dtype=np.float32) - (2**self.bits - 1) / 2)


class TokenStore:
    """A text that no shard in `folder` holds is encoded when it is asked for, and remembered for a while."""

    def __init__(
        self,
        encode: Callable[[Sequence[Document]], Sequence[np.ndarray]],
        fingerprint: str,
        codec: Codec,
        folder: Path | None = None,
    ) -> None:
        self.fingerprint = fingerprint
        self.codec = codec
        self._encode = encode
        self._prefix = value_digest([fingerprint, codec.bits])[:16]
        self._shards = _Shards(folder, self._prefix)
        self._recent: LRUCache[bytes, np.ndarray] = LRUCache(_CACHE_BYTES, getsizeof=lambda codes: codes.nbytes + 200)
        self._lock = threading.Lock()

    def vectors(self, documents: Sequence[Document]) -> list[np.ndarray]:
        return list(map(self.codec.expand, self._codes(documents)))

    def write(self, folder: Path, documents: Sequence[Document]) -> int:
        """Bring `folder` in line with `documents`, and say how many texts it lacked. A stopped call loses one shard."""
        shards = _Shards(folder, self._prefix)
        used: set[Path] = set()
        missing = {}
        for row, document in enumerate(documents):
            path = shards.path_of(_key(document))
            if path:
                used.add(path)
            else:
                missing[_key(document)] = row
        rows = iter(missing.values())
        with progress_bar("Encoding tokens", len(missing), "documents") as bar:
            while batch := [documents[row] for row in islice(rows, _SHARD_DOCUMENTS)]:
                used.add(_write_shard(folder, self._prefix, map(_key, batch), self._codes(batch)))
                bar.update(len(batch))
        for path in set(folder.glob("*.safetensors")) - used:
            path.unlink()
        return len(missing)

    def _codes(self, documents: Sequence[Document]) -> list[np.ndarray]:
        keys = list(map(_key, documents))
        with self._lock:
            known = {key: self._recent[key] if key in self._recent else self._shards.read(key) for key in keys}
            found = {key: codes for key, codes in known.items() if codes is not None}
            new = {key: document for key, document in zip(keys, documents, strict=True) if key not in found}
            for key, vectors in zip(new, self._encode(list(new.values())) if new else [], strict=True):
                found[key] = self._recent[key] = self.codec.compress(vectors)
        return [found[key] for key in keys]


class _Shards:
    def __init__(self, folder: Path | None, prefix: str) -> None:
        self._paths = sorted(folder.glob(f"{prefix}-*.safetensors")) if folder else []
        keys = [np.empty(0, "S16")]
        places = [np.empty((0, 3), np.int64)]
        for number, path in enumerate(self._paths):
            own_keys, starts = _read_table(path)
            keys.append(own_keys)
            places.append(np.stack([np.full(len(own_keys), number), starts[:-1], starts[1:]], axis=1))
        all_keys = np.concatenate(keys)
        order = all_keys.argsort()
        self._table = KeyTable({"text-keys": all_keys[order], "text-rows": order}, "text")
        self._places = np.concatenate(places)

    def path_of(self, key: bytes) -> Path | None:
        found = self._table.find(key)
        return self._paths[self._places[found[0], 0]] if found else None

    def read(self, key: bytes) -> np.ndarray | None:
        found = self._table.find(key)
        if not found:
            return None
        number, start, stop = self._places[found[0]].tolist()
        try:
            with safe_open(self._paths[number], "numpy") as shard:
                return shard.get_slice("codes")[start:stop]
        except FileNotFoundError:  # an update has removed it since
            return None


def _key(document: Document) -> bytes:
    return bytes.fromhex(text_key(document))


def _read_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with safe_open(path, "numpy") as shard:
            if (shard.metadata() or {}).get("format") == TOKENS_FORMAT:
                return shard.get_tensor("keys").view("S16"), shard.get_tensor("starts")
    except SafetensorError:
        pass
    raise AgentIRError(f"{path} is damaged, or from a newer release. Remove it, and its texts are encoded again.")


def _write_shard(folder: Path, prefix: str, keys: Iterable[bytes], codes: Sequence[np.ndarray]) -> Path:
    joined = b"".join(keys)
    starts = np.cumsum([0, *map(len, codes)])
    arrays = {"keys": np.frombuffer(joined, np.uint8), "starts": starts, "codes": np.concatenate(codes)}
    path = folder / f"{prefix}-{value_digest(joined)[:16]}.safetensors"
    with atomic_file(path) as file:
        file.write(save(arrays, {"format": TOKENS_FORMAT}))
    return path
