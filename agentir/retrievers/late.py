"""Late interaction: each token of the request takes its best match in the document, and those cosines are summed."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from agentir.encoders.late import LateModel
from agentir.index.tokens import Codec, TokenStore
from agentir.records import Document, SearchRequest
from agentir.settings import LateSettings

_REMEMBERED_REQUESTS = 2048


class LateScorer:
    """A `Scorer`. The documents' model is loaded only when the store lacks a text."""

    def __init__(
        self,
        model: LateModel,
        settings: LateSettings,
        folder: Path | None,
        load_document_model: Callable[[], LateModel] | None = None,
        fingerprint: str = "",
    ) -> None:
        self.model = model
        self.has_own_document_model = load_document_model is not None
        self.document_model = cache(load_document_model or (lambda: model))
        self.store = TokenStore(
            lambda documents: self.document_model().encode_documents(documents),
            fingerprint or self.document_model().fingerprint(),
            Codec(model.dimension, settings.bits),
            folder,
        )
        self._prefix = settings.query_prefix
        self._encode = lru_cache(_REMEMBERED_REQUESTS)(lambda text: model.encode([text], "query")[0])

    def request_text(self, request: SearchRequest) -> str:
        with self.model.lock:
            return self.model.request_text(request, self._prefix)

    def score(self, request: SearchRequest, documents: Sequence[Document]) -> list[float]:
        tokens = self._encode(self.request_text(request))
        return [max_sim(tokens, vectors) for vectors in self.store.vectors(documents)]


def max_sim(request: np.ndarray, document: np.ndarray) -> float:
    return float((request @ document.T).max(axis=1, initial=-1).sum())
