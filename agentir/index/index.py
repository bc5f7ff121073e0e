"""Documents with their vectors and BM25 postings, in memory or on disk."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from agentir.documents.corpus import CorpusSource, read_corpus
from agentir.documents.language import ENGLISH, languages_of
from agentir.documents.passages import join_passages, link_to, passage_numbers, passages_id, split_documents
from agentir.encoders.base import TextEncoder
from agentir.encoders.loading import as_text_encoder, document_encoder, fits, local_encoder, query_encoder
from agentir.errors import AgentIRError
from agentir.formats.filters import parse_filter
from agentir.index.ann import FLAT
from agentir.index.catalog import IdRows, KeyTable
from agentir.index.flat import Flat
from agentir.index.lexicon import Lexicon
from agentir.index.matches import Ranking
from agentir.index.metadata import MetadataTable
from agentir.index.names import READ_CHARACTERS, Names
from agentir.index.shards import SHARD_DOCUMENTS, text_key
from agentir.index.stored import MemoryParts, StoredParts
from agentir.index.writing import write_copy, write_index
from agentir.protocols import Encoder
from agentir.records import Document, Hit, SearchRequest
from agentir.runs.owner import changing_index
from agentir.runs.version import current_version, published
from agentir.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL, EncoderSettings, IndexSettings, merge
from agentir.stores.base import Store, downloaded
from agentir.util.progress import log
from agentir.util.storage import StrPath, value_digest

_FILTER_SURPLUS = 4
_FEW_ROWS = 2_000
_LIKE_ROWS = 20
_LONG_DOCUMENT_PASSAGES = 12
_DOCUMENT_PASSAGES = 32  # bounds the work of scoring a whole document


class Index:
    """Make one with `Index.build` or `Index.open`, and keep it with `save`. Its other members are private."""

    def __init__(
        self,
        parts: MemoryParts | StoredParts,
        encoder: TextEncoder | None = None,
        store: Store | None = None,
        encoded: int = 0,
    ) -> None:
        self.parts = parts
        self.store = store
        self._encoder = encoder
        self._encoded = encoded  # by the build that made this object

    @classmethod
    def build(
        cls, documents: CorpusSource | Store, *, encoder: StrPath | Encoder = DEFAULT_MODEL, **settings: Any
    ) -> "Index":
        """Index `Document`s, dicts, a corpus file or a store. `settings` are `passages`, `bm25` and `vectors`."""
        if isinstance(documents, Store):
            with downloaded(documents) as download:
                with_vectors = merge(settings, {"vectors": {"file": download.vectors}})
                return cls.build(download.documents, encoder=encoder, **with_vectors)
        parsed = IndexSettings.parse(settings)
        passages = list(split_documents(read_corpus(documents), parsed.splitting))
        if isinstance(encoder, str | os.PathLike):
            loaded = local_encoder(str(encoder), EncoderSettings())
        else:
            loaded = as_text_encoder(encoder)
        return cls(MemoryParts(passages, document_encoder(loaded), parsed), loaded).with_language_checked()

    @classmethod
    def open(cls, folder: StrPath, *, encoder: Encoder | None = None) -> "Index":
        """Open a saved index, or a run's. One that was built with your own `encoder` needs it again."""
        version = current_version(Path(folder))
        index = cls(StoredParts(version.index if version else Path(folder)))
        if encoder is not None:
            index._encoder = as_text_encoder(encoder)
            if not fits(index._encoder, index.parts.encoding):
                raise index._mismatch(index._encoder.name)
        return index

    def save(self, folder: StrPath) -> None:
        """Write the index, without encoding anything again."""
        with changing_index(Path(folder)) as path:
            write_copy(path, self.parts, self.encoder)

    def with_language_checked(self) -> "Index":
        """Warn if the text is in a language that the model cannot read."""
        foreign = [name for name in languages_of(self.documents) if name != ENGLISH]
        if foreign and self.encoder.reads_only_english():
            log.warning(
                "The corpus has text in %s, but the model %s reads only English, so dense search will be poor. "
                "Use a multilingual model, such as %s.",
                *(foreign[0].capitalize(), self.model, MULTILINGUAL_MODEL),
            )
        return self

    def with_store(self, store: Store | None) -> "Index":
        """The same index, whose nearest documents come from a vector database."""
        return Index(self.parts, self._encoder, store)

    def encoded_with(self, encoder: TextEncoder, folder: Path | None) -> "Index":
        """The same documents with another model's vectors, on disk if there is a folder for them."""
        settings = self.parts.settings.changed({"vectors": {"file": None}})
        if folder is None:
            return Index(MemoryParts(self.documents, encoder, settings), encoder)
        reuse_from = [self.parts.path] if isinstance(self.parts, StoredParts) else []
        return Index(write_index(folder, self.documents, encoder, settings, reuse_from).parts, encoder)

    @property
    def can_travel(self) -> bool:
        """Whether a Ray worker that sees the same disk can open it."""
        return isinstance(self.parts, StoredParts) and not self.store and self.encoder.can_travel

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened_in_worker, (self.stored.path.resolve(), value_digest(self.stored.identity), self.encoder)

    def with_encoder(self, encoder: TextEncoder) -> "Index":
        """Both indexes share what either has loaded so far."""
        twin = Index(self.parts)
        vars(twin).update(vars(self), _encoder=encoder)
        return twin

    def __len__(self) -> int:
        return self.parts.count

    def __repr__(self) -> str:
        return f"Index({len(self):,} documents, {self.model})"

    @property
    def model(self) -> str:
        """The model that encoded the documents."""
        return self.parts.encoding.model

    @property
    def stored(self) -> StoredParts:
        """For the commands, whose indexes are all on disk."""
        assert isinstance(self.parts, StoredParts)
        return self.parts

    @property
    def summary(self) -> dict[str, Any]:
        tuning = self.stored.manifest.tuning
        kind, recall = (tuning.factory, tuning.recall) if tuning else (FLAT, 1.0)
        return {**self.counts, "faiss": kind, "recall_against_exact": recall, "encoded": self._encoded}

    @property
    def counts(self) -> dict[str, int]:
        """Windows of words count as documents, since their hits have ids of their own."""
        return {"documents": len(self.source_rows) if self.has_structure else len(self), "passages": len(self)}

    @property
    def encoder(self) -> TextEncoder:
        if self._encoder is None:
            self._encoder = self.load_encoder(self.model, EncoderSettings())
        return self._encoder

    def load_encoder(self, model: str, settings: EncoderSettings) -> TextEncoder:
        """Load a model for requests, and refuse one that does not fit these vectors."""
        encoder = query_encoder(model, settings, self.parts.encoding, self.parts.query_prefix)
        if encoder is None:
            raise self._mismatch(model)
        return encoder

    def _mismatch(self, model: str) -> AgentIRError:
        return AgentIRError(
            f"The model '{model}' does not match the vectors in {published(self.stored.path)}, which came from "
            f"'{self.model}' as it was then: the weights, prefix or length differ. Use that model or one tuned against "
            "it, or index again."
        )

    # Documents

    @property
    def documents(self) -> Sequence[Document]:
        return self.parts.documents

    @cached_property
    def id_rows(self) -> IdRows:
        return IdRows(KeyTable(self.parts.catalog, "id"), lambda: (document.id for document in self.documents))

    @cached_property
    def source_rows(self) -> IdRows:
        """The rows of each whole document: one, or all its passages."""
        table = KeyTable(self.parts.catalog, "source")
        return IdRows(table, lambda: (document.source_id for document in self.documents))

    @cached_property
    def has_structure(self) -> bool:
        """Whether any document is split by its structure."""
        return self.parts.settings.passages.structure and len(self.source_rows) < len(self)

    def row(self, key: str) -> int:
        """Find the best of these passages, or a whole document's first."""
        return self.rows_named(key)[0]

    def rows_named(self, key: str) -> list[int]:
        """Find a passage, a whole document, or the passages that a hit showed. An unknown id has no rows."""
        if rows := self.id_rows.get(key) or self.source_rows.get(key):
            return rows
        own = self.source_rows.get(key.rpartition("#p")[0], [])
        return [own[number - 1] for number in passage_numbers(key) if 0 < number <= len(own)]

    def rows_of(self, ids: Iterable[str]) -> set[int]:
        """Find the rows that count as shown or excluded. Only in a long document is that no more than a passage."""
        rows = set()
        for key in ids:
            is_passage = "#p" in key and key not in self.source_rows
            whole = self.source_rows.get(key.rpartition("#p")[0], []) if is_passage else []
            rows.update(whole if 0 < len(whole) < _LONG_DOCUMENT_PASSAGES else self.rows_named(key))
        return rows

    def document_spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the first row and the end of each row's document. A very long one counts as several."""
        number = self._document_starts.searchsorted(rows, "right")
        return self._document_starts[number - 1], self._document_starts[number]

    @cached_property
    def _document_starts(self) -> np.ndarray:
        sources = KeyTable(self.parts.catalog, "source")
        positions = np.arange(len(self)) - sources.keys.searchsorted(sources.keys)
        return np.append(np.sort(sources.rows[positions % _DOCUMENT_PASSAGES == 0]), len(self)).astype(np.int64)

    def with_copies(self, rows: Iterable[int]) -> set[int]:
        """These rows, and every other that has the same text."""
        texts = KeyTable(self.parts.catalog, "text")
        return {copy for row in rows for copy in texts.find(bytes.fromhex(text_key(self.documents[row])))}

    def title(self, source_id: str) -> str:
        rows = self.source_rows.get(source_id)
        return (self.documents[rows[0]].title if rows else "") or source_id

    def source_id(self, key: str) -> str | None:
        rows = self.rows_of([key])
        return self.documents[min(rows)].source_id if rows else None

    def text(self, source_id: str) -> str:
        return self.whole_document(self.source_rows[source_id][0]).text

    def whole_document(self, row: int) -> Document:
        """The document that a row is, or is a passage of."""
        document = self.documents[row]
        if not document.parent:
            return document
        text = self.joined_text(self.source_rows[document.parent])
        return Document(document.parent, text, document.title, document.metadata)

    def joined_text(self, rows: Iterable[int]) -> str:
        return join_passages([self.documents[row] for row in sorted(rows)], self.parts.settings.passages)

    def whole_documents(self) -> Iterator[Document]:
        for row, document in enumerate(self.documents):
            if not document.parent:
                yield document
            elif self.source_rows[document.parent][0] == row:
                yield self.whole_document(row)

    def hits(self, rows: Iterable[int], scores: Iterable[float]) -> list[Hit]:
        return [self.hit([row], score) for row, score in zip(rows, scores, strict=True)]

    def hit(self, rows: Sequence[int], score: float) -> Hit:
        """Make the hit of a document, or of neighbouring passages of one, the best of them first."""
        best = self.documents[rows[0]]
        hit = Hit(best.id, float(score), best.title, best.text, link_to(best), best.parent, dict(best.metadata))
        if not best.place:
            return hit
        passage = passages_id([self.documents[row] for row in rows])
        place = {"heading": best.place.heading, "page": best.place.page, "passage": passage}
        return replace(hit, id=best.parent, parent=None, text=self.joined_text(rows).strip("\n\f"), **place)

    # Searching

    @property
    def lexicon(self) -> Lexicon:
        return self.parts.lexicon

    @cached_property
    def names(self) -> Names:
        return Names(self.documents, self.lexicon, KeyTable(self.parts.catalog, "name"))

    def rows_like(self, snippet: str) -> list[int]:
        """The rows that a snippet may have been taken from."""
        return self.lexicon.text_match(snippet[:READ_CHARACTERS]).top(_LIKE_ROWS).tolist()

    def allowed(self, request: SearchRequest) -> np.ndarray | None:
        """A mask of the rows that the request may be given, or None if that is all of them."""
        conditions = parse_filter(request.filter)
        mask = self._metadata.allowed(conditions) if conditions else None
        if request.among is None:
            return mask
        named = np.zeros(len(self), dtype=bool)
        named[[row for key in request.among for row in self.rows_named(key)]] = True
        return named if mask is None else named & mask

    def vectors(self, rows: Iterable[int]) -> np.ndarray:
        wanted = np.fromiter(rows, dtype=np.int64)
        if self.store or self.parts.approximate or isinstance(self.parts, MemoryParts):
            return self.parts.read_vectors(wanted)
        return self._flat.vectors(wanted)

    def nearest(
        self, queries: np.ndarray, depths: Sequence[int], masks: Sequence[np.ndarray | None] | None = None
    ) -> list[Ranking]:
        """Each query's best rows by inner product, among those that its mask allows."""
        masks = masks or [None] * len(queries)
        if self.store:
            return [self._nearest_in(self.store, *each) for each in zip(queries, depths, masks, strict=True)]
        free = [number for number, allowed in enumerate(masks) if allowed is None]
        found = self._nearest_of_all(queries[free], [min(depths[number], len(self)) for number in free])
        return [
            next(found) if allowed is None else self._nearest_allowed(query, depth, allowed)
            for query, depth, allowed in zip(queries, depths, masks, strict=True)
        ]

    def _nearest_of_all(self, queries: np.ndarray, depths: Sequence[int]) -> Iterator[Ranking]:
        approximate = self.parts.approximate
        if approximate:  # a deeper search finds other rows, so a result would depend on its batch
            yield from map(approximate.nearest, queries, depths)
        else:
            yield from self._flat.nearest_of_all(queries, depths)

    def _nearest_allowed(self, query: np.ndarray, depth: int, allowed: np.ndarray) -> Ranking:
        """FAISS applies a wide filter as it searches. It may miss a narrow one's rows, so those are all scored."""
        if np.count_nonzero(allowed) > max(_FEW_ROWS, depth):
            found = (self.parts.approximate or self._flat).nearest(query, depth, allowed)
            if len(found.rows) == depth:
                return found
        return self._nearest_among(query, depth, np.flatnonzero(allowed))

    def _nearest_in(self, store: Store, query: np.ndarray, depth: int, allowed: np.ndarray | None) -> Ranking:
        """Where too few of the store's best pass a filter, the rows that do pass it are all scored here."""
        asked = depth if allowed is None else _FILTER_SURPLUS * depth
        found = (row for key in store.nearest(query, asked) for row in self.rows_named(key))
        rows = np.unique(np.fromiter(found, dtype=np.int64))
        if allowed is not None:
            rows = rows[allowed[rows]] if allowed[rows].sum() >= depth else np.flatnonzero(allowed)
        return self._nearest_among(query, depth, rows)

    def _nearest_among(self, query: np.ndarray, depth: int, rows: np.ndarray) -> Ranking:
        scores = np.empty(len(rows), dtype=np.float32)
        for start in range(0, len(rows), SHARD_DOCUMENTS):
            block = slice(start, start + SHARD_DOCUMENTS)
            scores[block] = np.einsum("rd,d->r", self.vectors(rows[block]), query)
        return Ranking.of(rows, scores, depth)

    @cached_property
    def _flat(self) -> Flat:
        return Flat(len(self), self.parts.dimension, self.parts.read_vectors)

    @cached_property
    def _metadata(self) -> MetadataTable:
        return MetadataTable(self.documents)


@lru_cache(1)
def _opened_in_worker(path: Path, identity: str, encoder: TextEncoder) -> Index:
    index = Index(StoredParts(path), encoder)
    if value_digest(index.stored.identity) != identity:
        raise AgentIRError(f"Its {path} is not this machine's. Keep --out on a disk that all the machines share.")
    return index
