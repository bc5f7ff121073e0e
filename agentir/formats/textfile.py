"""The one place where a user's bytes become text."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO, cast

from agentir.errors import AgentIRError
from agentir.util.progress import log

MAX_RECORD_CHARACTERS = 64_000_000

_BARE_CR = re.compile(rb"\r[^\r\n]")
_BLOCK_BYTES = 1 << 16
_HIGH_BYTES = bytes(range(0x80, 0x100))


def data_suffix(path: Path) -> str:
    """The lower-case suffix that tells the format: `.jsonl` for `A.JSONL.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def too_long(where: str) -> AgentIRError:
    return AgentIRError(
        f"{where}: one line or record is over the limit of {MAX_RECORD_CHARACTERS:,} characters. Split it."
    )


class TextFile:
    """A file in UTF-8, UTF-16 with a BOM or Windows-1252, gzipped or not. It can be read many times."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            problem = "not a regular file" if path.exists() else "no such file"
            raise AgentIRError(f"{path}: {problem}. Check the path.")
        self.path = path

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, each with any line ending turned into a newline."""
        return ((number, self.decode(line).replace("\r\n", "\n")) for number, line in self.raw_lines())

    def raw_lines(self) -> Iterator[tuple[int, str | bytes]]:
        """Lines for a parser that reads UTF-8 itself, which is faster. `decode` those that it refuses."""
        with self._open() as file:
            is_wide = self._encoding.startswith(("utf-16", "utf-32"))
            is_plain = not is_wide and not _BARE_CR.search(file.buffer.read(_BLOCK_BYTES))
            file.buffer.seek(0)
            yield from self._numbered(file.buffer if is_plain else file)

    def decode(self, line: str | bytes) -> str:
        """Each line is decoded by itself, since rows are often added to a file by another program."""
        text = line if isinstance(line, str) else line.decode(_encoding_of(line), "replace")
        return text.removeprefix("\ufeff")  # `cat` keeps each file's BOM

    def chunks(self, size: int = 1 << 20) -> Iterator[str]:
        with self._open() as file:
            yield from (chunk.removeprefix("\ufeff") for chunk in iter(lambda: file.read(size), ""))

    def head(self, size: int = 1 << 16) -> str:
        return next(self.chunks(size), "")

    def read(self) -> str:
        text = self.head(MAX_RECORD_CHARACTERS + 1)
        if len(text) > MAX_RECORD_CHARACTERS:
            raise too_long(str(self.path))
        return text

    def _numbered(self, file: IO[Any]) -> Iterator[tuple[int, Any]]:
        number = 0
        while line := file.readline(MAX_RECORD_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_RECORD_CHARACTERS:
                raise too_long(f"{self.path}:{number}")
            yield number, line

    @cached_property
    def _encoding(self) -> str:
        with self._open_bytes() as file:
            blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
            sample = next((block for block in blocks if not block.isascii()), b"") + next(blocks, b"")
            if file.read(1):
                sample = sample.rstrip(_HIGH_BYTES)  # which may be half a character
        encoding = _encoding_of(sample)
        if not encoding.startswith("utf"):
            log.warning("%s is not UTF-8; reading it as Windows-1252.", self.path)
        return encoding

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with self._open_bytes() as raw, io.TextIOWrapper(raw, self._encoding) as file:
            if file.read(64).count("\0") > 1:
                raise AgentIRError(f"{self.path}: binary data, or UTF-16 with no BOM. Save it as UTF-8 text.")
            file.seek(0)
            yield file

    @contextmanager
    def _open_bytes(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb", buffering=_BLOCK_BYTES) as stored:
                is_zipped = stored.read(2) == b"\x1f\x8b"
                stored.seek(0)
                yield cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if is_zipped else stored
        except UnicodeError:
            raise AgentIRError(f"{self.path}: it mixes encodings, or is not text. Save it as UTF-8.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise AgentIRError(f"{self.path}: cannot be read ({error}). Check that it is whole.") from None


def _encoding_of(data: bytes) -> str:
    """The BOM's encoding, or else the first that fits. A statistical detector takes some valid UTF-8 for 1252."""
    if data.isascii():
        return "utf-8"
    from bs4 import UnicodeDammit

    whole_units = data + b"\0" * (len(data) % 2)  # a sample of UTF-16 may end within one
    return UnicodeDammit(whole_units, user_encodings=["utf-8", "windows-1252", "latin-1"]).original_encoding or "utf-8"


def files_under(folder: Path) -> list[Path]:
    """Every file below `folder` that is not hidden, in a fixed order."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(files)
