"""Bootstrap intervals. Episodes of one question are alike, so whole questions are resampled."""

from collections.abc import Mapping, Sequence

import numpy as np

RESAMPLES = 2000


def bootstrap_interval(values: Sequence[float], questions: Sequence[str], seed: int = 0) -> tuple[float, float]:
    """The 95% interval of the mean of `values`. For a paired comparison, pass the differences."""
    _, group = np.unique(questions, return_inverse=True)
    sums, sizes = np.bincount(group, weights=values), np.bincount(group)
    random = np.random.default_rng(seed)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.quantile([sums[draw].sum() / sizes[draw].sum() for draw in draws], [0.025, 0.975])
    return float(low), float(high)


def choose(scores: Mapping[str, Sequence[float]], questions: Sequence[str]) -> tuple[str, dict[str, float]]:
    """The first option, unless the best leads it by more than a standard error. Also gives each one's mean."""
    means = {name: float(np.mean(values)) for name, values in scores.items()}
    first, best = next(iter(scores)), max(means, key=means.__getitem__)
    low, high = bootstrap_interval(np.subtract(scores[best], scores[first]).tolist(), questions)
    return best if means[best] - means[first] > (high - low) / 3.92 else first, means
