"""The one place where a user's bytes become text."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO, cast

from agentir.errors import AgentIRError
from agentir.util.progress import log

MAX_RECORD_CHARACTERS = 64_000_000

_BARE_CR = re.compile(rb"\r[^\r\n]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)}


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
        self._noticed_windows_1252 = False

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, each with any line ending turned into a newline."""
        with self._open() as file:
            yield from ((number, self.decode(line)) for number, line in self._numbered(file))

    def raw_lines(self) -> Iterator[tuple[int, str | bytes]]:
        """Lines for a parser that reads UTF-8 itself, which is faster. `decode` those that it refuses."""
        with self._open() as file:
            is_plain = file.encoding != "utf-16" and not _BARE_CR.search(file.buffer.read(1 << 16))
            file.buffer.seek(0)
            yield from self._numbered(file.buffer if is_plain else file)

    def decode(self, line: str | bytes) -> str:
        text = line if isinstance(line, str) else line.decode(errors="surrogateescape")
        return text if text.isascii() else self._mend(text).removeprefix("\ufeff")  # `cat` keeps each file's BOM

    def chunks(self, size: int = 1 << 20) -> Iterator[str]:
        with self._open() as file:
            while chunk := file.read(size):
                yield self._mend(chunk)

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

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.path.open("rb", buffering=1 << 16) as stored:
                zipped = stored.read(2) == b"\x1f\x8b"
                stored.seek(0)
                raw = cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if zipped else stored
                start = raw.read(64)
                raw.seek(0)
                utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                if start.startswith((b"PK\x03\x04", codecs.BOM_UTF32_LE)) or (start.count(0) > 1 and not utf16):
                    raise AgentIRError(
                        f"{self.path}: binary data, UTF-32, or UTF-16 with no BOM. Save it as UTF-8 text."
                    )
                encoding, errors = ("utf-16", "strict") if utf16 else ("utf-8-sig", "surrogateescape")
                with io.TextIOWrapper(raw, encoding=encoding, errors=errors) as file:
                    yield file
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise AgentIRError(f"{self.path}: cannot be read ({error}). Check that it is whole.") from None

    def _mend(self, text: str) -> str:
        """Read the bytes that were not UTF-8 as Windows-1252."""
        try:
            text.encode()
        except UnicodeEncodeError:
            if not self._noticed_windows_1252:
                log.warning("%s is not UTF-8; reading it as Windows-1252.", self.path)
                self._noticed_windows_1252 = True
            return _UNDECODED_BYTE.sub(lambda match: _WINDOWS_1252[ord(match[0])], text)
        return text


def files_under(folder: Path) -> list[Path]:
    """Every file below `folder` that is not hidden, in a fixed order."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(files)
