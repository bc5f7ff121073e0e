"""Streams records from JSON Lines, a JSON array, or JSON values one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from agentir.errors import AgentIRError
from agentir.formats.textfile import MAX_RECORD_CHARACTERS, TextFile, data_suffix, too_long
from agentir.util.progress import log
from agentir.util.text import replace_surrogates

TOO_DEEP = "nested too deeply"  # past Python's recursion limit, about 1,000 levels

_decode = msgspec.json.Decoder().decode
_ARRAY_AFTER_ARRAY = re.compile(r"\][ \t]{0,16}\n{1,16}\[")
_SPACE = re.compile(r"\s*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def parse_json(text: str) -> Any:
    """Parse one value, replacing lone surrogates. Raises `ValueError` with a short cause."""
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return _parse_leniently(text)[0]


def read_json(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Each record with its first line. What cannot be parsed gives an `AgentIRError` in its place."""
    replaced: list[int] = []
    yield from _json_lines(file, replaced) if _is_json_lines(file) else _JsonStream(file, replaced).records()
    if any(replaced):
        log.warning("%s: replaced %d lone surrogate(s) with U+FFFD.", file.path, sum(replaced))


def _parse_leniently(text: str) -> tuple[Any, int]:
    """The slower standard parser also takes NaN, raw tabs and lone surrogates, which real files hold."""
    try:
        return _without_surrogates(json.loads(text, strict=False))
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at')} at column {error.colno}") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def _without_surrogates(value: Any) -> tuple[Any, int]:
    text, count = replace_surrogates(json.dumps(value, ensure_ascii=False))
    return json.loads(text) if count else value, count


def _is_json_lines(file: TextFile) -> bool:
    """Decide by the first lines, since either layout turns up under either suffix."""
    head = file.head()
    lines = [line.rstrip() for line in head.split("\n") if line.strip()][:2]
    if not lines or not lines[0].lstrip().startswith(("{", "[")):
        return True
    if len(lines) == 1:
        return _has_second_line(file) if lines[0].lstrip().startswith("[") else data_suffix(file.path) != ".json"
    first, second = lines
    if first.strip() in ("{", "[", "[{") or (first.endswith(",") and not first[0] == second[0] == "{"):
        return False
    return second.startswith(("{", "[")) or first.endswith(("}", "]"))


def _has_second_line(file: TextFile) -> bool:
    """Whether another array follows a very long first line, which makes each line a record."""
    tail = ""
    for chunk in file.chunks():
        text = tail + chunk
        if _ARRAY_AFTER_ARRAY.search(text):
            return True
        tail = text[-64:]
    return False


def _json_lines(file: TextFile, replaced: list[int]) -> Iterator[tuple[int, Any]]:
    for number, line in file.raw_lines():
        try:
            record = _decode(line)
        except (ValueError, RecursionError):
            text = file.decode(line)
            if not text.strip():
                continue
            try:
                record, count = _parse_leniently(text)
                replaced.append(count)
            except ValueError as error:
                record = AgentIRError(f"not valid JSON ({error}). Mend or remove the line.")
        yield number, record


class _Broken(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause


class _JsonStream:
    """Reads values from a window that slides over the file, so a large array is never held whole."""

    def __init__(self, file: TextFile, replaced: list[int]) -> None:
        self._path = file.path
        self._replaced = replaced
        self._chunks = file.chunks()
        self._decoder = json.JSONDecoder(strict=False)
        self._window = ""
        self._position = 0
        self._line = 1
        self._values_read = 0

    def records(self) -> Iterator[tuple[int, Any]]:
        try:
            yield from self._records()
        except _Broken as error:
            # After a fault there is no telling where the next record starts, or how many are lost.
            problem = f"not valid JSON ({error.cause}). Mend it; it may have been cut short."
            if self._values_read:
                raise AgentIRError(f"{self._path}:{error.line}: {problem}") from None
            yield error.line, AgentIRError(problem)

    def _records(self) -> Iterator[tuple[int, Any]]:
        while first := self._peek():
            if first != "[":
                yield self._line, self._value()
                continue
            self._position += 1
            while (character := self._peek()) != "]":
                if character == ",":
                    self._position += 1
                else:
                    yield self._line, self._value()
            self._position += 1

    def _peek(self) -> str:
        """The next character that is not white space, or nothing at the end of the file."""
        while True:
            space = _SPACE.match(self._window, self._position)
            self._advance(space.end() if space else self._position)
            if self._position < len(self._window) or not self._extend():
                return self._window[self._position : self._position + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._window, self._position)
                if _SURROGATE_ESCAPE.search(self._window, self._position, end):
                    value, count = _without_surrogates(value)
                    self._replaced.append(count)
            except RecursionError:
                raise _Broken(self._line, TOO_DEEP) from None
            except ValueError as error:
                offset = getattr(error, "pos", self._position)
                line = self._line + self._window.count("\n", self._position, offset)
                cut_by_window = "Unterminated" in str(error) or offset > len(self._window) - 16
                if not (cut_by_window and self._extend()):
                    raise _Broken(line, getattr(error, "msg", str(error))) from None
                continue
            self._advance(end)
            self._values_read += 1
            return value

    def _advance(self, position: int) -> None:
        self._line += self._window.count("\n", self._position, position)
        self._position = position

    def _extend(self) -> bool:
        """Double the unread text, which keeps the cost of parsing a long value again linear."""
        parts = [self._window[self._position :]]
        unread = len(parts[0])
        added = 0
        if unread > MAX_RECORD_CHARACTERS:
            raise too_long(f"{self._path}:{self._line}")
        for chunk in self._chunks:
            parts.append(chunk)
            added += len(chunk)
            if added >= unread or added + unread > MAX_RECORD_CHARACTERS:
                break
        self._window = "".join(parts)
        self._position = 0
        return added > 0
