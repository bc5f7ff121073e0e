"""Finds the search request in the messages of an agent that is running."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentir.formats.fields import strings_in
from agentir.formats.logs.exchanges import Work, to_trajectory
from agentir.formats.logs.messages import read_messages
from agentir.formats.logs.steps import named_arguments
from agentir.formats.logs.transcript import Transcript, objects
from agentir.records import SearchRequest, Trajectory
from agentir.settings import ReadSettings


def request_from(messages: Iterable[Any], query: str) -> SearchRequest:
    """The messages may end with the call for `query`, or just before it. They are read as a log of them would be."""
    transcript = read_conversation(messages)
    waiting = [call for call in transcript.waiting if call.output is None]
    asking = [call for call in waiting if query in strings_in(list(named_arguments(call.arguments).values()))]
    calls = asking or waiting or [transcript.call("search", {"query": query})]
    so_far = current_episode(transcript, ReadSettings())
    return SearchRequest(query, calls[-1].reasoning, so_far.question, so_far.steps)


def read_conversation(messages: Iterable[Any]) -> Transcript:
    transcript = Transcript()
    read_messages(objects(_plain(list(messages)), "messages"), transcript)
    return transcript


def current_episode(transcript: Transcript, settings: ReadSettings) -> Trajectory:
    """The user's current request, with the calls for it that have had their results."""
    transcript.finish_exchange()
    exchange = transcript.exchanges[-1]
    answered = [call for call in transcript.calls[exchange.first_call :] if call.output is not None]
    return to_trajectory(transcript, Work(exchange, answered), "", "", settings)


def _plain(value: Any) -> Any:
    """The SDKs' message and block objects are pydantic models."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
