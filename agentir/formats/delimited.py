"""CSV and TSV files as spreadsheets and scripts save them."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from agentir.errors import AgentIRError
from agentir.formats.fields import Row, field_name
from agentir.formats.textfile import MAX_RECORD_CHARACTERS, TextFile

_HEADER_SEARCH_LINES = 30
_SEPARATORS = "\t,;|"


def read_delimited(file: TextFile, columns: Sequence[Sequence[str]]) -> Iterator[Row]:
    """Read rows under the first line that names one of each group in `columns`.

    With no such line, a tab-separated file with one cell per group is read in that order.
    """
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    header_line, separator, names = _find_header(file, columns)
    quoted = separator != "\t" or _is_well_quoted(file, header_line)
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


def _find_header(file: TextFile, columns: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
    lines = [(number, line) for number, line in islice(file.lines(), _HEADER_SEARCH_LINES) if line.strip()]
    if not lines:
        return 0, ",", []
    for number, line in lines:
        for separator in _SEPARATORS:
            names = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if all(any(name in names for name in group) for group in columns):
                repeated = next((name for name in names if name and names.count(name) > 1), None)
                if repeated:
                    raise AgentIRError(f"{file.path}:{number}: two columns are named '{repeated}'. Rename one.")
                return number, separator, names
    number, line = lines[0]
    cells = line.strip().split("\t")
    # A line of single words with no digit is more likely a header with other names than data.
    looks_like_data = " " not in cells[0].strip() and any(c.isdigit() or c == " " for c in line.strip())
    if len(cells) == len(columns) and looks_like_data:
        return 0, "\t", [group[0] for group in columns]
    wanted = " and ".join(f"one of {'/'.join(group)}" for group in columns)
    raise AgentIRError(f"{file.path}:{number}: no header row found. Add one that names {wanted}.")


def _is_well_quoted(file: TextFile, header_line: int) -> bool:
    """Many TSV files treat quotes as plain text. They give themselves away by breaking the CSV rules."""
    try:
        for _ in _cells(file, header_line, "\t", quoted=True):
            pass
    except AgentIRError:
        return False
    return True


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
