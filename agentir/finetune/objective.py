"""The two ways to train, as one module whose output is the loss."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from agentir.encoders.local import LocalEncoder
from agentir.errors import AgentIRError
from agentir.finetune import processes
from agentir.finetune.batches import Schedule, TrainingRow, batch_candidates, targets
from agentir.fitting.losses import InfoNCE, summed_loss
from agentir.index.index import Index
from agentir.protocols import Loss
from agentir.settings import TrainSettings

NOT_FINITE = (
    "The loss is no longer finite; the last good checkpoint is kept. "
    "Lower train.learning_rate, or set encoder.precision=fp32."
)

_MINED_PER_ROW = 100
_SAMPLED_BATCHES = 50
_SAMPLED_DOCUMENTS = 300


def suited_temperature(index: Index) -> float:
    """A model whose cosines lie close together, as E5's and Granite's do, needs a lower one than MiniLM's 0.05."""
    vectors = index.vectors(range(0, len(index), math.ceil(len(index) / _SAMPLED_DOCUMENTS)))
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    return float(np.clip(0.6 * cosines.std(), 0.01, 0.05).round(3)) if len(cosines) > 1 else 0.05


class Objective(torch.nn.Module):
    """Given a batch's number. Every process knows the whole batch, and encodes its share of it."""

    def __init__(
        self,
        encoder: LocalEncoder,
        index: Index,
        rows: Sequence[TrainingRow],
        settings: TrainSettings,
        seed: int = 0,
        loss: Loss | None = None,
    ) -> None:
        super().__init__()
        self._encoder = encoder
        self._index = index
        self._rows = rows
        self._settings = settings
        self._seed = seed
        self._loss = loss or InfoNCE(settings.temperature or suited_temperature(index))
        self.model = encoder.model
        self.schedule = Schedule(len(rows), settings.rows_per_batch * processes.count(), settings.accumulation, seed)
        self._mean_weight = fmean(row.weight for row in rows)
        self._corpus: Tensor | None = None
        if settings.towers == "query" and len(index) <= settings.full_softmax:
            self._corpus = torch.from_numpy(index.vectors(range(len(index))))

    def forward(self, number: int) -> dict[str, Tensor]:
        random = np.random.default_rng([self._seed, number])
        batch = [self._rows[row] for row in self.schedule[number]]
        own, real = processes.own_share([(row, self._text(row, random)) for row in batch])
        torch.manual_seed(int(random.integers(2**31)) + processes.rank())  # so a resumed run repeats its dropout
        queries = self._encoder.embed([text for _, text in own], "query", recompute=self._settings.cache_gradients)
        candidates, documents = self._documents(batch, queries)
        positives, known, weights = (part.to(queries.device) for part in targets([row for row, _ in own], candidates))
        weights[real:] = 0
        weights *= processes.count() / len(batch) / self._mean_weight
        with torch.autocast(queries.device.type, enabled=False):
            loss = summed_loss(self._loss, queries @ documents.T, positives, known, weights)
        if not loss.isfinite():
            raise AgentIRError(NOT_FINITE)
        return {"loss": loss}

    def negatives_per_query(self) -> float:
        """The mean over the first batches, leaving out those that are mined from the index."""
        counts = []
        for number in range(min(self.schedule.batches_per_epoch, _SAMPLED_BATCHES)):
            batch = [self._rows[row] for row in self.schedule[number]]
            candidates = set(batch_candidates(batch)) if self._corpus is None else range(len(self._corpus))
            counts += [len(candidates) - sum(doc in candidates for doc in row.known) for row in batch]
        return fmean(counts)

    @property
    def mines_negatives(self) -> bool:
        return self._settings.towers == "query" and self._corpus is None

    def _text(self, row: TrainingRow, random: np.random.Generator) -> str:
        drops = len(row.texts) > 1 and random.random() < self._settings.drop_parts
        return row.texts[random.integers(1, len(row.texts)) if drops else 0]

    def _documents(self, batch: Sequence[TrainingRow], queries: Tensor) -> tuple[Sequence[int], Tensor]:
        if self._corpus is not None:
            self._corpus = self._corpus.to(queries.device)
            return range(len(self._corpus)), self._corpus
        candidates = batch_candidates(batch)
        if self.mines_negatives:  # with the weights as they are now, so the negatives are never stale
            found = self._index.nearest(queries.detach().cpu().numpy(), [_MINED_PER_ROW] * len(queries))
            mined = [row for ranking in found for row in ranking.rows.tolist()]
            candidates = sorted({*candidates, *processes.from_all(mined)})
            return candidates, torch.from_numpy(self._index.vectors(candidates)).to(queries.device)
        texts = [self._encoder.document_text(self._index.documents[row]) for row in processes.own_share(candidates)[0]]
        own = self._encoder.embed(texts, "document", recompute=self._settings.cache_gradients)
        return candidates, processes.gather(own)[: len(candidates)]
