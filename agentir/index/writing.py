"""Builds, resumes or updates an index from a stream of documents, encoding only the texts that no shard holds."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from agentir.config import Config
from agentir.encoders.card import store_model_name
from agentir.errors import AgentIRError
from agentir.index import ann, catalog, shards
from agentir.index.index import MANIFEST_FILE, Index, Manifest, Part, place_vectors
from agentir.index.postings import write_lexicon
from agentir.index.vector_sources import Batch, vector_source
from agentir.records import Document
from agentir.util.linefile import LineFile, write_lines
from agentir.util.outputs import claim_folder
from agentir.util.progress import log, progress_bar
from agentir.util.storage import atomic_folder, share, tree_digest, value_digest, write_json

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

_OWN_PART = re.compile(r"\.?(vectors|documents|bm25|catalog|faiss)-(draft|[0-9a-f]{16}).*")
_RECALL_QUERIES, _WORDS_PER_QUERY = 200, 8


def write_index(
    path: Path, documents: Iterable[Document], encoder: "LocalEncoder", config: Config, reuse: Sequence[Path] = ()
) -> tuple[Index, int]:
    """Return the index and how many documents were encoded. `reuse` names other indexes to take parts from.

    Parts are named by their content and the manifest is written last, so an earlier index stays whole
    until the new one is.
    """
    with claim_folder(path, "index"):
        write_lines(path / "documents-draft.jsonl", documents)
        build = _Build(path, _keep(path / "documents-draft.jsonl"), encoder, config, [path, *reuse])
        manifest, encoded = build.run()
        write_json(path / MANIFEST_FILE, manifest)
        _remove_unused(path, manifest)
    return Index(path), encoded


class _Build:
    def __init__(
        self, path: Path, part: Part, encoder: "LocalEncoder", config: Config, lenders: Sequence[Path]
    ) -> None:
        self._path, self._part, self._encoder, self._config, self._lenders = path, part, encoder, config, lenders
        self._documents, self._encoding = LineFile(path / part.name, Document), encoder.document_encoding()
        self._arrays = catalog.document_arrays(self._documents, config.bm25.language)

    def run(self) -> tuple[Manifest, int]:
        count, dimension = len(self._documents), self._encoder.model.get_embedding_dimension()
        plan = ann.plan_index(count, dimension, self._config.vectors)
        kept, missing = self._reuse_shards()
        log.info(
            "Index: %d documents, %d with no vector yet. Expect %.1f MB of vectors on disk and %.1f MB in memory (%s).",
            *(count, missing.sum(), count * dimension * 4 / 1e6, plan.bytes / 1e6, plan.factory),
        )
        paths = sorted([*kept, *self._add_shards(missing)])
        places = place_vectors(self._arrays, paths)
        with atomic_folder(self._path / "catalog-draft") as draft:
            catalog.save_arrays(draft, self._arrays | {"places": places, "offsets": np.array(self._documents.offsets)})
        self._arrays.clear()
        manifest = Manifest(
            count,
            dimension,
            replace(self._encoding, model=store_model_name(self._encoding.model, self._path)),
            self._encoder.prefixes["query"],
            self._config.model_dump(include={"bm25", "passages"}),
            self._part,
            self._lexicon(),
            [path.name for path in paths],
            _keep(self._path / "catalog-draft"),
            self._config.vectors.model_dump(include={"kind", "memory_gb", "recall"}, exclude_defaults=True),
            *self._approximate(plan.factory, shards.ShardReader(paths, places, dimension)),
        )
        return manifest, 0 if self._config.vectors.file else int(missing.sum())

    def _reuse_shards(self) -> tuple[list[Path], np.ndarray]:
        """Keep each whole shard that holds a wanted text. Also give the mask of the rows that none holds."""
        texts, places, kept = catalog.KeyTable(self._arrays, "text"), catalog.no_places(len(self._documents)), {}
        for folder in self._lenders:
            for path in shards.shard_paths(folder, self._encoding.fingerprint):
                if path.name in kept:
                    continue
                if not shards.is_whole(path):
                    log.warning("%s is damaged, so its documents will be encoded again.", path)
                elif catalog.place_shard(places, texts, 0, shards.shard_keys(path)):
                    kept[path.name] = share(path, self._path)
        return list(kept.values()), places[:, 0] < 0

    def _add_shards(self, missing: np.ndarray) -> list[Path]:
        texts = catalog.KeyTable(self._arrays, "text")
        firsts = np.sort(texts.rows[np.append(True, texts.keys[1:] != texts.keys[:-1])])
        rows, written = firsts[missing[firsts]], []

        def batches() -> Iterator[Batch]:
            for start in range(0, len(rows), shards.SHARD_DOCUMENTS):
                chosen = rows[start : start + shards.SHARD_DOCUMENTS].tolist()
                yield Batch(chosen, [self._documents[row] for row in chosen])

        source = vector_source(self._documents, self._encoder, self._config)
        with progress_bar("Encoding", len(rows), "documents") as bar:
            for batch, vectors in source(batches(), bar.update) if len(rows) else ():
                keys = list(map(shards.text_key, batch.documents))
                written.append(shards.write_shard(self._path, self._encoding.fingerprint, keys, vectors))
        return written

    def _lexicon(self) -> Part:
        name = f"bm25-{value_digest([self._part.checksum, self._config.bm25.model_dump()])[:16]}"
        if lent := self._borrow("lexicon", name):
            return lent.lexicon
        with atomic_folder(self._path / name) as draft:
            write_lexicon(draft, self._documents, self._config.bm25)
        return Part(name, tree_digest(self._path / name))

    def _approximate(self, factory: str, vectors: shards.ShardReader) -> tuple[Part | None, ann.Tuning | None]:
        if factory == ann.FLAT:
            return None, None
        target = self._config.vectors.recall
        name = f"faiss-{value_digest([self._part.checksum, self._encoding.fingerprint, factory, target])[:16]}.index"
        if lent := self._borrow("approximate", name):
            return lent.approximate, lent.tuning
        # No real queries are at hand, and documents' own vectors are easier to search with than short texts are.
        rows = np.random.default_rng(0).choice(len(vectors), min(_RECALL_QUERIES, len(vectors)), replace=False)
        openings = [self._encoder.document_text(self._documents[row]).split()[:_WORDS_PER_QUERY] for row in rows]
        queries, draft = self._encoder.encode_queries(list(map(" ".join, openings))), self._path / "faiss-draft.index"
        tuning = ann.build_approximate(draft, factory, vectors, queries, target)
        log.info("%s finds %.1f%% of exact search's top %d.", factory, 100 * tuning.recall, ann.RECALL_DEPTH)
        return Part(name, tree_digest(draft.replace(self._path / name))), tuning

    def _borrow(self, field: str, name: str) -> Manifest | None:
        """Take over a part that an earlier index has whole, and give that index's manifest."""
        for folder in self._lenders:
            with suppress(AgentIRError):
                manifest = Index(folder).manifest
                if (part := getattr(manifest, field)) and part.name == name and part.is_whole(folder):
                    share(folder / name, self._path)
                    return manifest
        return None


def _keep(draft: Path) -> Part:
    """Name a finished part by its checksum."""
    checksum = tree_digest(draft)
    part = Part(draft.name.replace("draft", checksum[:16]), checksum)
    if not part.is_whole(draft.parent):
        shutil.rmtree(draft.with_name(part.name), ignore_errors=True)
        draft.replace(draft.with_name(part.name))
    return part


def _remove_unused(folder: Path, manifest: Manifest) -> None:
    parts = (manifest.documents, manifest.lexicon, manifest.catalog, manifest.approximate)
    used = {*(part.name for part in parts if part), *manifest.shards}
    for path in folder.iterdir():
        if _OWN_PART.fullmatch(path.name) and path.name not in used:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
