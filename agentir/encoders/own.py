"""An `Encoder` that a user handed in."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from agentir.encoders.base import Task, TextEncoder, check_finite, normalized
from agentir.encoders.card import OWN_ENCODER, DocumentEncoding
from agentir.errors import AgentIRError
from agentir.protocols import Encoder
from agentir.records import Document
from agentir.util.storage import value_digest

_REQUEST_WORDS = 350
_DOCUMENT_WORDS = 8192


class OwnEncoder(TextEncoder):
    """Its tokenizer is not known, so inputs are measured in words, and its weights are never trained."""

    def __init__(self, encoder: Encoder) -> None:
        if not isinstance(encoder, Encoder):
            raise AgentIRError(
                f"encoder is a {type(encoder).__name__}. Give a model's name, or an object with `fingerprint`, "
                "`encode_queries(texts)` and `encode_documents(texts)`."
            )
        super().__init__(OWN_ENCODER + type(encoder).__name__, None)
        self._encoder = encoder
        self.prefixes = {"query": "", "document": ""}
        self.max_tokens = {"query": _REQUEST_WORDS, "document": _DOCUMENT_WORDS}

    @cached_property
    def dimension(self) -> int:
        return self.encode_queries(["width"]).shape[1]

    def encode_queries(self, texts: Sequence[str]) -> np.ndarray:
        vectors = self._checked(self._encoder.encode_queries(list(texts)), len(texts))
        return normalized(check_finite(vectors, lambda row: f"the request {texts[row][-60:]!r}"))

    def encode_documents(
        self, documents: Sequence[Document], on_batch: Callable[[int], object] | None = None
    ) -> np.ndarray:
        texts = [self.document_text(document) for document in documents]
        vectors = self._checked(self._encoder.encode_documents(texts), len(texts))
        if on_batch:
            on_batch(len(texts))
        return normalized(check_finite(vectors, lambda row: f"the document '{documents[row].id}'"))

    def count_tokens(self, texts: Sequence[str], task: Task) -> list[int]:
        return [len(text.split()) for text in texts]

    def document_encoding(self, int8: bool | None = None) -> DocumentEncoding:
        return DocumentEncoding(self.name, "", _DOCUMENT_WORDS, value_digest(str(self._encoder.fingerprint)))

    def _checked(self, given: Any, count: int) -> np.ndarray:
        remedy = f"{self.name} must give {count} vector(s) of one width, one for each text."
        try:
            vectors = np.asarray(given, dtype=np.float32)
        except (TypeError, ValueError):
            raise AgentIRError(remedy) from None
        if vectors.ndim != 2 or len(vectors) != count:
            raise AgentIRError(f"{remedy} It gave the shape {vectors.shape}.")
        return vectors
