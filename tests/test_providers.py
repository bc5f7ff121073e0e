"""What each chat provider sends, needs back, and means by its refusals."""

import threading

import pytest
from helpers import tool_call
from scripted import Fault, reply

from agentir import AgentIRError
from agentir.agent.loop import Agent
from agentir.errors import ServiceError
from agentir.llm.client import OpenAIChat
from agentir.records import ToolResult
from agentir.settings import AgentSettings, LevelSettings, LlmSettings
from agentir.util.text import TokenCounter

SIGNED = tool_call("search", {"query": "a"}, "c") | {"extra_content": {"google": {"thought_signature": "sig"}}}
THINKING = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]


class Search:
    name = description = "search"

    def __init__(self):
        self.parameters = {"required": ["query"]}

    def __call__(self, arguments, context):
        self.reasoning = context.reasoning
        return ToolResult("nothing", ())


def chat(server, **settings):
    return OpenAIChat(LlmSettings(url=server.url, model="m", **settings))


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({"reasoning_content": ""}, ""),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "signature": "s"}]}, "Hm."),
        ({"content": THINKING}, "Hm."),
    ],
)
def test_what_came_is_sent_back(server, fields, reasoning):
    first = reply(None, SIGNED)
    first["choices"][0]["message"] |= fields
    server.script(first, reply("Done."))
    search = Search()
    Agent(chat(server), [search], AgentSettings(), LevelSettings(), TokenCounter()).run("Q", threading.Event())
    returned = server.requests[1]["messages"][2]
    assert (returned["tool_calls"], returned | fields, search.reasoning) == ([SIGNED], returned, reasoning)


@pytest.mark.parametrize(
    ("status", "text", "meaning"),
    [
        (400, "However, the model's context length is only 4096 tokens", "context_overflow"),
        (400, "The input (9 tokens) is longer than the model's context length (8 tokens).", "context_overflow"),
        (400, "prompt is too long: 208310 tokens > 200000 maximum", "context_overflow"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", "context_overflow"),
        (402, "Payment required", "Add credit"),
        (400, "Your credit balance is too low to access the Anthropic API.", "Add credit"),
        (400, "API key not valid. Please pass a valid API key.", "Put a valid key"),
    ],
)
def test_a_refusal_ends_its_episode_or_the_run(server, status, text, meaning):
    server.script(Fault(status, {"error": {"message": text}}))
    with pytest.raises(AgentIRError) as raised:
        chat(server).complete([])
    error = raised.value
    assert error.status == meaning if isinstance(error, ServiceError) else meaning in str(error)
    assert len(server.requests) == 1


def test_a_deprecated_temperature_is_left_out(server):
    server.script(Fault(400, {"error": {"message": "`temperature` is deprecated for this model."}}), reply("Hi."))
    assert (chat(server, temperature=0).complete([]).content, "temperature" in server.requests[1]) == ("Hi.", False)
