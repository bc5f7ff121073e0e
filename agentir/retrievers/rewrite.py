"""HyDE: adds to the query a passage that an LLM imagines for it, without seeing the episode."""

from collections.abc import Sequence

from msgspec.structs import replace

from agentir.llm.prompter import Prompter
from agentir.protocols import Retriever
from agentir.records import Hit, SearchRequest
from agentir.retrievers.checks import check_requests
from agentir.util.threads import in_threads

_PROMPT = "Write a short passage that could answer this search query. Reply with the passage alone.\n\n{query}"


class Rewrite:
    def __init__(self, retriever: Retriever, prompter: Prompter, threads: int) -> None:
        self._retriever = retriever
        self._prompter = prompter
        self._threads = threads

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        return self._retriever.search(list(in_threads(self._rewrite, requests, self._threads)), k=k)

    def _rewrite(self, request: SearchRequest) -> SearchRequest:
        prompt = _PROMPT.format(query=request.query)
        passage = self._prompter.ask(prompt, lambda reply: reply.strip() or None, "A guess is fine.")
        return replace(request, query=f"{request.query}\n{passage or ''}".strip())
