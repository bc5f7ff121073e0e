"""Sorted arrays that find a document's row by its id, parent, text or name, with no document in memory."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from agentir.index.shards import shard_keys, text_key
from agentir.index.terms import Analyzer, name_key, name_terms
from agentir.records import Document

Arrays = dict[str, np.ndarray]


class KeyTable:
    def __init__(self, arrays: Arrays, name: str) -> None:
        self.keys = arrays[f"{name}-keys"]
        self.rows = arrays[f"{name}-rows"]

    def find(self, key: bytes | np.uint64) -> list[int]:
        return self.rows[self.keys.searchsorted(key) : self.keys.searchsorted(key, "right")].tolist()

    def spans(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each key's run of `rows` starts and ends."""
        return self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")


class IdRows(Mapping[str, list[int]]):
    """The rows that have an id. `ids` gives the same ids again, for the rare caller that lists them."""

    def __init__(self, table: KeyTable, ids: Any) -> None:
        self._table = table
        self._ids = ids
        self._find = lru_cache(4096)(lambda key: table.find(id_key(key)))

    def __getitem__(self, key: str) -> list[int]:
        if not (isinstance(key, str) and (rows := self._find(key))):
            raise KeyError(key)
        return rows.copy()

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self._ids()))

    def __len__(self) -> int:
        return 1 + int(np.count_nonzero(self._table.keys[1:] != self._table.keys[:-1]))


def id_key(document_id: str) -> bytes:
    return hashlib.blake2b(document_id.encode(errors="surrogatepass"), digest_size=16).digest()


def document_arrays(documents: Iterable[Document], analyze: Analyzer) -> Arrays:
    ids = bytearray()
    sources = bytearray()
    texts = bytearray()
    names = array("Q")
    for document in documents:
        own = id_key(document.id)
        ids += own
        sources += id_key(document.parent) if document.parent else own
        texts += bytes.fromhex(text_key(document))
        names.append(name_key(name_terms(document.title, analyze)))
    columns = {name: np.frombuffer(keys, "S16") for name, keys in {"id": ids, "source": sources, "text": texts}.items()}
    arrays: Arrays = {}
    for name, column in (columns | {"name": np.frombuffer(names, np.uint64)}).items():
        order = column.argsort(kind="stable").astype(np.uint32)
        arrays |= {f"{name}-keys": column[order], f"{name}-rows": order}
    return arrays


def place_shard(places: np.ndarray, texts: KeyTable, number: int, keys: np.ndarray) -> bool:
    """Record a shard and a position for each row that has none yet, and say whether there was such a row."""
    starts, ends = texts.spans(keys)
    counts = ends - starts
    positions = np.repeat(np.arange(len(keys)), counts)
    rows = texts.rows[np.arange(len(positions)) + np.repeat(ends - counts.cumsum(), counts)]
    new = places[rows, 0] < 0
    places[rows[new], 0] = number
    places[rows[new], 1] = positions[new]
    return bool(new.any())


def place_vectors(arrays: Arrays, paths: Sequence[Path]) -> np.ndarray:
    """Each row's shard, and its position there."""
    texts = KeyTable(arrays, "text")
    places = no_places(len(texts.rows))
    for number, path in enumerate(paths):
        place_shard(places, texts, number, shard_keys(path))
    return places


def no_places(count: int) -> np.ndarray:
    return np.full((count, 2), -1, dtype=np.int32)


def save_arrays(folder: Path, arrays: Arrays) -> None:
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)


def load_arrays(folder: Path) -> Arrays:
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("*.npy")}
