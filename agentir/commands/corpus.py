"""From the `corpus`, `index` and `model` settings to documents and an index of them."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentir.commands.assembly import document_encoder, load_encoder, load_query_encoder, model_folder, open_folder
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.formats.corpus import stream_corpus
from agentir.formats.passages import split_documents
from agentir.index.index import Index
from agentir.index.terms import Analyzer
from agentir.index.writing import write_index
from agentir.records import Document
from agentir.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

Stream = Callable[[], Iterable[Document]]


@dataclass(frozen=True)
class Base:
    """The retriever that tuning starts from."""

    index: Index
    encoder: "LocalEncoder"
    encoded: int

    @property
    def summary(self) -> dict[str, Any]:
        return self.index.summary | {"encoded": self.encoded}


class Corpus:
    """The documents, and the settings completed by those of the index that is being reused."""

    def __init__(self, config: Config, documents: Stream | None = None, fallback: Stream = list) -> None:
        """`documents` takes the place of the corpus, and `fallback` serves where there is no corpus or index."""
        self._given = open_folder(Path(config.index), config)[0] if config.index else None
        if self._given:
            config = config.with_defaults(self._given.settings)
        self.config, self._chosen, self._fallback = config, documents, fallback
        self.model = model_folder(config.model or DEFAULT_MODEL)
        Analyzer(config.bm25.language)  # refuses an unknown language before the long work
        if not documents:
            next(self.stream())  # and a missing or unreadable corpus

    @cached_property
    def documents(self) -> Sequence[Document]:
        return self._given.documents if self._given and not self.config.corpus else list(self.stream())

    @property
    def ids(self) -> Container[str]:
        return self._given.id_rows if self._given and not self.config.corpus else {doc.id for doc in self.stream()}

    def stream(self) -> Iterator[Document]:
        source: Iterable[Document]
        if "documents" in vars(self):
            source = self.documents
        elif self._chosen:
            source = self._chosen()
        elif self.config.corpus:
            source = split_documents(stream_corpus(self.config.corpus), self.config.passages)
        else:
            source = self._given.documents if self._given else self._fallback()
        documents = iter(source)
        if (first := next(documents, None)) is None:
            remedy = "An index needs one." if self._chosen else "Give --corpus, or --index to reuse an index."
            raise AgentIRError(f"There are no documents. {remedy}")
        yield first
        yield from documents

    def load_encoder(self) -> "LocalEncoder":
        """Load the model, and check it against the given index."""
        return load_query_encoder(self._given, self.config) if self._given else load_encoder(self.config)

    def build(self, path: Path, encoder: "LocalEncoder", reuse: Sequence[Path] = ()) -> Base:
        """Index the documents at `path`. An index given by the user lends its vectors and is never changed."""
        reuse = [*reuse, self._given.path] if self._given else reuse
        index, encoded = write_index(path, self.stream(), document_encoder(encoder, self.config), self.config, reuse)
        return Base(index, encoder, encoded)

    def open_or_build(self, path: Path, encoder: "LocalEncoder") -> Base:
        if self._given and all(ours == theirs for ours, theirs in zip_longest(self.stream(), self._given.documents)):
            return Base(self._given, encoder, 0)
        return self.build(path, encoder)
