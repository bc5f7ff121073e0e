"""A late-interaction model, which gives a vector for each token."""

from collections.abc import Sequence

import numpy as np
import torch
from sentence_transformers import MultiVectorEncoder
from sentence_transformers.util import batch_to_device

from agentir.encoders.base import Task
from agentir.encoders.models import model_digest, own_prefixes
from agentir.encoders.reader import Reader
from agentir.records import Document
from agentir.settings import EncoderSettings, LateSettings
from agentir.util.storage import value_digest


class LateModel(Reader):
    def __init__(self, name: str, settings: LateSettings, runtime: EncoderSettings) -> None:
        super().__init__(name, MultiVectorEncoder, settings, runtime)
        self._markers = dict(zip(("query", "document"), own_prefixes(name, self.model), strict=True))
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
