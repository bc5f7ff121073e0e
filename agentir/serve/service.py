"""What the HTTP routes and the MCP tools share: the retriever, its batches and its log."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from agentir.commands.assembly import load_learned, load_query_encoder, open_folder, open_retriever
from agentir.config import Config
from agentir.context import FULL_CONTEXT
from agentir.encoders.base import TextEncoder
from agentir.encoders.loading import document_encoder
from agentir.formats.logs.served import SERVED_FORMATS, ServedSearch
from agentir.formats.rendered import parse_rendered
from agentir.records import Document, Hit, SearchRequest
from agentir.retrievers.mix import Mix, request_vectors, weighted_inputs
from agentir.serve.batcher import Batcher
from agentir.util.outputs import check_log_file
from agentir.util.progress import log
from agentir.util.storage import value_digest
from agentir.util.text import TokenCounter

Side = Literal["query", "document"]


class Service:
    def __init__(self, folder: Path, config: Config) -> None:
        self.index, self.config = open_folder(folder, config)
        self._log = Path(config.serve.log) if config.serve.log else None
        if self._log:
            check_log_file(self._log, SERVED_FORMATS[0])
        encoder = self._query_encoder if self.config.search.uses_encoder else None
        self._retriever = open_retriever(self.index, self.config, encoder)
        self._batcher = Batcher(config.serve.batch)
        self._tokens = TokenCounter(config.agent.tokenizer)
        # Each part is loaded and verified before the first client comes.
        log.info("Opened %d documents, for %s search.", len(self.index.documents), self.config.search.mode)
        if not (config.search.remote or config.search.extras):
            self._search(1, [SearchRequest("ready")])

    async def search(
        self, requests: Sequence[SearchRequest], k: int, episode: str = "", logged: bool = True
    ) -> list[list[Hit]]:
        results = await self._batcher.map(self._search, k, requests)
        if self._log and logged:
            self._record(self._log, requests, results, episode)
        return results

    async def embed(self, texts: Sequence[str], side: Side) -> list[tuple[np.ndarray, int]]:
        """Each text's vector, and how many tokens were read."""
        return await self._batcher.map(self._embed, side, texts)

    def document(self, document_id: str) -> Document | None:
        """A passage or a whole document."""
        rows = self.index.id_rows.get(document_id)
        if rows:
            return self.index.documents[rows[0]]
        rows = self.index.source_rows.get(document_id)
        return self.index.whole_document(rows[0]) if rows else None

    def snippet(self, hit: Hit) -> str:
        return self._tokens.head(hit.text, self.config.agent.snippet_tokens)

    @cached_property
    def _query_encoder(self) -> TextEncoder:
        return load_query_encoder(self.index, self.config)

    @cached_property
    def _document_encoder(self) -> TextEncoder:
        return document_encoder(self._query_encoder)

    def _search(self, k: int, requests: list[SearchRequest]) -> list[list[Hit]]:
        return self._retriever.search(requests, k=k)

    @cached_property
    def _mix(self) -> Mix:
        """An untrained model with no context given reads the whole text, as a plain embeddings server's would."""
        if self._query_encoder.card or self.config.encoder.context != "auto":
            return load_learned(self.index, self.config).recipe.mix
        return Mix.of(FULL_CONTEXT)

    def _embed(self, side: Side, texts: list[str]) -> list[tuple[np.ndarray, int]]:
        if side == "query":
            encoder = self._query_encoder
            requests = list(map(parse_rendered, texts))
            vectors = request_vectors(self.index, encoder, requests, self._mix)
            heaviest = (weighted_inputs(request, self._mix.weights_for(request))[0] for request in requests)
            read = [encoder.render(request, context).text for request, context, _ in heaviest]
        else:
            encoder = self._document_encoder
            documents = [Document(str(number), text) for number, text in enumerate(texts)]
            vectors = encoder.encode_documents(documents)
            read = list(map(encoder.document_text, documents))
        counts = (min(count, encoder.max_tokens[side]) for count in encoder.count_tokens(read, side))
        return list(zip(vectors, counts, strict=True))

    def _record(
        self, path: Path, requests: Sequence[SearchRequest], results: Sequence[list[Hit]], episode: str
    ) -> None:
        """Searches with no episode of their own are joined by their question."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        lines = []
        for request, hits in zip(requests, results, strict=True):
            key = episode or (value_digest(request.question)[:16] if request.question else uuid.uuid4().hex)
            shown = [{"id": hit.id, "title": hit.title, "score": hit.score} for hit in hits]
            lines.append(ServedSearch(key, now, request.question, request.reasoning, request.query, shown))
        try:
            with path.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(lines))
        except OSError as error:
            log.warning("%s: a search could not be logged (%s).", path, error.strerror)
