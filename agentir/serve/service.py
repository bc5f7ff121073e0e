"""What the HTTP routes and the MCP tools share: the retriever, its batches and its log."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np

from agentir.commands.assembly import document_encoder, load_query_encoder, open_folder, open_retriever
from agentir.config import Config
from agentir.context import FULL_CONTEXT
from agentir.formats.logs.served import SERVED_FORMAT, ServedSearch
from agentir.formats.rendered import parse_rendered
from agentir.records import Document, Hit, SearchRequest
from agentir.serve.batcher import Batcher
from agentir.util.outputs import check_log_file
from agentir.util.progress import log
from agentir.util.storage import value_digest
from agentir.util.text import TokenCounter

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

Side = Literal["query", "document"]


class Service:
    def __init__(self, folder: Path, config: Config) -> None:
        self.index, self.config = open_folder(folder, config)
        self._log = Path(config.serve.log) if config.serve.log else None
        if self._log:
            check_log_file(self._log, SERVED_FORMAT)
        needs_model = self.config.search.mode != "bm25" and not self.config.search.remote
        self._retriever = open_retriever(self.index, self.config, self._query_encoder if needs_model else None)
        self._batcher, self._tokens = Batcher(config.serve.batch), TokenCounter(config.agent.tokenizer)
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
        if rows := self.index.id_rows.get(document_id):
            return self.index.documents[rows[0]]
        return self.index.whole_document(rows[0]) if (rows := self.index.source_rows.get(document_id)) else None

    def snippet(self, hit: Hit) -> str:
        return self._tokens.head(hit.text, self.config.agent.snippet_tokens)

    @cached_property
    def _query_encoder(self) -> "LocalEncoder":
        return load_query_encoder(self.index, self.config)

    @cached_property
    def _document_encoder(self) -> "LocalEncoder":
        return document_encoder(self._query_encoder, self.config)

    def _search(self, k: int, requests: list[SearchRequest]) -> list[list[Hit]]:
        return self._retriever.search(requests, k=k)

    def _embed(self, side: Side, texts: list[str]) -> list[tuple[np.ndarray, int]]:
        encoder = self._query_encoder if side == "query" else self._document_encoder
        if side == "query":
            context = encoder.card.context if encoder.card else FULL_CONTEXT
            texts = [encoder.render(parse_rendered(text), context).text for text in texts]
            vectors = encoder.encode_queries(texts)
        else:
            documents = [Document(str(number), text) for number, text in enumerate(texts)]
            texts, vectors = list(map(encoder.document_text, documents)), encoder.encode_documents(documents)
        counts = (min(count, encoder.max_tokens[side]) for count in encoder.count_tokens(texts, side))
        return list(zip(vectors, counts, strict=True))

    def _record(
        self, path: Path, requests: Sequence[SearchRequest], results: Sequence[list[Hit]], episode: str
    ) -> None:
        """Searches with no episode of their own are joined by their question."""
        now, lines = datetime.now(UTC).isoformat(timespec="seconds"), []
        for request, hits in zip(requests, results, strict=True):
            key = episode or (value_digest(request.question)[:16] if request.question else uuid.uuid4().hex)
            shown = [{"id": hit.id, "title": hit.title, "score": hit.score} for hit in hits]
            lines.append(ServedSearch(key, now, request.question, request.reasoning, request.query, shown))
        try:
            with path.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(lines))
        except OSError as error:
            log.warning("%s: a search could not be logged (%s).", path, error.strerror)
