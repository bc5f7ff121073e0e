"""One invented episode, as each framework, coding agent and tracing service keeps it."""

import json

import pytest
from helpers import read_log, tool_call, write_jsonl
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from agentir import AgentIRError

QUESTION = "When did the Kel ferry stop?"
REASONING = "I need the ferry's history."
ARGUMENTS = {"query": "Kel ferry"}
HITS = [{"id": "d4", "title": "Kel ferry", "text": "It stopped in 1952."}]
FOUND = json.dumps(HITS)
USER = {"role": "user", "content": QUESTION}
CALLING = {"role": "assistant", "content": REASONING, "tool_calls": [tool_call("search", ARGUMENTS, "c")]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": FOUND}
LANGCHAIN = [
    HumanMessage(QUESTION),
    AIMessage(REASONING, tool_calls=[{"name": "search", "args": ARGUMENTS, "id": "c"}]),
    ToolMessage(FOUND, tool_call_id="c"),
]
ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": REASONING}]},
    {"type": "function_call", "name": "search", "arguments": json.dumps(ARGUMENTS), "call_id": "c"},
    {"type": "function_call_output", "call_id": "c", "output": FOUND},
]
GEMINI = [
    {"role": "user", "parts": [{"text": QUESTION}]},
    {
        "role": "model",
        "parts": [{"text": REASONING, "thought": True}, {"functionCall": {"name": "search", "args": ARGUMENTS}}],
    },
    {"role": "user", "parts": [{"functionResponse": {"name": "search", "response": {"result": HITS}}}]},
]


def conversation(*messages):
    return [{"messages": list(messages)}]


def parts(role, *listed):
    return {"role": role, "content": list(listed)}


def trace(span):
    """`span(kind, name, input, output, second)` spells one span."""
    return [
        span("llm", "model", {"messages": [USER]}, {"choices": [{"message": CALLING}]}, "2026-01-01T00:00:01Z"),
        span("tool", "search", ARGUMENTS, HITS, "2026-01-01T00:00:02Z"),
    ]


def langfuse(kind, name, given, output, start):
    kind = "GENERATION" if kind == "llm" else "TOOL"
    return {
        "id": name,
        "traceId": "t",
        "type": kind,
        "name": name,
        "input": given,
        "output": output,
        "startTime": start,
    }


def langsmith(kind, name, given, output, start):
    return {
        "id": name,
        "trace_id": "t",
        "run_type": kind,
        "name": name,
        "inputs": given,
        "outputs": output,
        "start_time": start,
    }


def mlflow(kind, name, given, output, start):
    values = {"spanType": kind.upper(), "spanInputs": given, "spanOutputs": output}
    attributes = {f"mlflow.{key}": json.dumps(value) for key, value in values.items()}
    return {"span_id": name, "trace_id": "t", "name": name, "attributes": attributes, "start_time": start}


def braintrust(kind, name, given, output, start):
    described = {"span_attributes": {"type": kind, "name": name}, "created": start}
    return {"span_id": name, "root_span_id": "t", "input": given, "output": output, **described}


def agents_sdk(kind, name, given, output, start):
    data = {"type": "generation" if kind == "llm" else "function", "name": name, "input": given, "output": output}
    return {"object": "trace.span", "id": name, "trace_id": "t", "span_data": data, "started_at": start}


LOGS = {
    "LangChain dicts": conversation(*messages_to_dict(LANGCHAIN)),
    "LangChain constructors": conversation(*map(dumpd, LANGCHAIN)),
    "LangGraph state": [{"values": {"messages": [message.model_dump() for message in LANGCHAIN]}}],
    "Gemini": [{"contents": GEMINI}],
    "Google ADK": [{"events": [{"author": "a", "invocationId": "i", "content": content} for content in GEMINI]}],
    "Bedrock": conversation(
        parts("user", {"text": QUESTION}),
        parts(
            "assistant",
            {"reasoningContent": {"reasoningText": {"text": REASONING}}},
            {"toolUse": {"toolUseId": "c", "name": "search", "input": ARGUMENTS}},
        ),
        parts("user", {"toolResult": {"toolUseId": "c", "content": [{"text": FOUND}]}}),
    ),
    "AI SDK": conversation(
        USER,
        parts(
            "assistant",
            {"type": "reasoning", "text": REASONING},
            {"type": "tool-search", "toolCallId": "c", "state": "output-available", "input": ARGUMENTS, "output": HITS},
        ),
    ),
    "Pydantic AI": conversation(
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": QUESTION}]},
        {
            "kind": "response",
            "parts": [
                {"part_kind": "thinking", "content": REASONING},
                {"part_kind": "tool-call", "tool_name": "search", "args": ARGUMENTS, "tool_call_id": "c"},
            ],
        },
        {"kind": "request", "parts": [{"part_kind": "tool-return", "content": HITS, "tool_call_id": "c"}]},
    ),
    "AutoGen": conversation(
        {"type": "TextMessage", "source": "user", "content": QUESTION},
        {"type": "ThoughtEvent", "source": "a", "content": REASONING},
        {
            "type": "ToolCallRequestEvent",
            "content": [{"id": "c", "name": "search", "arguments": json.dumps(ARGUMENTS)}],
        },
        {"type": "ToolCallExecutionEvent", "content": [{"call_id": "c", "name": "search", "content": FOUND}]},
    ),
    "smolagents": conversation(
        {"task": QUESTION, "task_images": None},
        {"step_number": 1, "model_output": REASONING, "tool_calls": CALLING["tool_calls"], "observations": FOUND},
    ),
    "Codex": [{"timestamp": "2026-01-01T00:00:00Z", "type": "response_item", "payload": item} for item in ITEMS],
    "Gemini CLI": [
        {"sessionId": "s", "projectHash": "p"},
        {"id": "1", "timestamp": "t", "type": "user", "content": QUESTION},
        {"id": "2", "timestamp": "t", "type": "gemini", "content": ""},
        {
            **{"id": "2", "timestamp": "t", "type": "gemini", "content": "", "thoughts": [{"description": REASONING}]},
            "toolCalls": [{"id": "c", "name": "search", "args": ARGUMENTS, "result": FOUND}],
        },
    ],
    "a gateway": [
        {"request": {"messages": [USER]}, "response": {"choices": [{"message": CALLING}]}},
        {
            "request": {"messages": [USER, CALLING, RESULT]},
            "response": {"choices": [{"message": {"role": "assistant", "content": "1952."}}]},
        },
    ],
    "Langfuse": [{"id": "t", "observations": trace(langfuse)}],
    "LangSmith": trace(langsmith),
    "MLflow": [{"info": {"trace_id": "t"}, "data": {"spans": trace(mlflow)}}],
    "Braintrust": trace(braintrust),
    "Agents SDK traces": trace(agents_sdk),
}


@pytest.fixture
def read(tmp_path):
    return lambda rows, **settings: read_log(write_jsonl(tmp_path / "log.jsonl", rows), **settings)


@pytest.mark.parametrize("name", LOGS)
def test_the_search_is_read_whole(read, name):
    (episode,) = read(LOGS[name], strict=True)
    (step,) = episode.steps
    assert (episode.question, step.reasoning, step.query) == (QUESTION, REASONING, "Kel ferry")
    assert [(hit.id, hit.title) for hit in step.hits] == [("d4", "Kel ferry")]


def test_a_search_that_the_provider_ran_keeps_its_queries_and_file_names(read):
    results = [{"file_id": "file-9", "filename": "ferry.pdf", "text": "1952"}]
    call = {"type": "file_search_call", "queries": ["Kel ferry", "last crossing"], "results": results}
    (episode,) = read([{"input": QUESTION, "output": [call]}])
    assert [step.query for step in episode.steps] == ["Kel ferry", "last crossing"]
    assert (episode.steps[0].hits[0].id, episode.steps[0].hits[0].title) == ("file-9", "ferry.pdf")


def test_hits_are_found_in_a_printed_result(read):
    links = [{"title": "Kel ferry", "url": "https://a.example/1"}, {"title": "Kel", "url": "https://a.example/2"}]
    printed = f'Web search results for query: "Kel ferry"\n\nLinks: {json.dumps(links)}\n\nIt stopped in 1952.'
    (episode,) = read(conversation(USER, CALLING, RESULT | {"content": printed}))
    assert [hit.url for hit in episode.steps[0].hits] == [link["url"] for link in links]


def test_what_no_reader_understands_is_counted(tmp_path, cli, read):
    strange = CALLING | {"content": [{"type": "hologram"}]}
    rows = [*conversation(USER, strange, RESULT), *conversation(USER, CALLING, RESULT), {"weather": "fine"}]
    summary = cli("import", write_jsonl(tmp_path / "l.jsonl", rows), "--out", tmp_path / "t.jsonl", "--json").json
    assert (summary["episodes"], summary["skipped"], summary["unread"]) == (2, 1, {"part hologram": 1})
    with pytest.raises(AgentIRError, match="hologram"):
        read(rows, strict=True)
