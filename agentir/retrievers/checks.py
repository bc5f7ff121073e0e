"""What every retriever refuses."""

from collections.abc import Sequence

from agentir.errors import AgentIRError
from agentir.records import SearchRequest


def check_requests(requests: Sequence[SearchRequest], k: int) -> None:
    is_list = isinstance(requests, Sequence) and not isinstance(requests, str)
    if not is_list or not all(isinstance(request, SearchRequest) for request in requests):
        raise AgentIRError('search takes a list of requests, as in search([SearchRequest("year built")]).')
    if k < 1:
        raise AgentIRError(f"k is {k}. Ask for at least one hit.")
    if not all(request.query.strip() for request in requests):
        raise AgentIRError("The query is empty. Give some text to search for.")
