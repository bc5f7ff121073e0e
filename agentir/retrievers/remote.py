"""Someone's existing search endpoint as a retriever."""

import json
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from typing import Any

from msgspec.structs import replace

from agentir.config import Config
from agentir.errors import ServiceError
from agentir.formats.jsonfile import parse_json
from agentir.formats.logs.hits import list_in, parse_hits
from agentir.formats.matching import HitMatcher
from agentir.index.index import Index
from agentir.records import Hit, SearchRequest
from agentir.retrievers.retrievers import check_requests
from agentir.settings import read_key
from agentir.util.threads import in_threads

_TIMEOUT_SECONDS = 120
_MAX_RESPONSE_BYTES = 64_000_000


class RemoteRetriever:
    """Its hits are matched to the index's documents, as logged hits are, so that they can be scored."""

    def __init__(self, index: Index, config: Config) -> None:
        self._index, self._config, self._threads = index, config.search, config.agent.concurrency
        self._matcher = HitMatcher(index.documents)
        self._key = read_key(variable, required=True) if (variable := config.search.remote_key_env) else ""

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        return list(in_threads(lambda request: self._search(request, k), requests, self._threads))

    def _search(self, request: SearchRequest, k: int) -> list[Hit]:
        hits = map(self._match, parse_hits(self._post(self._body(request, k))))
        return [hit for hit in hits if not {hit.id, hit.parent} & request.exclude][:k]

    def _match(self, hit: Hit) -> Hit:
        matched = self._matcher.match_hit(hit)
        if matched.id is None or matched.text:
            return matched
        document = self._index.documents[self._index.row(matched.id)]
        return replace(matched, title=document.title, text=document.text)

    def _body(self, request: SearchRequest, k: int) -> dict[str, Any]:
        if self._config.remote_protocol == "search-r1":
            return {"queries": [request.query], "topk": k + len(request.exclude), "return_scores": True}
        if self._config.remote_protocol == "browsecomp-plus":
            return {"query": request.query}
        history = [{"query": step.query, "reasoning": step.reasoning} for step in request.history if step.is_search]
        known = {"reasoning": request.reasoning, "question": request.question, "history": history}
        return {"query": request.query, **known, "exclude": sorted(request.exclude), "k": k}

    def _post(self, body: dict[str, Any]) -> list[Any]:
        url = str(self._config.remote)
        post = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        if self._key:
            post.add_unredirected_header("Authorization", f"Bearer {self._key}")
        try:
            with urllib.request.urlopen(post, timeout=_TIMEOUT_SECONDS) as response:
                if (found := list_in(parse_json(response.read(_MAX_RESPONSE_BYTES).decode()))) is not None:
                    return found
                cause = "its answer holds no list of hits"
        except (OSError, HTTPException, ValueError) as error:
            cause = str(error)
        raise ServiceError("server_error", f"Searching {url} failed ({cause}). Check it, and search.remote_protocol.")
