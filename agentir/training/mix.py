"""Learns how much each part of a request counts in its vector."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from agentir.encoders.base import TextEncoder, normalized
from agentir.index.index import Index
from agentir.protocols import Loss
from agentir.retrievers.mix import QUESTION_ALONE, STEP, Mix, Weights, part_vectors
from agentir.settings import Context
from agentir.training.losses import summed_loss
from agentir.training.optimizer import minimize
from agentir.training.searches import Labels, TrainingSearch, padded

_CANDIDATES_PER_PART = 40
_PULL_TO_EVEN = 3.0
_STEPS = 20
_APART = ("query", STEP, QUESTION_ALONE)


def fit_mix(
    index: Index, encoder: TextEncoder, searches: Sequence[TrainingSearch], joint: Context | None, loss: Loss
) -> Mix:
    """`joint` is a context that reads the question and the query together, where there is one."""
    unasked = [search.without_question() for search in searches]
    without_question = _fit_weights(index, encoder, unasked, ["query", STEP], loss)
    asked = _with_a_question(searches)
    parts = [*_APART, *([joint] if joint else [])]
    with_question = _fit_weights(index, encoder, asked, parts, loss) if asked else without_question
    return Mix(with_question, without_question, {"query": 1.0})


def without_joint_part(
    mix: Mix, index: Index, encoder: TextEncoder, searches: Sequence[TrainingSearch], loss: Loss
) -> Mix:
    """The other parts are fitted again. Beside a joint part they are only corrections, and may point the wrong way."""
    if not mix.with_question.keys() > set(_APART):
        return mix
    return replace(mix, with_question=_fit_weights(index, encoder, _with_a_question(searches), _APART, loss))


def _with_a_question(searches: Sequence[TrainingSearch]) -> list[TrainingSearch]:
    return [search for search in searches if search.request.question.strip()]


def _fit_weights(
    index: Index, encoder: TextEncoder, searches: Sequence[TrainingSearch], parts: Sequence[str], loss: Loss
) -> Weights:
    requests = [search.request for search in searches]
    vectors = np.stack([part_vectors(encoder, requests, part) for part in parts], axis=1)  # [searches, parts, width]
    probes = [*vectors.transpose(1, 0, 2), normalized(vectors.sum(axis=1))]
    neighbours = [index.nearest(probe, [_CANDIDATES_PER_PART] * len(searches)) for probe in probes]
    candidates = [
        np.unique(np.concatenate([np.array(list(search.targets), dtype=np.int64), *(each.rows for each in found)]))
        for search, *found in zip(searches, *neighbours, strict=True)
    ]
    cosines = padded([index.vectors(rows) @ own.T for rows, own in zip(candidates, vectors, strict=True)])
    overlaps = torch.from_numpy(vectors @ vectors.transpose(0, 2, 1))
    labels = Labels.over(searches, candidates)

    def terms(weights: Tensor) -> Iterator[Tensor]:
        lengths = (overlaps @ weights @ weights).clamp_min(1e-6).sqrt()
        yield summed_loss(loss, cosines @ weights / lengths[:, None], *labels)

    best = minimize(np.full(len(parts), 1 / len(parts)), terms, _PULL_TO_EVEN, _STEPS)
    return {part: round(float(weight), 4) for part, weight in zip(parts, best / np.abs(best).sum(), strict=True)}
