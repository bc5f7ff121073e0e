"""CSV and TSV files as spreadsheets and scripts save them."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from agentir.errors import AgentIRError
from agentir.formats.fields import Row, field_name
from agentir.formats.textfile import MAX_RECORD_CHARACTERS, TextFile

_HEADER_SEARCH_LINES = 30
_SEPARATORS = "\t,;|"


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_delimited(file: TextFile, columns: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Read rows under the first line that names one of each group in `columns`, but for the `optional` group.

    With no such line, a tab-separated file with one cell per group is read in that order.
    """
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    header_line, separator, names = _find_header(file, columns, optional)
    quoted = separator != "\t" or _uses_quotes(file, header_line, len(names))
    for line, cells in _cells(file, header_line, separator, quoted):
        if not any(cell.strip() for cell in cells) or _names(cells) == names:
            continue
        used = len(names) - next((i for i, name in enumerate(reversed(names)) if name), 0)
        if len(cells) < used or any(cell.strip() for cell in cells[len(names) :]):
            raise AgentIRError(
                f"{file.path}:{line}: {len(cells)} cell(s) where {used} are expected. "
                f"Put quotes around cells that hold {separator!r} or a line break, or remove the line."
            )
        values: dict[str, Any] = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name}
        yield Row(f"{file.path}:{line}", values, cells_are_text=True)


def _names(cells: Sequence[str]) -> list[str]:
    return [field_name(cell) for cell in cells]


def _find_header(file: TextFile, columns: Sequence[Sequence[str]], optional: Sequence[str]) -> _Header:
    lines = [(number, line) for number, line in islice(file.lines(), _HEADER_SEARCH_LINES) if line.strip()]
    if not lines:
        return _Header(0, ",", [])
    required = [group for group in columns if group != optional]
    header = _naming(columns, lines) or _headerless(columns, lines[0][1]) or _naming(required, lines)
    if header is None:
        wanted = " and ".join(f"one of {'/'.join(group)}" for group in required)
        raise AgentIRError(f"{file.path}:{lines[0][0]}: no header row found. Add one that names {wanted}.")
    repeated = next((name for name in header.names if name and header.names.count(name) > 1), None)
    if repeated:
        raise AgentIRError(f"{file.path}:{header.line}: two columns are named '{repeated}'. Rename one.")
    return header


def _naming(columns: Sequence[Sequence[str]], lines: Sequence[tuple[int, str]]) -> _Header | None:
    for number, line in lines:
        for separator in _SEPARATORS:
            names = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if all(any(name in names for name in group) for group in columns):
                return _Header(number, separator, names)
    return None


def _headerless(columns: Sequence[Sequence[str]], first_line: str) -> _Header | None:
    cells = first_line.strip().split("\t")
    # A line of single words with no digit is more likely a header with other names than data.
    looks_like_data = " " not in cells[0].strip() and any(c.isdigit() or c == " " for c in first_line.strip())
    return _Header(0, "\t", [group[0] for group in columns]) if len(cells) == len(columns) and looks_like_data else None


def _uses_quotes(file: TextFile, header_line: int, width: int) -> bool:
    """Many TSV files treat quotes as plain text.

    They give themselves away by breaking the CSV rules, or by a quote that would swallow lines which are whole rows.
    """
    try:
        rows = sum(any(cell.strip() for cell in cells) for _, cells in _cells(file, header_line, "\t", quoted=True))
    except AgentIRError:
        return False
    widths = Counter(line.count("\t") + 1 for number, line in file.lines() if number > header_line and line.strip())
    return set(widths) != {width} or rows == widths[width]


def _cells(file: TextFile, header_line: int, separator: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        (line for number, line in file.lines() if number > header_line),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = header_line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise AgentIRError(
            f"{file.path}:{line}: broken quoting ({error}). Close the quote, and double any quote inside a cell."
        ) from None
