"""Rows from any tabular source: JSON, JSON Lines, CSV, TSV, Parquet or a Hugging Face data set."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from agentir.errors import AgentIRError
from agentir.formats.delimited import read_delimited
from agentir.formats.fields import Row
from agentir.formats.jsonfile import read_json
from agentir.formats.textfile import TextFile, data_suffix
from agentir.util.storage import StrPath

HUB_PREFIX = "hf:"
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


Table = StrPath | Iterable[Mapping[str, Any]]


def read_table(source: Table, columns: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Read `source`. Each group in `columns` lists the spellings of one field that its rows have.

    A header may leave out the `optional` group.
    """
    if not isinstance(source, str | os.PathLike):
        return _numbered(name_of(source), source)
    if str(source).startswith(HUB_PREFIX):
        return _read_hub(str(source))
    file = TextFile(Path(source))
    suffix = data_suffix(file.path)
    if suffix == ".parquet":
        return _read_parquet(file.path)
    if suffix in (".jsonl", ".ndjson", ".json") or file.head().lstrip().startswith(("{", "[")):
        return _read_json_rows(file, columns)
    return read_delimited(file, columns, optional)


def name_of(source: object) -> str:
    """What errors call a file, or records that were handed in."""
    return str(source) if isinstance(source, str | os.PathLike) else "the given list"


def _read_json_rows(file: TextFile, columns: Sequence[Sequence[str]]) -> Iterator[Row]:
    for line, record in read_json(file):
        row = Row.of(f"{file.path}:{line}", record)
        is_row = any(name in row.values for group in columns for name in group)
        inner = None if is_row else _unwrap(record, columns)
        if inner is None:
            yield row
        else:
            yield from (Row.of(f"{row.where} (item {number})", item) for number, item in enumerate(inner, 1))


def _unwrap(record: dict[str, Any], columns: Sequence[Sequence[str]]) -> list[Any] | None:
    """The rows in `{"documents": [row, ...]}` or `{id: row, ...}`."""
    lists = [value for value in record.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    rows = record.values()
    if rows and all(isinstance(row, dict) and Row.of("", row).find(columns[-1]) for row in rows):
        return [{columns[0][0]: key} | row for key, row in record.items()]
    return None


def _read_parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=1024)
        yield from _numbered(str(path), (record for batch in batches for record in batch.to_pylist()))
    except (pyarrow.ArrowException, OSError) as error:
        raise AgentIRError(f"{path}: not a readable Parquet file ({error}). Check that it is whole.") from None


def _read_hub(source: str) -> Iterator[Row]:
    """Read `hf:NAME[:CONFIG][@SPLIT]`."""
    import datasets

    address, _, split = source.removeprefix(HUB_PREFIX).partition("@")
    name, _, subset = address.partition(":")
    try:
        splits = datasets.load_dataset(name, subset or None)
    except Exception as error:  # the hub client raises many unrelated types
        raise AgentIRError(f"{source}: cannot be loaded ({error}). Write hf:NAME[:CONFIG][@SPLIT].") from None
    if not split and len(splits) == 1:
        split = next(iter(splits))
    if split not in splits:
        raise AgentIRError(f"{source}: choose a split with @, from: {', '.join(splits)}.")
    return _numbered(source, iter(splits[split]))


def _numbered(source: str, records: Iterable[Any]) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        # Arrow columns may hold dates, bytes or images, and an index stores JSON.
        yield Row.of(f"{source} (row {number})", msgspec.to_builtins(record, str_keys=True, enc_hook=str))
