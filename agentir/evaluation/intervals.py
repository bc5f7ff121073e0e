"""Bootstrap intervals. Episodes of one question are alike, so whole questions are resampled."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

K = TypeVar("K")

RESAMPLES = 2000
FEWEST_QUESTIONS = 5  # below this, resampling says nothing of the noise

_DRAWN_TOGETHER = 100


def bootstrap_interval(values: Sequence[float], questions: Sequence[str], seed: int = 0) -> tuple[float, float]:
    """The 95% interval of the mean of `values`. For a paired comparison, pass the differences."""
    sums, sizes = _by_question(values, questions)
    random = np.random.default_rng(seed)
    means = []
    for _ in range(RESAMPLES // _DRAWN_TOGETHER):
        draws = random.integers(len(sums), size=(_DRAWN_TOGETHER, len(sums)))
        means.append(sums[draws].sum(axis=1) / sizes[draws].sum(axis=1))
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975])
    return float(low), float(high)


def reported_interval(values: Sequence[float], questions: Sequence[str], seed: int, *, paired: bool) -> list[float]:
    """With too few questions for an interval, this is the whole range."""
    if len(set(questions)) >= FEWEST_QUESTIONS:
        return list(bootstrap_interval(values, questions, seed))
    limit = max([1.0, *map(abs, values)])
    return [-limit if paired else 0.0, limit]


def standard_error(values: Sequence[float], questions: Sequence[str]) -> float:
    sums, sizes = _by_question(values, questions)
    return float(np.linalg.norm(sums - np.mean(values) * sizes) / sizes.sum())


def choose(scores: Mapping[K, Sequence[float]], questions: Sequence[str]) -> tuple[K, dict[K, float]]:
    """The first option, unless the best leads it by more than a standard error. Also gives each one's mean."""
    means = {name: float(np.mean(values)) for name, values in scores.items()}
    first = next(iter(scores))
    best = max(means, key=means.__getitem__)
    noise = standard_error(np.subtract(scores[best], scores[first]).tolist(), questions)
    return best if means[best] - means[first] > noise + 1e-9 else first, means


def _by_question(values: Sequence[float], questions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    numbers = {question: number for number, question in enumerate(sorted(set(questions)))}
    groups = [numbers[question] for question in questions]
    return np.bincount(groups, weights=values), np.bincount(groups)
