"""What the rest of agentir asks of an encoder, wherever its model runs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from agentir.context import CHARACTERS_PER_TOKEN, InputCounts, Rendered, input_key, render, template_of
from agentir.encoders.card import CARD_FILE, DocumentEncoding, ModelCard
from agentir.encoders.remembered import RememberedVectors
from agentir.errors import AgentIRError
from agentir.records import Document, SearchRequest
from agentir.settings import Context, EncoderSettings
from agentir.util.storage import value_digest, write_json
from agentir.util.text import replace_surrogates

Task = Literal["query", "document"]


class TextEncoder(ABC):
    """Turns requests and documents into unit vectors."""

    prefixes: dict[Task, str]
    max_tokens: dict[Task, int]
    settings = EncoderSettings()
    request_precision = "fp32"
    can_travel = False  # whether another process can load these weights by name
    adapts_queries_only = False  # such a model is its own document encoder, with the adapter switched off

    def __init__(self, name: str, card: ModelCard | None) -> None:
        self.name = name
        self.card = card
        self.lock: AbstractContextManager[Any] = threading.RLock()  # a tokenizer cannot serve two threads at once
        self.remembered = RememberedVectors()

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def encode_queries(self, texts: Sequence[str]) -> np.ndarray: ...

    @abstractmethod
    def encode_documents(
        self, documents: Sequence[Document], on_batch: Callable[[int], object] | None = None
    ) -> np.ndarray: ...

    @abstractmethod
    def count_tokens(self, texts: Sequence[str], task: Task) -> list[int]: ...

    @abstractmethod
    def document_encoding(self, int8: bool | None = None) -> DocumentEncoding: ...

    def recognise(self, earlier: DocumentEncoding) -> None:  # noqa: B027
        """A model whose weights cannot be read takes the fingerprint of `earlier`, if it gives the same vectors."""

    def weights_fingerprint(self) -> str:
        return self.document_encoding().fingerprint

    def template(self, context: Context) -> str:
        return self.card.template if self.card and self.card.context == context else template_of(context)

    def render(self, request: SearchRequest, context: Context) -> Rendered:
        """The text that the model reads after its query prefix."""
        return render(
            request,
            self.template(context),
            budget=self.max_tokens["query"],
            count_tokens=lambda text: self.count_tokens([text], "query")[0],
        )

    def encode_requests(self, inputs: Sequence[tuple[SearchRequest, Context]]) -> list[np.ndarray]:
        """Recent vectors are kept, so an episode's question is encoded once, not at each of its searches."""
        keys = [input_key(request, self.template(context), self.request_precision) for request, context in inputs]
        vectors = self.remembered.among(keys)
        new = {key: pair for key, pair in zip(keys, inputs, strict=True) if key not in vectors}
        if new:
            with self.lock:
                encoded = self._encode_for_search([self.render(*pair).text for pair in new.values()])
            self.remembered.add(new, encoded)
            vectors.update(zip(new, encoded, strict=True))
        return [vectors[key] for key in keys]

    def request_fingerprint(self) -> str:
        """Encoders that have the same one can share their `remembered` vectors."""
        return value_digest([self.weights_fingerprint(), self.prefixes["query"], self.max_tokens["query"]])

    def _encode_for_search(self, texts: Sequence[str]) -> np.ndarray:
        return self.encode_queries(texts)

    def count_cuts(self, requests: Sequence[SearchRequest], context: Context) -> InputCounts:
        counts = InputCounts()
        counts.tally([self.render(request, context) for request in requests])
        return counts

    def reads_only_english(self) -> bool:
        """Nothing is known of a model whose vocabulary cannot be read."""
        return False

    def document_text(self, document: Document) -> str:
        return replace_surrogates(document.content[: self.max_tokens["document"] * CHARACTERS_PER_TOKEN])[0]

    def save(self, folder: Path, context: Context, documents: DocumentEncoding) -> None:
        card = ModelCard(context, self.template(context), self.prefixes["query"], self.max_tokens["query"], documents)
        write_json(folder / CARD_FILE, replace(card, request_precision=self.request_precision))


def check_finite(vectors: np.ndarray, describe: Callable[[int], str]) -> np.ndarray:
    bad = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    if len(bad):
        raise AgentIRError(
            f"The model gave a vector with NaN or infinity for {describe(bad[0])}. "
            "Set encoder.precision=fp32, or check the model's weights."
        )
    return vectors


def normalized(vectors: np.ndarray) -> np.ndarray:
    """Unit length along the last axis. A vector of zeros stays one."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def token_batches(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Group positions, longest text first, so that each padded batch holds at most `budget` tokens."""
    batches: list[list[int]] = []
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= budget:
            batches[-1].append(position)
        else:
            batches.append([position])
    return batches


def packed_batches(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Group positions, longest text first, so that each batch holds at most `budget` tokens with no padding."""
    batches: list[list[int]] = []
    room = 0
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        if lengths[position] > room or not batches:
            batches.append([])
            room = budget
        batches[-1].append(position)
        room -= lengths[position]
    return batches
