"""`agentir index` and `agentir export-vectors`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from agentir.commands.assembly import load_last_stages, load_learned, open_folder
from agentir.commands.corpus import Corpus, passages_of, with_index_settings
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.index.stored import MANIFEST_FILE
from agentir.index.tokens import TOKENS_FOLDER
from agentir.records import Document
from agentir.retrievers.document_side import attach
from agentir.retrievers.tuned import RUN_FILE
from agentir.util.outputs import check_output_file, check_output_folder
from agentir.util.storage import atomic_file

_ROWS_PER_GROUP = 16_384


def build_index(config: Config, out: Path, add: bool = False, delete: Sequence[str] = ()) -> dict[str, Any]:
    """An update keeps the earlier build's settings, apart from those given. A new model brings its own prefixes."""
    if (out / RUN_FILE).is_file():
        out = open_folder(out, config)[0].stored.path
    check_output_folder(out, "index")
    if not (config.corpus or delete):
        raise AgentIRError("Give a corpus, or --delete to remove documents from an index.")
    with suppress(AgentIRError):
        earlier = Index.open(out)
        same_model = config.model is None or Path(config.model).resolve() == Path(earlier.model).resolve()
        config = with_index_settings(config, earlier, with_model=same_model)
    if delete or (add and (out / MANIFEST_FILE).exists()):
        if config.vectors.file:
            raise AgentIRError("--vectors needs the whole corpus, so it cannot go with --add or --delete.")
        known = Index.open(out).source_rows
        for key in delete:
            if key not in known:
                raise AgentIRError(f"{out} has no document '{key}'. Give --delete the id of a whole document.")
        corpus = Corpus(config, documents=lambda: _edited(out, config, delete))
    else:
        corpus = Corpus(config)
    base = corpus.build(out, corpus.load_encoder())
    _update_token_vectors(out)
    return base.summary | {"model": base.index.model, "path": str(out)}


def _update_token_vectors(out: Path) -> None:
    run = out.resolve().parent
    if (run / RUN_FILE).is_file() and (out / TOKENS_FOLDER).is_dir():
        index, config = open_folder(run, Config.parse({"reranker": {"weight": 0}}))
        for stage in load_last_stages(index, config).values():
            stage.scorer.store.write(out / TOKENS_FOLDER, index.documents)


def _edited(out: Path, config: Config, delete: Sequence[str]) -> Iterator[Document]:
    """The index's documents with the changes. They are read under the writer's lock, so no other edit is lost."""
    given = Corpus(config).documents if config.corpus else []
    gone = {*delete, *(document.source_id for document in given)}
    taken = {document.id for document in given}
    for document in passages_of(Index.open(out), config.passages):
        if document.source_id not in gone:
            if document.id in taken:
                raise AgentIRError(f"The index already has the id '{document.id}'. Rename the new document.")
            yield document
    yield from given


def export_vectors(folder: Path, out: Path, force: bool) -> dict[str, Any]:
    """A run's vectors have its offsets, so any vector database searches them as dense mode does."""
    import pyarrow
    import pyarrow.parquet

    check_output_file(out, own_format=None, force=force)
    index, config = open_folder(folder, Config())
    side = attach(index, load_learned(index, config).documents) if config.model else None
    dimension = index.parts.dimension
    encoding = index.stored.manifest.encoding
    names = ("id", "title", "text", "parent")
    texts = [(name, pyarrow.string()) for name in names]
    schema = pyarrow.schema(
        [*texts, ("vector", pyarrow.list_(pyarrow.float32(), dimension)), ("metadata", pyarrow.string())],
        metadata={"format": "agentir.vectors.v1", "model": encoding.model, "fingerprint": encoding.fingerprint},
    )
    with atomic_file(out) as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for start in range(0, len(index), _ROWS_PER_GROUP):
            documents = index.documents[start : start + _ROWS_PER_GROUP]
            rows = np.arange(start, start + len(documents))
            vectors = index.parts.read_vectors(rows)
            if side:
                vectors = side.with_offsets(rows, vectors)
            columns = [[getattr(document, name) for document in documents] for name in names]
            columns.append(pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), dimension))
            columns.append([json.dumps(document.metadata, ensure_ascii=False) for document in documents])
            writer.write_table(pyarrow.table(columns, schema=schema))
    return {"documents": len(index), "dimension": dimension, "path": str(out)}
