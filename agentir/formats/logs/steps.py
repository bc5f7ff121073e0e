"""Turns a transcript into a trajectory, by telling searches from other tool calls."""

import re
from functools import lru_cache
from typing import Any, Literal

from msgspec.structs import replace

from agentir.formats.answer import short_answer
from agentir.formats.fields import parse_literal, strings_in
from agentir.formats.logs.hits import hits_per_query, parse_hits
from agentir.formats.logs.transcript import Call, Transcript, text_of
from agentir.records import Hit, Step, Trajectory
from agentir.settings import ReadSettings

_QUERY_ARGUMENTS = ("query", "queries", "q", "user_query", "search_query", "query_list", "search_term", "keywords")
_ID_ARGUMENTS = ("docid", "doc_id", "document_id", "page_id", "id", "docids", "ids")
_URL_ARGUMENTS = ("url", "urls", "link")
_PLACE_ARGUMENTS = (*_ID_ARGUMENTS, *_URL_ARGUMENTS)

_OPENED_CHARACTERS = 2_000  # enough to find the page in the corpus

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SEARCH_NAME = re.compile(r"(?<!re)search|retriev|google|tavily|serp|duckduckgo")
_NOT_SEARCH_WORDS = {"sql", "replace", "grep"}
_OPEN_WORDS = {"open", "visit", "read", "get", "fetch", "view", "browse", "click", "scrape", "crawl"}
_QUESTION_MARKER = re.compile(r"(?:^|\s)(?:Question|User|New task):\s")


def to_trajectory(transcript: Transcript, default_id: str, config: ReadSettings) -> Trajectory:
    steps: list[Step] = []
    for call in transcript.calls:
        steps += _steps(call, config)
    return Trajectory(
        transcript.id or default_id,
        transcript.question.strip() or _question_in(transcript.prompt),
        transcript.question_id or None,
        transcript.agent,
        tuple(steps),
        transcript.conclusion,
        transcript.answer or short_answer(transcript.reply),
        transcript.expected_answers,
        transcript.correct,
    )


def _steps(call: Call, config: ReadSettings) -> list[Step]:
    arguments = named_arguments(call.arguments)
    role = _role_by_name(call.name)
    if _is_search(call, role, arguments, config):
        query = arguments.get(config.query_argument or "query")
        if type(query) is str:  # nearly every call
            return [Step(query.strip(), call.reasoning, parse_hits(call.output), (), call.name)]
        queries = _queries(arguments, config.query_argument) or [""]
        hits = hits_per_query(call.output, queries)
        return [Step(query, call.reasoning, found, (), call.name) for query, found in zip(queries, hits, strict=True)]
    if role != "other" and (opened := _opened(arguments, call.output)):
        return [Step("", call.reasoning, (), opened, call.name, "open")]
    return [Step(" ".join(strings_in(list(arguments.values())))[:200], call.reasoning, (), (), call.name, "other")]


def _is_search(call: Call, role: str, arguments: dict[str, Any], config: ReadSettings) -> bool:
    if config.search_tools:
        return call.name in config.search_tools
    if call.is_retrieval or (role == "search" and "query" in arguments):
        return True
    has_query = any(key in arguments for key in (config.query_argument, *_QUERY_ARGUMENTS))
    if role == "search":
        return has_query or not any(key in arguments for key in _PLACE_ARGUMENTS)
    # Under any other name, a search shows itself by taking a query and giving back named documents.
    if role == "never" or not has_query or any(key in arguments for key in _PLACE_ARGUMENTS):
        return False
    return config.query_argument in arguments or any(hit.title or hit.id or hit.url for hit in parse_hits(call.output))


@lru_cache(maxsize=1024)
def _role_by_name(name: str) -> Literal["search", "open", "other", "never"]:
    own_name = re.split(r"__|\.", name)[-1] or name  # without the MCP server or namespace
    words = {word.lower() for word in _NAME_WORD.findall(own_name)}
    if words & _NOT_SEARCH_WORDS or own_name == "ToolSearch":
        return "never"
    if _SEARCH_NAME.search(own_name.lower()):
        return "search"
    return "open" if words & _OPEN_WORDS else "other"


def named_arguments(arguments: Any) -> dict[str, Any]:
    if type(arguments) is str:
        if not arguments.lstrip().startswith("{"):
            return {"input": arguments.strip().strip('"')}
        arguments = parse_literal(arguments)
    if type(arguments) is not dict:
        return {"input": arguments} if isinstance(arguments, list) else {}
    named = arguments.get("kwargs")
    if isinstance(named, dict):
        return named or {"input": arguments.get("args")}
    return arguments


def _queries(arguments: dict[str, Any], named: str | None) -> list[str]:
    for key in (named, *_QUERY_ARGUMENTS) if named else _QUERY_ARGUMENTS:
        if key in arguments:
            return strings_in(arguments[key])
    texts = [value for value in arguments.values() if isinstance(value, str | list)]
    return strings_in(texts[0] if len(texts) == 1 else arguments.get("question") or arguments.get("text"))


def _opened(arguments: dict[str, Any], output: Any) -> tuple[Hit, ...]:
    def values(names: tuple[str, ...]) -> list[str]:
        return strings_in([arguments[name] for name in names if name in arguments])

    hits = [
        *(Hit(id=value) for value in values(_ID_ARGUMENTS)),
        *(Hit(url=value) for value in values(_URL_ARGUMENTS)),
        *(Hit(title=value) for value in values(("title",))),
    ]
    if len(hits) == 1:
        return (replace(hits[0], text=text_of(output)[:_OPENED_CHARACTERS]),)
    return tuple(hits)


def _question_in(prompt: str) -> str:
    """Many prompts put the instructions first and mark the question."""
    markers = list(_QUESTION_MARKER.finditer(prompt)) if ":" in prompt else []
    question = prompt[markers[-1].end() :] if markers else prompt
    return question.strip().removesuffix("Assistant:").strip()
