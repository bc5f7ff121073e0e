"""The log that `agentir serve` keeps: a line for each search, with a key that joins it to its episode."""

from typing import Any

from msgspec import Struct

from agentir.formats.logs.transcript import Transcript
from agentir.util.storage import convert_stored

SERVED_FORMAT = "agentir.request"


class ServedSearch(Struct, tag_field="format", tag=f"{SERVED_FORMAT}.v1"):
    episode: str
    time: str
    question: str
    reasoning: str
    query: str
    hits: list[dict[str, Any]]


def group_key(record: dict[str, Any]) -> str | None:
    return str(record.get("episode")) if str(record.get("format")).startswith(f"{SERVED_FORMAT}.") else None


def read_group(records: list[dict[str, Any]], transcript: Transcript) -> None:
    for record in records:
        search = convert_stored(record, ServedSearch)
        transcript.question = transcript.question or search.question
        transcript.next_turn()
        transcript.think(search.reasoning)
        transcript.call("search", {"query": search.query}).output = search.hits
