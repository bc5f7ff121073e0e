"""Reads search requests, one per line."""

from typing import Any

from agentir.errors import AgentIRError
from agentir.formats.fields import Row
from agentir.formats.filters import parse_filter
from agentir.formats.logs.hits import parse_hit
from agentir.formats.tables import read_table
from agentir.records import Hit, SearchRequest, Step


def read_requests(source: str) -> list[SearchRequest]:
    requests = [_parse_request(row) for row in read_table(source, [["query"]])]
    if not requests:
        raise AgentIRError(f'{source}: no requests. Write one per line, such as {{"query": "Orla dam"}}.')
    return requests


def _parse_request(row: Row) -> SearchRequest:
    if not row.text(["query"]).strip():
        raise row.missing("query text", ["query"])
    history = tuple(_parse_step(Row.of(f"{row.where} (history)", step)) for step in row.items(["history"]))
    exclude = frozenset(row.ids(["exclude"]))
    try:
        conditions = parse_filter(row.values.get("filter"))
    except AgentIRError as error:
        raise row.error(str(error)) from None
    query, reasoning, question = (row.text([name]) for name in ("query", "reasoning", "question"))
    return SearchRequest(query, reasoning, question, history, exclude, conditions)


def _parse_step(row: Row) -> Step:
    return Step(row.text(["query"]), row.text(["reasoning"]), tuple(map(_parse_hit, row.items(["hits"]))))


def _parse_hit(item: Any) -> Hit:
    return (parse_hit(item) or Hit()) if isinstance(item, dict) else Hit(str(item))
