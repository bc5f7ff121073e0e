"""Turns examples into the tensors that the loss needs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor

from agentir.index.index import Index
from agentir.records import Example


class TrainingRow(Struct, frozen=True):
    """An example with its input rendered and its documents given as rows of the index."""

    texts: tuple[str, ...]  # the whole input, then the same with parts dropped
    positives: dict[int, float]
    negatives: tuple[int, ...]
    known: frozenset[int]
    weight: float


def training_rows(
    examples: Iterable[Example], render: Callable[[Example], tuple[str, ...]], index: Index, hard_negatives: int
) -> Iterator[TrainingRow]:
    """Positive weights sum to one in each row."""
    for example in examples:
        total = sum(example.positives.values())
        positives = {index.row(key): weight / total for key, weight in example.positives.items()}
        known = index.with_copies(index.rows_of((*example.positives, *example.relevant)))
        negatives = [row for row in map(index.row, example.negatives) if row not in known]
        known |= index.rows_of(example.request.seen_ids).difference(negatives)  # a search skips them anyway
        yield TrainingRow(
            render(example), positives, tuple(negatives[:hard_negatives]), frozenset(known), example.weight
        )


class Schedule:
    """Which rows each batch holds. It follows from the batch's number alone, on any process and after any restart."""

    def __init__(self, rows: int, batch_size: int, accumulation: int, seed: int) -> None:
        self._rows = rows
        self._batch_size = batch_size
        self.steps_per_epoch = math.ceil(rows / (batch_size * accumulation))
        self.batches_per_epoch = self.steps_per_epoch * accumulation
        self._order = lru_cache(1)(lambda epoch: np.random.default_rng([seed, epoch]).permutation(rows))

    def __getitem__(self, number: int) -> list[int]:
        epoch, position = divmod(number, self.batches_per_epoch)
        start = position * self._batch_size % self._rows  # an epoch's last step may go round to fill its batches
        return self._order(epoch)[start : start + self._batch_size].tolist()


def batch_candidates(batch: Sequence[TrainingRow]) -> list[int]:
    """The distinct passages that a batch's rows name."""
    return list(dict.fromkeys(document for row in batch for document in (*row.positives, *row.negatives)))


def targets(batch: Sequence[TrainingRow], candidates: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Positive weights and the mask of known documents, each `[rows, candidates]`, and the row weights."""
    # A range finds a row's column by itself, which spares a dict of the whole corpus.
    columns = candidates if isinstance(candidates, range) else {doc: column for column, doc in enumerate(candidates)}
    positives = torch.zeros(len(batch), len(candidates))
    known = torch.zeros(len(batch), len(candidates), dtype=torch.bool)
    for number, row in enumerate(batch):
        positives[number, [columns[doc] for doc in row.positives]] = torch.tensor(list(row.positives.values()))
        known[number, [columns[doc] for doc in row.known if doc in columns]] = True
    return positives, known, torch.tensor([row.weight for row in batch])
