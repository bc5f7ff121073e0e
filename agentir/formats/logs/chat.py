"""OpenAI chat messages, with native tool calls or with calls written in their text."""

from typing import Any

from agentir.errors import AgentIRError
from agentir.formats.fields import parse_literal
from agentir.formats.logs import react
from agentir.formats.logs.tagged import RESULT_TAGS, read_tagged
from agentir.formats.logs.transcript import Transcript, keyword, text_of

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "environment", "ipython"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}


def read_message(message: dict[str, Any], transcript: Transcript) -> None:
    role = message.get("role")
    content = message.get("content")
    if role not in ("assistant", "tool", "user"):
        role = _ROLES[keyword(role, _ROLES, "role")]
    if role == "tool":
        transcript.result("" if content is None else content, message.get("tool_call_id"))
    elif role == "assistant":
        _read_assistant(message, content, transcript)
    else:
        read_turn(role, text_of(content), transcript)


def read_turn(role: str, text: str, transcript: Transcript) -> None:
    """Read a turn that is only text. Prompts quote the tags, so only output and results are parsed."""
    if role == "assistant":
        if "Action" in text and react.is_text(text):
            react.read_text(text, transcript)
        elif "<" in text:
            read_tagged(text, transcript)
        else:
            transcript.say(text)
    elif role in ("user", "tool"):
        start = text[:40].lstrip() if transcript.calls else ""
        if start.startswith(RESULT_TAGS):
            read_tagged(text, transcript)
        elif start.startswith("Observation"):
            react.read_observation(text.partition(":")[2].strip(), transcript)
        else:
            transcript.user(text)


def _read_assistant(message: dict[str, Any], content: Any, transcript: Transcript) -> None:
    transcript.end_turn()
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if reasoning:
        transcript.think(text_of(reasoning))
    if content:
        read_turn("assistant", text_of(content), transcript)
    calls = message.get("tool_calls") or ([legacy] if (legacy := message.get("function_call")) else [])
    if not isinstance(calls, list):
        raise AgentIRError("'tool_calls' is not a list. Mend or remove the episode.")
    for item in calls:
        call = parse_literal(item) if type(item) is str else item
        function = call.get("function", call) if type(call) is dict else None
        if type(function) is not dict:
            raise AgentIRError("a tool call is not an object. Mend or remove the episode.")
        transcript.call(function.get("name"), function.get("arguments", function.get("args")), call.get("id"))
