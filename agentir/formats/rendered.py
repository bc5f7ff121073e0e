"""Takes a rendered input apart again, so that it can be cut and rendered like any other."""

from agentir.records import SearchRequest


def parse_rendered(text: str) -> SearchRequest:
    """Text in none of the `question` and `reasoning` forms is a bare query."""
    before, separator, query = text.rpartition("\n\nQuery: ")
    if not (separator and query.strip() and text.startswith(("Question: ", "Reasoning: "))):
        return SearchRequest(text)
    question, _, reasoning = f"\n\n{before}".partition("\n\nReasoning: ")
    return SearchRequest(query, "" if reasoning == "Empty" else reasoning, question.removeprefix("\n\nQuestion: "))
