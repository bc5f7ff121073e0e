"""What a model whose weights are on this machine reads and is known by, whichever library runs it."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from agentir.encoders.base import Task, TextEncoder, check_finite
from agentir.encoders.card import DocumentEncoding, document_model, read_card
from agentir.encoders.hosted import E5
from agentir.encoders.onnx.model import usable_cores
from agentir.errors import AgentIRError
from agentir.records import Document
from agentir.settings import EncoderSettings
from agentir.util.progress import in_threads
from agentir.util.storage import value_digest

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

_MULTILINGUAL_TOKENS = 60_000
_ENGLISH_WORDS = "the farmers borrowed several wooden chairs because their daughter invited twelve guests"
_LONGEST_INPUT = 8192


class PretrainedEncoder(TextEncoder):
    """Its input settings are the user's first, then a tuned model's saved ones, then the model's own."""

    can_travel = True

    def __init__(self, name: str, settings: EncoderSettings) -> None:
        super().__init__(name, read_card(name))
        self.settings = settings
        saved_int8 = bool(self.card and self.card.documents.int8) and settings.precision == "auto"
        self._int8 = settings.precision == "int8" or saved_int8
        self._digest = ""
        self._unwrapped = bool(self.card and self.card.documents.unwrapped)
        saved_precision = self.card.request_precision if self.card else "fp32"
        self.request_precision = saved_precision if settings.request_precision == "auto" else settings.request_precision

    @property
    @abstractmethod
    def can_use_int8(self) -> bool: ...

    @abstractmethod
    def trainable_copy(self) -> "LocalEncoder":
        """Weights of its own, so that training them changes no retriever that uses these."""

    def in_precision(self, precision: str) -> Self:
        """The same weights, with searches encoded in this precision."""
        twin = self._twin()
        twin.request_precision = precision
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to a Ray worker by name."""
        from agentir.encoders.loading import encoder_in_worker

        name = str(Path(self.name).resolve()) if Path(self.name).is_dir() else self.name
        encoding = self.document_encoding()
        inputs = {"query_prefix": self.prefixes["query"], "request_precision": self.request_precision}
        settings = self.settings.model_copy(update=encoding.settings | inputs)
        return encoder_in_worker, (name, settings.model_dump_json(), msgspec.json.encode(encoding))

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def encode_queries(self, texts: Sequence[str]) -> np.ndarray:
        """Encode rendered requests as the model itself would, whatever precision searches use."""
        return _checked_requests(self._encode_requests(texts, "fp32"), texts)

    def _encode_for_search(self, texts: Sequence[str]) -> np.ndarray:
        return _checked_requests(self._encode_requests(texts, self.request_precision), texts)

    def encode_documents(
        self, documents: Sequence[Document], on_batch: Callable[[int], object] | None = None
    ) -> np.ndarray:
        vectors = self._encode_documents([self.document_text(document) for document in documents], on_batch)
        return check_finite(vectors, lambda row: f"the document '{documents[row].id}'")

    def document_encoding(self, int8: bool | None = None) -> DocumentEncoding:
        prefix = self.prefixes["document"]
        max_tokens = self.max_tokens["document"]
        int8 = self._int8 if int8 is None else int8
        self._digest = self._digest or self._weights_digest()
        marks = [mark for mark, applies in (("int8", int8), ("unwrapped", self._unwrapped)) if applies]
        fingerprint = value_digest([self._digest, prefix, max_tokens, *marks])
        name = document_model(self.name) if self.adapts_queries_only else self.name
        return DocumentEncoding(
            name, prefix, max_tokens, fingerprint, self.settings.pooling, int8, None, self._unwrapped
        )

    def reads_only_english(self) -> bool:
        """Whether its vocabulary is too small for many languages, and has a token for nearly every English word."""
        with_words, without = self.count_tokens([_ENGLISH_WORDS, ""], "document")
        knows_english = with_words - without <= len(_ENGLISH_WORDS.split()) + 1
        return knows_english and len(self._vocabulary()) < _MULTILINGUAL_TOKENS

    def _set_inputs(self, own_prefixes: tuple[str, str]) -> None:
        card = self.card
        settings = self.settings
        query_prefix, document_prefix = (card.query_prefix, card.documents.prefix) if card else own_prefixes
        self.prefixes = {
            "query": query_prefix if settings.query_prefix is None else settings.query_prefix,
            "document": document_prefix if settings.document_prefix is None else settings.document_prefix,
        }
        self.max_tokens = {
            "query": self._length("query", settings.query_tokens or (card.query_tokens if card else None)),
            "document": self._length(
                "document", settings.document_tokens or (card.documents.max_tokens if card else None)
            ),
        }

    def _length(self, task: Task, wanted: int | None) -> int:
        own, most = self._lengths(task)
        if wanted and most and wanted > most:
            raise AgentIRError(f"encoder.{task}_tokens is {wanted}, and {self.name} reads at most {most}.")
        return wanted or int(min(filter(None, [own, most, _LONGEST_INPUT])))

    @abstractmethod
    def _encode_requests(self, texts: Sequence[str], precision: str) -> np.ndarray: ...

    @abstractmethod
    def _encode_documents(self, texts: Sequence[str], on_batch: Callable[[int], object] | None) -> np.ndarray: ...

    @abstractmethod
    def _lengths(self, task: Task) -> tuple[int | None, int | None]:
        """The tokens that the model reads unless told otherwise, and the most that it has positions for."""

    @abstractmethod
    def _vocabulary(self) -> dict[str, int]: ...

    @abstractmethod
    def _weights_digest(self) -> str:
        """Of the weights that encode documents."""


def own_prefixes(name: str, prompts: Mapping[str, str], default_name: str | None) -> tuple[str, str]:
    """The query and document prefixes that a model was trained with."""
    default = prompts.get(default_name or "") or ""
    query = prompts.get("query") or default
    # sentence-transformers adds an empty `document` prompt, which must not hide the other spellings.
    document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default
    if not query and not document and re.search(E5, name.lower()):
        return "query: ", "passage: "  # E5 needs these and does not ship them
    return query, document


def weights_digest(weight: Callable[[str], np.ndarray], names: Sequence[str], *others: Any) -> str:
    """A checksum of float32 weights and of what else decides the vectors. Names change between library versions."""

    def checksum(name: str) -> str:
        return hashlib.sha256(weight(name).data).hexdigest()

    return value_digest([sorted(in_threads(checksum, names, usable_cores())), *others])


def _checked_requests(vectors: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    return check_finite(vectors, lambda row: f"the request {texts[row][-60:]!r}")
