"""Typed access to the fields of one input row, with errors that say where it is."""

import ast
import json
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agentir.errors import AgentIRError
from agentir.formats.jsonfile import parse_json

DOCUMENT_ID = ("id", "_id", "docid", "doc_id", "document_id", "pid")

_MAX_DEPTH = 200
MAX_LITERAL_CHARACTERS = 2_000_000


@lru_cache(maxsize=1024)
def field_name(name: str) -> str:
    """Fold the ways of spelling one name: `Doc ID`, `doc-id` and `doc_id`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def parse_literal(text: str) -> Any:
    """Parse JSON, or a list or dict as Python prints it. Gives None if the text is neither."""
    try:
        return parse_json(text)
    except ValueError:
        if len(text) > MAX_LITERAL_CHARACTERS:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_json(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


@dataclass(frozen=True, slots=True)
class Row:
    """One record of a user's file. `where` is `path:line`, and the keys of `values` are folded."""

    where: str
    values: dict[str, Any]
    cells_are_text: bool = False  # a CSV cell cannot hold a list, so it spells one out

    @classmethod
    def of(cls, where: str, record: Any) -> "Row":
        if isinstance(record, AgentIRError):
            raise AgentIRError(f"{where}: {record}")
        if not isinstance(record, dict):
            raise AgentIRError(f"{where}: expected an object with named fields. Mend or remove it.")
        if _is_too_deep(record):
            raise AgentIRError(f"{where}: nested more than {_MAX_DEPTH} levels deep. Flatten or remove it.")
        return cls(where, {field_name(key): value for key, value in record.items()})

    def error(self, message: str) -> AgentIRError:
        return AgentIRError(f"{self.where}: {message}")

    def find(self, names: Sequence[str]) -> str | None:
        """The first of `names` that this row gives a value for."""
        return next((name for name in names if not _is_empty(self.values.get(name))), None)

    def missing(self, what: str, names: Sequence[str]) -> AgentIRError:
        found = ", ".join(list(self.values)[:12]) or "none"
        return self.error(f"no {what}. Set one of {', '.join(names)} (fields here: {found}).")

    def text(self, names: Sequence[str]) -> str:
        name = self.find(names)
        if name is None:
            return ""
        value = self.values[name]
        if isinstance(value, str):
            return value
        raise self.error(f"'{name}' is {_describe(value)}, not text. Give a string.")

    def id(self, names: Sequence[str]) -> str:
        name = self.find(names)
        if name is None:
            raise self.missing("id", names)
        return self._as_id(name, self.values[name])

    def items(self, names: Sequence[str]) -> list[Any]:
        name = self.find(names)
        if name is None:
            return []
        value = self.values[name]
        if self.cells_are_text:
            value = parse_literal(value) if value.startswith("[") else split_cell(value, ";|,")
        if not isinstance(value, list):
            raise self.error(f'\'{name}\' is {_describe(value)}, not a list. Write it as ["a", "b"].')
        return value

    def ids(self, names: Sequence[str]) -> tuple[str, ...]:
        """A list of ids, or of corpus rows, without repeats."""
        name = self.find(names) or ""
        ids = (
            Row.of(self.where, item).id(DOCUMENT_ID) if isinstance(item, dict) else self._as_id(name, item)
            for item in self.items(names)
        )
        return tuple(dict.fromkeys(ids))

    def _as_id(self, name: str, value: Any) -> str:
        if isinstance(value, str) and value.strip():
            return value
        if type(value) is int:
            return str(value)
        raise self.error(f"'{name}' holds {_describe(value)}, which is no id. Give a string or a whole number.")


def split_cell(cell: str, separators: str) -> list[str]:
    """Only the first of `separators` that the cell holds divides it, so `Paris, Texas; Lyon` has two items."""
    separator = next((separator for separator in separators if separator in cell), separators[0])
    return [item.strip() for item in cell.split(separator) if item.strip()]


def _is_empty(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    return value in (None, "") or (isinstance(value, float) and math.isnan(value))


def strings_in(value: Any) -> list[str]:
    """The answers in a string, a number, or lists of them."""
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    return [text] if text else []


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(_MAX_DEPTH):
        children = (child for parent in level for child in (parent.values() if type(parent) is dict else parent))
        level = [child for child in children if type(child) in (dict, list)]
        if not level:
            return False
    return True


def _describe(value: Any) -> str:
    kinds = {dict: "an object", list: "a list", str: "a string", type(None): "null"}
    return kinds.get(type(value)) or f"the value {value!r}"
