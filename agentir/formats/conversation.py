"""Finds the search request in the messages of an agent that is running."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from agentir.formats.logs.messages import read_messages
from agentir.formats.logs.steps import named_arguments, to_trajectory
from agentir.formats.logs.transcript import Transcript, objects
from agentir.records import SearchRequest
from agentir.settings import ReadSettings

_LANGCHAIN_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "system": "system",
    "tool": "tool",
}


def request_from(messages: Iterable[Any], query: str) -> SearchRequest:
    """The messages may end with the call for `query`, or just before it. They are read as a log of them would be."""
    transcript = Transcript()
    read_messages([_as_chat(message) for message in objects(_plain(list(messages)), "messages")], transcript)
    waiting = [call for call in transcript.waiting if call.output is None]
    asking = [call for call in waiting if query in named_arguments(call.arguments).values()] or waiting
    reasoning = (asking[-1] if asking else transcript.call("search", {"query": query})).reasoning
    transcript.calls = [call for call in transcript.calls if call.output is not None]
    so_far = to_trajectory(transcript, "", ReadSettings())
    return replace(SearchRequest(query, reasoning), question=so_far.question, history=so_far.steps)


def _plain(value: Any) -> Any:
    """The SDKs' message and block objects are pydantic models."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _as_chat(message: dict[str, Any]) -> dict[str, Any]:
    if "role" in message or message.get("type") not in _LANGCHAIN_ROLES:
        return message
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    thoughts = [block["reasoning"] for block in blocks if isinstance(block, dict) and block.get("reasoning")]
    own = {"role": _LANGCHAIN_ROLES[message["type"]]} | ({"reasoning": thoughts} if thoughts else {})
    return message.get("additional_kwargs", {}) | message | own
