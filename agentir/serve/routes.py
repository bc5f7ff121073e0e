"""The HTTP routes."""

import base64
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse

from agentir.records import Hit, SearchRequest
from agentir.serve.bodies import MOST_ITEMS, EmbeddingsBody, FoundHit, Hits, RetrieveBody, SearchBody
from agentir.serve.running import page
from agentir.serve.service import Service, Side
from agentir.util.text import replace_surrogates

_EMBEDDING_MODELS: dict[str, Side] = {"agentir-query": "query", "agentir-document": "document"}
_SEARCH_R1_TOPK = 3
_MOST_HITS = 50_000


def search_routes(service: Service) -> APIRouter:
    router = APIRouter()
    config = service.config

    def checked(k: int, field: str) -> int:
        if k > config.serve.max_k:
            raise HTTPException(422, f"{field}: the limit is {config.serve.max_k} (serve.max_k).")
        return k

    @router.post("/search", response_model_exclude_none=True)
    async def search(body: SearchBody) -> Hits:
        """Search with all that the agent knows."""
        (hits,) = await service.search([body.request()], checked(body.k or config.eval.k, "k"), body.episode, body.log)
        return Hits(hits=[FoundHit.of(hit) for hit in hits])

    @router.post("/retrieve")
    async def retrieve(body: RetrieveBody) -> dict[str, Any]:
        """Search-R1's protocol, or BrowseComp-Plus's variant of it."""
        queries = [body.query or ""] if body.queries is None else body.queries
        if not any(map(str.strip, queries)):
            raise HTTPException(422, "queries: there is no text to search for. Give `queries`, or one `query`.")
        parts = zip(
            queries, _each(body.reasoning, queries, "reasoning"), _each(body.question, queries, "question"), strict=True
        )
        k = checked(body.topk or (config.eval.k if body.queries is None else _SEARCH_R1_TOPK), "topk")
        if k * len(queries) > _MOST_HITS:
            raise HTTPException(
                422, f"topk: with these queries, that is over {_MOST_HITS:,} hits. Send fewer at a time."
            )
        found = iter(await service.search([SearchRequest(*part) for part in parts if part[0].strip()], k))
        # A model in training often writes an empty query, which must not fail the rest of its batch.
        results = [next(found) if query.strip() else [] for query in queries]
        if body.queries is None:
            shown = (
                {"document": {"title": hit.title, "text": service.snippet(hit)}, "docid": hit.id} for hit in results[0]
            )
            return {"result": list(shown)}
        return {"result": [[_search_r1(hit, bool(body.return_scores)) for hit in hits] for hits in results]}

    @router.get("/documents/{document_id:path}")
    def document(document_id: str) -> dict[str, Any]:
        """A document, or a passage of one."""
        found = service.document(document_id)
        if not found:
            raise HTTPException(404, f"No document has the id '{document_id[:200]}'.")
        return {name: getattr(found, name) for name in ("id", "title", "text", "metadata", "parent")}

    @router.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "documents": len(service.index), "mode": config.search.mode}

    @router.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return page("page.html")

    return router


def embedding_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")
    dimension = service.index.parts.dimension

    @router.post("/embeddings")
    async def embeddings(body: EmbeddingsBody) -> dict[str, Any]:
        """OpenAI's protocol. `agentir-query` also reads text in the form `Reasoning: ...\\n\\nQuery: ...`."""
        texts = [body.input] if isinstance(body.input, str) else body.input
        if body.model not in _EMBEDDING_MODELS:
            raise HTTPException(404, f"model: choose {' or '.join(_EMBEDDING_MODELS)}.")
        if body.dimensions not in (None, dimension):
            raise HTTPException(422, f"dimensions: this model gives {dimension}.")
        if not (
            isinstance(texts, list) and 0 < len(texts) <= MOST_ITEMS and all(isinstance(t, str) and t for t in texts)
        ):
            raise HTTPException(422, f"input: give 1 to {MOST_ITEMS:,} texts, none empty. Token ids are not read.")
        results = await service.embed([replace_surrogates(text)[0] for text in texts], _EMBEDDING_MODELS[body.model])
        packed = body.encoding_format == "base64"
        vectors = (base64.b64encode(v.astype("<f4").tobytes()).decode() if packed else v.tolist() for v, _ in results)
        data = [{"object": "embedding", "index": number, "embedding": vector} for number, vector in enumerate(vectors)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(tokens for _, tokens in results))
        return {"object": "list", "model": body.model, "data": data, "usage": usage}

    @router.get("/models")
    async def models() -> dict[str, Any]:
        listed = [{"id": name, "object": "model", "created": 0, "owned_by": "agentir"} for name in _EMBEDDING_MODELS]
        return {"object": "list", "data": listed}

    return router


def _each(given: str | list[str], queries: list[str], field: str) -> list[str]:
    if isinstance(given, list) and len(given) != len(queries):
        raise HTTPException(422, f"{field}: give one text, or one for each of the {len(queries)} queries.")
    return given if isinstance(given, list) else [given] * len(queries)


def _search_r1(hit: Hit, with_score: bool) -> dict[str, Any]:
    document = {"id": hit.id, "contents": f'"{" ".join(hit.title.split())}"\n{hit.text}'}  # line one is the title
    return {"document": document, "score": hit.score} if with_score else document
