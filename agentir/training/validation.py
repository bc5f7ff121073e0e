"""Scores the model in training on questions that it does not train on."""

from collections.abc import Sequence
from itertools import groupby, islice
from statistics import fmean

import numpy as np
from msgspec import Struct

from agentir.encoders.local import LocalEncoder
from agentir.evaluation.metrics import episode_gain, episode_recall
from agentir.evaluation.splits import question_key
from agentir.index.index import Index
from agentir.records import Example
from agentir.settings import Context

_DEPTH = 100
_POOL_DEPTH = 20


class Score(Struct, frozen=True):
    epoch: int
    recall: float
    gain: float  # breaks ties in recall, which are common on few questions


class HeldOut:
    """Rows grouped by episode, to score a ranking of index rows for each."""

    def __init__(self, index: Index, examples: Sequence[Example]) -> None:
        self._index = index
        self._episodes = [list(group) for _, group in groupby(examples, key=lambda example: id(example.trajectory))]
        self.questions = [question_key(episode[0].trajectory) for episode in self._episodes]
        self._evidence = [
            set(self._sources(index.rows_of(key for row in episode for key in (*row.positives, *row.relevant))))
            for episode in self._episodes
        ]

    def score(self, rankings: Sequence[Sequence[int]], k: int) -> tuple[list[float], list[float]]:
        """Each episode's recall at `k`, and its gain."""
        remaining, recalls, gains = iter(rankings), [], []
        for episode, evidence in zip(self._episodes, self._evidence, strict=True):
            results = [self._sources(rows) for rows in islice(remaining, len(episode))]
            recalls.append(episode_recall([result[:k] for result in results], evidence))
            gains.append(episode_gain(results, evidence))
        return recalls, gains

    def _sources(self, rows: Sequence[int] | set[int]) -> list[str]:
        return [self._index.documents[row].source_id for row in rows if row >= 0]


class Validator:
    """When both towers move, it searches only the base model's near misses, to spare encoding the corpus."""

    def __init__(
        self,
        encoder: LocalEncoder,
        index: Index,
        examples: Sequence[Example],
        context: Context,
        k: int,
        both_towers: bool,
    ) -> None:
        self._encoder, self._index, self._examples, self._context, self._k = encoder, index, examples, context, k
        self._held_out = HeldOut(index, examples)
        self.questions = self._held_out.questions
        self._pool = self._near_misses() if both_towers else None

    def __call__(self, epoch: int) -> Score:
        was_training = self._encoder.model.training
        self._encoder.model.eval()
        recalls, gains = self._held_out.score(self._search(self._context, self._pool_vectors(), _DEPTH), self._k)
        self._encoder.model.train(was_training)
        return Score(epoch, fmean(recalls), fmean(gains))

    def recalls(self, contexts: Sequence[Context]) -> dict[Context, list[float]]:
        vectors = self._pool_vectors()
        return {name: self._held_out.score(self._search(name, vectors, self._k), self._k)[0] for name in contexts}

    def _near_misses(self) -> np.ndarray:
        rows = {row for found in self._search(self._context, None, _POOL_DEPTH) for row in found if row >= 0}
        for example in self._examples:
            rows |= self._index.rows_of((*example.positives, *example.negatives, *example.relevant))
        return np.array(sorted(rows))

    def _pool_vectors(self) -> np.ndarray | None:
        if self._pool is None:
            return None
        return self._encoder.encode_documents([self._index.documents[row] for row in self._pool])

    def _search(self, context: Context, pool_vectors: np.ndarray | None, depth: int) -> list[list[int]]:
        import faiss

        texts = [self._encoder.render(example.request, context).text for example in self._examples]
        queries = self._encoder.encode_queries(texts)
        if pool_vectors is None or self._pool is None:
            return self._index.faiss.search(queries, min(depth, self._index.manifest.count))[1].tolist()
        found = faiss.knn(queries, pool_vectors, min(depth, len(pool_vectors)), faiss.METRIC_INNER_PRODUCT)[1]
        return self._pool[found].tolist()
