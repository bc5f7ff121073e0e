"""`agentir index`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from agentir.commands.assembly import load_last_stages, open_folder, open_store
from agentir.commands.corpus import Corpus, passages_of, with_index_settings
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.index.stored import MANIFEST_FILE
from agentir.index.tokens import TOKENS_FOLDER
from agentir.records import Document
from agentir.retrievers.tuned import RUN_FILE
from agentir.stores.transfer import downloaded
from agentir.util.outputs import check_output_folder


def build_index(config: Config, out: Path, add: bool = False, delete: Sequence[str] = ()) -> dict[str, Any]:
    """An update keeps the earlier build's settings, apart from those given. A new model brings its own prefixes."""
    if (out / RUN_FILE).is_file():
        out = open_folder(out, config)[0].stored.path
    check_output_folder(out, "index")
    if not (config.corpus or delete or config.store.url):
        raise AgentIRError("Give a corpus, or --delete to remove documents from an index.")
    with suppress(AgentIRError):
        earlier = Index.open(out)
        same_model = config.model is None or Path(config.model).resolve() == Path(earlier.model).resolve()
        config = with_index_settings(config, earlier, with_model=same_model)
    store = open_store(config.store)
    if store and (config.corpus or add or delete):
        raise AgentIRError("--store gives all the documents, so it goes with no corpus, --add or --delete.")
    if store:
        with closing(store), downloaded(store) as download:
            with_vectors = config.changed({"vectors": {"file": download.vectors}})
            return _build(Corpus(with_vectors, documents=lambda: download.documents), out)
    if delete or (add and (out / MANIFEST_FILE).exists()):
        if config.vectors.file:
            raise AgentIRError("--vectors needs the whole corpus, so it cannot go with --add or --delete.")
        known = Index.open(out).source_rows
        for key in delete:
            if key not in known:
                raise AgentIRError(f"{out} has no document '{key}'. Give --delete the id of a whole document.")
        return _build(Corpus(config, documents=lambda: _edited(out, config, delete)), out)
    return _build(Corpus(config), out)


def _build(corpus: Corpus, out: Path) -> dict[str, Any]:
    base = corpus.build(out, corpus.load_encoder())
    update_token_vectors(out)
    return base.summary | {"model": base.index.model, "path": str(out)}


def update_token_vectors(out: Path) -> None:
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
