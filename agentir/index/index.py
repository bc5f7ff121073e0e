"""An index on disk: documents, their vectors and BM25. Each part is loaded and verified on first use."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from agentir.encoders.card import DocumentEncoding, resolve_model_name
from agentir.errors import AgentIRError
from agentir.formats.passages import join_passages
from agentir.index import catalog, shards
from agentir.index.ann import FLAT, Approximate, Tuning
from agentir.index.catalog import IdRows, KeyTable
from agentir.index.lexicon import Lexicon
from agentir.index.names import phrase_keys
from agentir.records import Document, Hit
from agentir.settings import PassageSettings
from agentir.util.linefile import LineFile
from agentir.util.storage import read_stored, tree_digest

MANIFEST_FILE = "index.json"

_ROWS_PER_NAME = 20


class Part(Struct, frozen=True):
    """A file or folder of the index."""

    name: str
    checksum: str

    def is_whole(self, folder: Path) -> bool:
        return (folder / self.name).exists() and tree_digest(folder / self.name) == self.checksum


class Manifest(Struct, frozen=True, tag_field="format", tag="agentir.index.v1"):
    count: int
    dimension: int
    encoding: DocumentEncoding
    query_prefix: str
    settings: dict[str, dict[str, Any]]  # the `bm25` and `passages` sections
    documents: Part
    lexicon: Part
    shards: list[str]
    catalog: Part | None = None  # without one, it is worked out on opening
    vector_settings: dict[str, Any] = {}
    approximate: Part | None = None
    tuning: Tuning | None = None


class Index:
    def __init__(self, path: Path) -> None:
        if not (path / MANIFEST_FILE).is_file():
            raise AgentIRError(
                f"{path} is not a finished index or run. Build one with `agentir index` or `agentir run`."
            )
        self.path = path
        self.manifest = read_stored(path / MANIFEST_FILE, Manifest)

    @property
    def model(self) -> str:
        """The model that encoded the documents."""
        return resolve_model_name(self.manifest.encoding.model, self.path)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that built this index, in the shape of a config."""
        encoder = self.manifest.encoding.settings | {"query_prefix": self.manifest.query_prefix}
        return {"model": self.model, "encoder": encoder, **self.corpus_settings}

    @property
    def corpus_settings(self) -> dict[str, Any]:
        """Those that do not depend on the model."""
        return {"vectors": self.manifest.vector_settings, **self.manifest.settings}

    @property
    def summary(self) -> dict[str, Any]:
        tuning = self.manifest.tuning
        kind, recall = (tuning.factory, tuning.recall) if tuning else (FLAT, 1.0)
        return {"documents": self.manifest.count, "faiss": kind, "recall_against_exact": recall}

    @cached_property
    def documents(self) -> LineFile[Document]:
        offsets = self._catalog["offsets"] if self.manifest.catalog else None
        documents = LineFile(self._verified(self.manifest.documents), Document, offsets)
        if len(documents) != self.manifest.count:
            raise self._damaged(MANIFEST_FILE)
        return documents

    @cached_property
    def id_rows(self) -> IdRows:
        return IdRows(KeyTable(self._catalog, "id"), lambda: (document.id for document in self.documents))

    @cached_property
    def source_rows(self) -> IdRows:
        """The rows of each whole document: one, or all its passages."""
        return IdRows(KeyTable(self._catalog, "source"), lambda: (document.source_id for document in self.documents))

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._verified(self.manifest.lexicon), self.manifest.settings["bm25"]["language"])

    @cached_property
    def faiss(self) -> Any:
        """What searches the vectors, by inner product."""
        import faiss

        part, tuning = self.manifest.approximate, self.manifest.tuning
        if part and tuning:
            stored = faiss.read_index(str(self._verified(part)))
            if stored.ntotal != self.manifest.count:
                raise self._damaged(MANIFEST_FILE)
            return Approximate(stored, self.stored_vectors, tuning.parameters, tuning.rescored)
        index = faiss.IndexFlatIP(self.manifest.dimension)
        index.codes.resize(self.manifest.count * index.code_size)  # sets the room aside, so that `add` never doubles it
        index.codes.resize(0)
        for start in range(0, self.manifest.count, shards.SHARD_DOCUMENTS):
            stop = min(start + shards.SHARD_DOCUMENTS, self.manifest.count)
            index.add(self.stored_vectors.read(np.arange(start, stop)))
        return index

    @cached_property
    def stored_vectors(self) -> shards.ShardReader:
        paths = [self.path / name for name in self.manifest.shards]
        if damaged := next((path for path in paths if not shards.is_whole(path)), None):
            raise self._damaged(damaged.name)
        places = self._catalog["places"] if self.manifest.catalog else place_vectors(self._catalog, paths)
        if places[:, 0].min() < 0 or places[:, 0].max() >= len(paths):
            raise self._damaged(MANIFEST_FILE)
        return shards.ShardReader(paths, places, self.manifest.dimension)

    def nearest(self, queries: np.ndarray, depths: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each query's best rows and their scores. FAISS pads a short list with -1, which is dropped."""
        depths = [min(depth, self.manifest.count) for depth in depths]
        if self.manifest.approximate:  # a deeper search finds other rows, so a result would depend on its batch
            found = [self.faiss.search(query[None], depth) for query, depth in zip(queries, depths, strict=True)]
            results = [(rows[0], scores[0]) for scores, rows in found]
        else:
            scores, rows = self.faiss.search(queries, max(depths))
            results = [(rows[number, :depth], scores[number, :depth]) for number, depth in enumerate(depths)]
        return [(rows[rows >= 0], scores[rows >= 0]) for rows, scores in results]

    def title(self, source_id: str) -> str:
        rows = self.source_rows.get(source_id)
        return (self.documents[rows[0]].title if rows else "") or source_id

    def source_id(self, key: str) -> str | None:
        return self.documents[min(rows)].source_id if (rows := self.rows_of([key])) else None

    def text(self, source_id: str) -> str:
        return self.whole_document(self.source_rows[source_id][0]).text

    def whole_documents(self) -> Iterator[Document]:
        for row, document in enumerate(self.documents):
            if not document.parent:
                yield document
            elif self.source_rows[document.parent][0] == row:
                yield self.whole_document(row)

    def whole_document(self, row: int) -> Document:
        """The document that a row is, or is a passage of."""
        document = self.documents[row]
        if not document.parent:
            return document
        texts = [self.documents[other].text for other in self.source_rows[document.parent]]
        text = join_passages(texts, PassageSettings(**self.manifest.settings["passages"]))
        return Document(document.parent, text, document.title, document.metadata)

    def vectors(self, rows: Iterable[int]) -> np.ndarray:
        wanted = np.fromiter(rows, dtype=np.int64)
        return self.stored_vectors.read(wanted) if self.manifest.approximate else self.faiss.reconstruct_batch(wanted)

    def row(self, document_id: str) -> int:
        return self.id_rows[document_id][0]

    def rows_of(self, ids: Iterable[str]) -> set[int]:
        """The rows of these passages or whole documents. Unknown ids are passed over."""
        return {row for key in ids for row in self.id_rows.get(key) or self.source_rows.get(key, [])}

    def rows_named_in(self, terms: Sequence[str]) -> list[int]:
        """The rows whose title these terms spell out. Of a title that many share, only the first few."""
        names = KeyTable(self._catalog, "name")
        starts, ends = names.spans(phrase_keys(terms))
        spans = zip(starts[starts < ends], ends[starts < ends], strict=True)
        return [row for start, end in spans for row in names.rows[start : min(end, start + _ROWS_PER_NAME)].tolist()]

    def with_copies(self, rows: Iterable[int]) -> set[int]:
        """These rows, and every other that has the same text."""
        texts = KeyTable(self._catalog, "text")
        return {copy for row in rows for copy in texts.find(bytes.fromhex(shards.text_key(self.documents[row])))}

    def hits(self, rows: Iterable[int], scores: Iterable[float]) -> list[Hit]:
        documents = (self.documents[row] for row in rows)
        return [
            Hit(doc.id, float(score), doc.title, doc.text, parent=doc.parent)
            for doc, score in zip(documents, scores, strict=True)
        ]

    @cached_property
    def _catalog(self) -> catalog.Arrays:
        if self.manifest.catalog:
            return catalog.load_arrays(self._verified(self.manifest.catalog))
        return catalog.document_arrays(self.documents, self.manifest.settings["bm25"]["language"])

    def _verified(self, part: Part) -> Path:
        if not part.is_whole(self.path):
            raise self._damaged(part.name)
        return self.path / part.name

    def _damaged(self, name: str) -> AgentIRError:
        return AgentIRError(
            f"{self.path / name} is missing or damaged. Build the index again; undamaged vectors are reused."
        )


def place_vectors(arrays: catalog.Arrays, paths: Sequence[Path]) -> np.ndarray:
    texts = KeyTable(arrays, "text")
    places = catalog.no_places(len(texts.rows))
    for number, path in enumerate(paths):
        catalog.place_shard(places, texts, number, shards.shard_keys(path))
    return places
