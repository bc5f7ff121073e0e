"""Reads Tevatron's training rows, with passages inline or by id."""

from collections.abc import Iterator

from agentir.formats.corpus import parse_document
from agentir.formats.fields import Row
from agentir.formats.rendered import parse_rendered
from agentir.records import Document, Example, Step, Trajectory

QUERY = ("query", "query_text")
POSITIVES = ("positive_passages", "positive_document_ids")
_NEGATIVES = ("negative_passages", "negative_document_ids")


def parse_tevatron(row: Row) -> Example:
    text = row.text(QUERY).strip()
    positives = row.ids(POSITIVES)
    if not text:
        raise row.missing("query text", QUERY)
    if not positives:
        raise row.missing("positive document", POSITIVES)
    negatives = tuple(negative for negative in row.ids(_NEGATIVES) if negative not in positives)
    query_id = row.id(["query_id"]) if row.find(["query_id"]) else text
    question_id = row.id(["question_id"]) if row.find(["question_id"]) else query_id
    request = parse_rendered(text)
    step = Step(request.query, request.reasoning)
    trajectory = Trajectory(query_id, row.text(["question"]) or request.question, question_id, steps=(step,))
    return Example(trajectory, 0, dict.fromkeys(positives, 1 / len(positives)), negatives, positives, "tevatron")


def inline_documents(row: Row) -> Iterator[Document]:
    for passage in (*row.items(POSITIVES[:1]), *row.items(_NEGATIVES[:1])):
        yield parse_document(Row.of(row.where, passage))
