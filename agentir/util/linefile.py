"""A list of records that stays on disk."""

import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from agentir.util.storage import atomic_file

T = TypeVar("T")

_BLOCK = 256
_KEPT_RECORDS = 512


class LineFile(Sequence[T]):
    """JSON lines, read by number. The file is held open, so it can still be read after it is replaced."""

    def __init__(self, path: Path, kind: type[T], offsets: Any = None) -> None:
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self._decoder = msgspec.json.Decoder(kind)
        self._recent: dict[int, T] = {}  # a search reads the same few several times
        self.offsets = _line_starts(path) if offsets is None else offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[number] for number in range(len(self))[row]]
        row = range(len(self))[row]
        record = self._recent.get(row)
        if record is None:
            if len(self._recent) >= _KEPT_RECORDS:
                self._recent = {}
            record = self._recent[row] = self._decoder.decode(self._read(row, row + 1))
        return record

    def __iter__(self) -> Iterator[T]:
        for start in range(0, len(self), _BLOCK):
            yield from self._decoder.decode_lines(self._read(start, min(start + _BLOCK, len(self))))

    def _read(self, start: int, stop: int) -> bytes:
        with self._lock:
            self._file.seek(self.offsets[start])
            return self._file.read(self.offsets[stop] - self.offsets[start])


def write_lines(path: Path, records: Iterable[Any]) -> None:
    with atomic_file(path) as file:
        file.writelines(msgspec.json.encode(record) + b"\n" for record in records)


def _line_starts(path: Path) -> array:
    starts = array("q", [0])
    with path.open("rb") as file:
        for line in file:
            starts.append(starts[-1] + len(line))
    return starts
