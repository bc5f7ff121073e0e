"""Late interaction: each token of the request takes its best match in the document, and those cosines are summed."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import MultiVectorEncoder
from sentence_transformers.util import batch_to_device

from agentir.encoders.base import Task
from agentir.encoders.models import model_digest
from agentir.encoders.pretrained import own_prefixes
from agentir.encoders.reader import Reader
from agentir.index.tokens import Codec, TokenStore
from agentir.records import Document, SearchRequest
from agentir.settings import EncoderSettings, LateSettings
from agentir.util.storage import value_digest

_REMEMBERED_REQUESTS = 2048


class LateModel(Reader):
    def __init__(self, name: str, settings: LateSettings, runtime: EncoderSettings) -> None:
        super().__init__(name, MultiVectorEncoder, settings, runtime)
        prefixes = own_prefixes(name, self.model.prompts, self.model.default_prompt_name)
        self._markers = dict(zip(("query", "document"), prefixes, strict=True))
        lengths = {key: self.window(getattr(settings, key), key) for key in ("request_tokens", "document_tokens")}
        self.settings = settings.changed(lengths)
        inputs = self.model[0]
        inputs.query_length = self.settings.request_tokens
        inputs.document_length = self.settings.document_tokens
        if inputs.query_expansion:  # ColBERT pads a query to 32 tokens, and would also cut a request there
            floor = min(inputs.query_expansion["length"], inputs.query_length)
            inputs.query_expansion = inputs.query_expansion | {"strategy": "min", "length": floor}

    @property
    def dimension(self) -> int:
        return self.model.get_embedding_dimension()

    def fingerprint(self) -> str:
        return value_digest([model_digest(self.model), self._markers["document"], self.settings.document_tokens])

    def embed(self, texts: Sequence[str], task: Task) -> list[torch.Tensor]:
        """Each text's token vectors, without those that the model masks, such as punctuation."""
        limit = self.settings.request_tokens if task == "query" else self.settings.document_tokens

        def forward(batch: list[int]) -> list[torch.Tensor]:
            features = self.model.preprocess([texts[i] for i in batch], prompt=self._markers[task], task=task)
            output = self.model(batch_to_device(features, self.device), task=task)
            pairs = zip(output["token_embeddings"].float(), output["attention_mask"].bool(), strict=True)
            return [torch.nn.functional.normalize(vectors[kept]) for vectors, kept in pairs]

        return self.in_batches([min(self.length(text) + 3, limit) for text in texts], forward)

    def encode(self, texts: Sequence[str], task: Task) -> list[np.ndarray]:
        with self.lock, torch.inference_mode():
            return [vectors.cpu().numpy() for vectors in self.embed(texts, task)]

    def encode_documents(self, documents: Sequence[Document]) -> list[np.ndarray]:
        return self.encode(list(map(self.document_text, documents)), "document")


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
