"""Leaves out what an episode has already been shown."""

from collections.abc import Sequence

from msgspec.structs import replace

from agentir.protocols import Retriever
from agentir.records import Hit, SearchRequest
from agentir.retrievers.checks import check_requests


class SkipSeen:
    def __init__(self, retriever: Retriever) -> None:
        self.retriever = retriever

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        return self.retriever.search([without_seen(request) for request in requests], k=k)


def without_seen(request: SearchRequest) -> SearchRequest:
    if request.keep_seen:
        return request
    return replace(request, exclude=request.seen_ids.union(request.exclude))
