"""Scores the encoder in training on questions that it does not train on."""

from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np

from agentir.context import InputCounts
from agentir.encoders.base import TextEncoder
from agentir.evaluation.metrics import episode_gain, episode_recall, step_recall
from agentir.fitting.options import typical_error
from agentir.fitting.summary import Score
from agentir.formats.rows import by_episode
from agentir.index.index import Index
from agentir.records import Example
from agentir.settings import Context

_DEPTH = 100
_POOL_DEPTH = 20


class EncoderRun(NamedTuple):
    rows: int
    negatives_per_query: float
    scores: list[Score]
    best_epoch: int
    inputs: InputCounts

    @property
    def best(self) -> Score:
        return next(score for score in self.scores if score.epoch == self.best_epoch)

    @property
    def has_improved(self) -> bool:
        """The gain counts too, since step recall often ties on few questions."""
        return self.best.step_recall + self.best.gain > self.scores[0].step_recall + self.scores[0].gain


class Validator:
    """When both towers move, it searches only the base model's near misses, to spare encoding the corpus."""

    def __init__(
        self,
        encoder: TextEncoder,
        index: Index,
        examples: Sequence[Example],
        context: Context,
        k: int,
        both_towers: bool,
    ) -> None:
        self._encoder = encoder
        self._index = index
        self._examples = examples
        self._k = k
        self.noise = typical_error(sum(1 for _ in by_episode(examples)))
        self._texts = [encoder.render(example.request, context).text for example in examples]
        self._pool = self._near_misses() if both_towers else None

    def __call__(self, epoch: int) -> Score:
        rankings = iter(self._search_corpus(_DEPTH) if self._pool is None else self._search_pool(self._pool))
        recalls = []
        gains = []
        step_recalls = []
        for episode in by_episode(self._examples):
            labelled = (key for example in episode for key in (*example.positives, *example.relevant))
            evidence = set(self._sources(self._index.rows_of(labelled)))
            results = [self._sources(rows) for rows in islice(rankings, len(episode))]
            recalls.append(episode_recall([result[: self._k] for result in results], evidence))
            gains.append(episode_gain(results, evidence))
            steps = [self._step_recall(*pair, evidence) for pair in zip(episode, results, strict=True)]
            scored = [step for step in steps if step is not None]
            if scored:
                step_recalls.append(fmean(scored))
        return Score(epoch, fmean(recalls), fmean(gains), fmean(step_recalls or [0.0]))

    def _step_recall(self, example: Example, result: Sequence[str], evidence: set[str]) -> float | None:
        shown = example.request.seen_sources
        return step_recall([key for key in result if key not in shown], evidence - shown, self._k)

    def _sources(self, rows: Iterable[int]) -> list[str]:
        return [self._index.documents[row].source_id for row in rows]

    def _near_misses(self) -> np.ndarray:
        rows = {int(row) for found in self._search_corpus(_POOL_DEPTH) for row in found}
        for example in self._examples:
            rows |= self._index.rows_of((*example.positives, *example.negatives, *example.relevant))
        return np.array(sorted(rows))

    def _search_corpus(self, depth: int) -> list[np.ndarray]:
        queries = self._encoder.encode_queries(self._texts)
        return [ranking.rows for ranking in self._index.nearest(queries, [depth] * len(queries))]

    def _search_pool(self, pool: np.ndarray) -> list[np.ndarray]:
        import faiss

        queries = self._encoder.encode_queries(self._texts)
        vectors = self._encoder.encode_documents([self._index.documents[row] for row in pool])
        _, found = faiss.knn(queries, vectors, min(_DEPTH, len(pool)), faiss.METRIC_INNER_PRODUCT)
        return list(pool[found])
