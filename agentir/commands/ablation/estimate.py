"""How long the cells that are left will take, from this machine's speed on a sample of the real inputs."""

import random
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from agentir.encoders.base import TextEncoder
from agentir.records import Document, Episode, SearchRequest

T = TypeVar("T")

_SAMPLE = 32
_TRAINING_PASSES = 3.5  # a forward and a backward pass and an update, in forward passes
_SECONDS_PER_SEARCH = 0.004


def searches_of(episodes: Sequence[Episode]) -> list[SearchRequest]:
    return [request for episode in episodes for request in episode.requests]


class TimeEstimator:
    def __init__(self, encoder: TextEncoder, documents: Sequence[Document]) -> None:
        self._encoder = encoder
        self._count = len(documents)
        encoder.encode_documents(documents[:2])  # the first call is slow
        self._per_document = _seconds_each(documents, encoder.encode_documents)

    def indexing(self) -> float:
        return self._count * self._per_document

    def searching(self, requests: Sequence[SearchRequest], context: str) -> float:
        def encode(sample: list[SearchRequest]) -> None:
            self._encoder.encode_queries([self._encoder.render(request, context).text for request in sample])

        return len(requests) * (_seconds_each(requests, encode) + _SECONDS_PER_SEARCH)

    def training(self, requests: Sequence[SearchRequest], context: str, epochs: int, passages: int) -> float:
        """`passages` is how many each row encodes. If there are any, the corpus is then encoded again."""
        one_pass = self.searching(requests, context) + len(requests) * passages * self._per_document
        return one_pass * epochs * _TRAINING_PASSES + (self.indexing() if passages else 0)


def _seconds_each(items: Sequence[T], work: Callable[[list[T]], object]) -> float:
    sample = random.Random(0).sample(items, min(_SAMPLE, len(items)))
    if not sample:
        return 0.0
    started = time.perf_counter()
    work(sample)
    return (time.perf_counter() - started) / len(sample)
