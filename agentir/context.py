"""The one function that turns a search request into retriever input, in training and in search."""

import hashlib
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentir.records import SearchRequest, Step
from agentir.settings import Context, template_fields
from agentir.util.text import replace_surrogates, shorten

FULL_CONTEXT = "question-reasoning"
TEMPLATES: dict[Context, str] = {
    "query": "{query}",
    "question": "Question: {question}\n\nQuery: {query}",
    "queries": "{queries}\n\nQuery: {query}",
    "history": "{history}\n\nReasoning: {reasoning}\n\nQuery: {query}",
    "documents": "{documents}\n\nReasoning: {reasoning}\n\nQuery: {query}",
    "reasoning": "Reasoning: {reasoning}\n\nQuery: {query}",
    FULL_CONTEXT: "Question: {question}\n\nReasoning: {reasoning}\n\nQuery: {query}",
}
DESCRIPTIONS: dict[Context, str] = {
    "query": "query",
    "question": "question + query",
    "queries": "all queries",
    "history": "all queries and reasoning",
    "documents": "all queries, reasoning and hits",
    "reasoning": "reasoning + query",
    FULL_CONTEXT: "question + reasoning + query",
}
EARLIER_FIELDS = ("documents", "history", "queries")
NO_REASONING = "Empty"

# Text is capped by characters before it is tokenized, so a huge string costs no more than a long one.
CHARACTERS_PER_TOKEN = 16

_CUT_ORDER = (*EARLIER_FIELDS, "reasoning", "question")
_HIT_CHARACTERS = 160
_WORD_START = re.compile(r"(?<=\s)\S|(?<=\S{24})\S")  # text with no spaces may be cut anywhere


@dataclass(frozen=True, slots=True)
class Rendered:
    text: str
    cut_reasoning: str = ""
    query_overflows: bool = False
    replaced_surrogates: int = 0
    cut_fields: tuple[str, ...] = ()


@dataclass(slots=True)
class InputCounts:
    """A tally of what had to be changed to fit requests to a model."""

    requests: int = 0
    history_cut: int = 0
    reasoning_cut: int = 0
    question_cut: int = 0
    query_cut: int = 0
    replaced_surrogates: int = 0

    def tally(self, inputs: Sequence[Rendered]) -> list[str]:
        """Count these inputs, and return their texts."""
        self.requests += len(inputs)
        self.history_cut += sum(any(field in item.cut_fields for field in EARLIER_FIELDS) for item in inputs)
        self.reasoning_cut += sum("reasoning" in item.cut_fields for item in inputs)
        self.question_cut += sum("question" in item.cut_fields for item in inputs)
        self.query_cut += sum(item.query_overflows for item in inputs)
        self.replaced_surrogates += sum(item.replaced_surrogates for item in inputs)
        return [item.text for item in inputs]


def template_of(context: Context) -> str:
    return TEMPLATES.get(context, context)


def describe_context(context: Context) -> str:
    return DESCRIPTIONS.get(context, "own template")


def render(
    request: SearchRequest, template: str, *, budget: int, count_tokens: Callable[[str], int], labels: bool = True
) -> Rendered:
    """Fill `template` and fit it to `budget`. The query is kept.

    Earlier steps are cut first and then the reasoning, each from its oldest word, and then the question from its end.
    """
    cap = budget * CHARACTERS_PER_TOKEN
    template = _without_missing_parts(template, request)
    whole = {field: _field_text(field, request, cap, labels) for field in template_fields(template)}
    parts = {}
    surrogates = 0
    for field, text in whole.items():
        parts[field], replaced = replace_surrogates(text[:cap] if field in ("query", "question") else text[-cap:])
        surrogates += replaced

    def fill(**changes: str) -> str:
        values = parts | changes
        if labels and values.get("reasoning") == "":
            values["reasoning"] = NO_REASONING
        return template.format(**values).strip()

    fits = count_tokens(fill()) <= budget
    for field in (field for field in _CUT_ORDER if parts.get(field)):
        if not fits:
            parts[field], fits = _longest_fit(field, parts[field], lambda part: count_tokens(fill(**part)) <= budget)
    cut = tuple(field for field in _CUT_ORDER if len(parts.get(field, "")) < len(whole.get(field, "")))
    reasoning = whole.get("reasoning", "")
    return Rendered(fill(), reasoning[: len(reasoning) - len(parts.get("reasoning", ""))], not fits, surrogates, cut)


def input_key(request: SearchRequest, template: str, precision: str) -> int:
    """Equal in any process for requests that render alike, and much cheaper than rendering them."""
    template = _without_missing_parts(template, request)
    fields = template_fields(template)
    values = [repr(request.history) if field in EARLIER_FIELDS else getattr(request, field) for field in fields]
    return int.from_bytes(hashlib.blake2b(ascii((precision, template, *values)).encode(), digest_size=8).digest())


def _without_missing_parts(template: str, request: SearchRequest) -> str:
    """The contexts with a question fall back to the one for the parts that the request has."""
    if template not in (TEMPLATES[FULL_CONTEXT], TEMPLATES["question"]):
        return template
    present = [field for field in template_fields(template) if getattr(request, field).strip()]
    return TEMPLATES["-".join(field for field in present if field != "query") or "query"]


def _field_text(field: str, request: SearchRequest, cap: int, labels: bool) -> str:
    if field not in EARLIER_FIELDS:
        return str(getattr(request, field)).strip()
    blocks: list[str] = []
    size = 0
    for step in reversed(request.history):
        if step.is_search and size <= cap:
            parts = _step_parts(step, field)
            blocks.append("\n\n".join(f"{label}: {text}" if labels else text for label, text in parts if text))
            size += len(blocks[-1])
    return "\n\n".join(reversed(blocks))


def _step_parts(step: Step, field: str) -> Iterator[tuple[str, str]]:
    if field != "queries":
        yield "Reasoning", step.reasoning.strip()
    yield "Query", step.query.strip()
    if field == "documents":
        yield "Results", "\n".join(shorten(f"{hit.title} {hit.text}", _HIT_CHARACTERS) for hit in step.hits).strip()


def _longest_fit(field: str, text: str, fits: Callable[[dict[str, str]], bool]) -> tuple[str, bool]:
    """As much of `text` as fits, cut at a word, and whether that is enough."""
    if not fits({field: ""}):
        return "", False
    starts = [match.start() for match in _WORD_START.finditer(text)]
    cuts = [*reversed(starts), 0] if field == "question" else [*starts, len(text)]

    def kept(cut: int) -> str:
        return text[:cut].rstrip() if field == "question" else text[cut:]

    return kept(cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda cut: fits({field: kept(cut)}))]), True


def parse_rendered(text: str) -> SearchRequest:
    """Text in none of the `question` and `reasoning` forms is a bare query."""
    before, separator, query = text.rpartition("\n\nQuery: ")
    if not (separator and query.strip() and text.startswith(("Question: ", "Reasoning: "))):
        return SearchRequest(text)
    question, _, reasoning = f"\n\n{before}".partition("\n\nReasoning: ")
    return SearchRequest(query, "" if reasoning == "Empty" else reasoning, question.removeprefix("\n\nQuestion: "))
