"""An index on disk. Each part is loaded and verified on first use."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from agentir.encoders.card import DocumentEncoding, resolve_model_name
from agentir.errors import AgentIRError
from agentir.index import catalog, shards
from agentir.index.ann import Approximate, Tuning
from agentir.index.lexicon import Lexicon
from agentir.index.terms import Analyzer
from agentir.records import Document
from agentir.settings import IndexSettings
from agentir.util.linefile import LineFile
from agentir.util.storage import read_stored, tree_digest

MANIFEST_FILE = "index.json"


class Part(Struct, frozen=True):
    """A file or folder of the index."""

    name: str
    checksum: str

    def is_whole(self, folder: Path) -> bool:
        return (folder / self.name).exists() and tree_digest(folder / self.name) == self.checksum


class Manifest(Struct, frozen=True, tag_field="format", tag="agentir.index.v2"):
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
    analyzer: int = 1  # requests must be split into terms as the documents were


class StoredParts:
    def __init__(self, path: Path) -> None:
        if not (path / MANIFEST_FILE).is_file():
            raise AgentIRError(
                f"{path} is not a finished index or run. Build one with `agentir index` or `agentir run`."
            )
        self.path = path
        self.manifest = read_stored(path / MANIFEST_FILE, Manifest)
        self.count = self.manifest.count
        self.dimension = self.manifest.dimension
        self.query_prefix = self.manifest.query_prefix
        self.encoding = replace(self.manifest.encoding, model=resolve_model_name(self.manifest.encoding.model, path))
        self.settings = IndexSettings.parse({"vectors": self.manifest.vector_settings, **self.manifest.settings})

    @property
    def identity(self) -> list[Any]:
        """All that decides what the index returns."""
        manifest = self.manifest
        identity: list[Any] = [manifest.documents, manifest.encoding.fingerprint, manifest.settings]
        if manifest.tuning:
            identity.append(manifest.tuning)
        if manifest.analyzer > 1:  # without it, live runs on a first-version index still resume
            identity.append([manifest.analyzer, manifest.shards])
        return identity

    @cached_property
    def documents(self) -> LineFile[Document]:
        offsets = self.catalog["offsets"] if self.manifest.catalog else None
        documents = LineFile(self._verified(self.manifest.documents), Document, offsets)
        if len(documents) != self.count:
            raise self._damaged(MANIFEST_FILE)
        return documents

    @cached_property
    def catalog(self) -> catalog.Arrays:
        if self.manifest.catalog:
            return catalog.load_arrays(self._verified(self.manifest.catalog))
        return catalog.document_arrays(self.documents, self._analyzer)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon.load(self._verified(self.manifest.lexicon), self._analyzer)

    @cached_property
    def approximate(self) -> Approximate | None:
        import faiss

        tuning = self.manifest.tuning
        if not (self.manifest.approximate and tuning):
            return None
        stored = faiss.read_index(str(self._verified(self.manifest.approximate)))
        if stored.ntotal != self.count:
            raise self._damaged(MANIFEST_FILE)
        return Approximate(stored, self._shards, tuning.parameters, tuning.rescored)

    def read_vectors(self, rows: np.ndarray) -> np.ndarray:
        return self._shards.read(rows)

    @cached_property
    def _shards(self) -> shards.ShardReader:
        paths = [self.path / name for name in self.manifest.shards]
        for path in paths:
            if not shards.is_whole(path):
                raise self._damaged(path.name)
        places = self.catalog["places"] if self.manifest.catalog else catalog.place_vectors(self.catalog, paths)
        if places[:, 0].min() < 0 or places[:, 0].max() >= len(paths):
            raise self._damaged(MANIFEST_FILE)
        return shards.ShardReader(paths, places, self.dimension)

    @cached_property
    def _analyzer(self) -> Analyzer:
        return Analyzer(self.settings.bm25.language, self.manifest.analyzer)

    def _verified(self, part: Part) -> Path:
        if not part.is_whole(self.path):
            raise self._damaged(part.name)
        return self.path / part.name

    def _damaged(self, name: str) -> AgentIRError:
        return AgentIRError(
            f"{self.path / name} is missing or damaged. Build the index again; undamaged vectors are reused."
        )
