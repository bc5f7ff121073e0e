"""An episode kept as a list of messages. Each message may be in the OpenAI chat, Responses or Anthropic form."""

from collections.abc import Iterable
from typing import Any

from agentir.errors import AgentIRError
from agentir.formats.fields import parse_literal
from agentir.formats.logs import anthropic, chat, responses
from agentir.formats.logs.transcript import Transcript, objects

# A row may split its messages in two.
_HALVES = (("prompt", "completion"), ("input", "output"))
_WHOLE = ("messages", "conversation", "trajectory", "items")
_ITEM_TYPES = ("reasoning", "function_call", "function_call_output", "web_search_call", "file_search_call", "mcp_call")


def matches(row: dict[str, Any]) -> bool:
    return "messages" in row or any(
        isinstance(value := row.get(key), list) and value and is_message(value[0])
        for key in (*_WHOLE, *_HALVES[0], *_HALVES[1])
    )


def is_message(item: Any) -> bool:
    return isinstance(item, dict) and ("role" in item or item.get("type") in _ITEM_TYPES)


def read(row: dict[str, Any], transcript: Transcript) -> None:
    transcript.describe(row)
    for key in _WHOLE:
        if key in row:
            value = parse_literal(row[key]) if type(row[key]) is str else row[key]
            return read_messages(objects(value, key), transcript)
    for key in next(pair for pair in _HALVES if any(isinstance(row.get(key), list) for key in pair)):
        value = row.get(key)
        if isinstance(value, str):
            chat.read_turn("user" if key in ("prompt", "input") else "assistant", value, transcript)
        elif value is not None:
            read_messages(objects(value, key), transcript)


def read_messages(items: Iterable[dict[str, Any]], transcript: Transcript) -> None:
    for item in items:
        if "role" not in item:
            if "type" not in item:
                raise AgentIRError("a message has no role. Mend or remove the episode.")
            responses.read_item(item, transcript)
        elif type(content := item.get("content")) is list and anthropic.has_blocks(content):
            anthropic.read_message(item, transcript)
        else:
            chat.read_message(item, transcript)


def group_key(record: dict[str, Any]) -> str | None:
    """A file of bare messages is one episode."""
    return "" if is_message(record) else None


read_group = read_messages
