"""Learns the hybrid retriever's weights from training rows, and checks them on held-out ones."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from tqdm import tqdm

from agentir.encoders.card import Fusion, FusionWeights
from agentir.evaluation.intervals import choose
from agentir.records import Example, SearchRequest
from agentir.retrievers.fusion import FIRST_PASS, SECOND_PASS, TEMPERATURE, Candidates
from agentir.retrievers.retrievers import HybridRetriever
from agentir.settings import SearchSettings
from agentir.training.validation import HeldOut
from agentir.util.progress import progress_bar

MOST_ROWS = 600  # there are few weights

_PRIOR = {"dense": 1.0, "bm25": SearchSettings().bm25_weight}
_PRIOR_ROWS = 20.0  # the fixed fusion counts for about this much evidence
_FEWEST_ROWS = 20


def learn_fusion(hybrid: HybridRetriever, examples: Sequence[Example]) -> Fusion | None:
    """`hybrid` has the untrained model. A tuned one would seem too good on these rows, and get too much weight."""
    requests = [(example, hybrid.visible(example.request)) for example in examples]
    with_question = [(example, request) for example, request in requests if request.question.strip()]
    without = [(example, replace(request, question="")) for example, request in requests if request.reasoning.strip()]
    with progress_bar("Learning the fusion", 2 * (len(with_question) + len(without)), "searches") as bar:
        learned = [
            _learn(hybrid, rows, bar) if len(rows) >= _FEWEST_ROWS else None for rows in (with_question, without)
        ]
    return Fusion(learned[0], learned[1]) if any(learned) else None


def validate_fusion(
    hybrid: HybridRetriever, fusion: Fusion, examples: Sequence[Example], k: int
) -> tuple[Fusion, dict[str, float]]:
    """The fusion, marked with whether to use it, and the recall with and without it."""
    index, recalls = hybrid.dense.index, {}
    held_out = HeldOut(index, examples)
    for name, candidate in {"learned": fusion, "fixed": None}.items():
        hybrid.fusion = candidate
        results = hybrid.search([example.request for example in examples], k=k)
        recalls[name] = held_out.score([[index.row(str(hit.id)) for hit in hits] for hits in results], k)[0]
    chosen, means = choose(recalls, held_out.questions)
    return replace(fusion, chosen=chosen == "learned"), means


def _learn(hybrid: HybridRetriever, rows: Sequence[tuple[Example, SearchRequest]], bar: tqdm) -> FusionWeights:
    """Signals are worked out again for the second pass, since each holds several scores for every document."""
    examples, requests = zip(*rows, strict=True)

    def counted(candidates: Candidates) -> Candidates:
        bar.update()
        return candidates

    first = _fit(hybrid, examples, [counted(search.first) for search in hybrid.signals(requests)], FIRST_PASS)
    pools = [counted(search.second(first)) for search in hybrid.signals(requests)]
    return FusionWeights(first, _fit(hybrid, examples, pools, SECOND_PASS))


def _fit(
    hybrid: HybridRetriever, examples: Sequence[Example], pools: Sequence[Candidates], names: Sequence[str]
) -> dict[str, float]:
    """Each positive competes with the pool's negatives, and not with other evidence. No weight goes below zero."""
    from scipy.optimize import minimize
    from scipy.special import expit, logsumexp

    index, shape = hybrid.dense.index, (len(pools), max(len(pool.rows) for pool in pools))
    signals, targets, negative = np.zeros((*shape, len(names))), np.zeros(shape), np.zeros(shape, dtype=bool)
    for number, (example, pool) in enumerate(zip(examples, pools, strict=True)):
        known = index.with_copies(index.rows_of((*example.positives, *example.relevant)))
        positives = {index.row(key): weight for key, weight in example.positives.items()}
        signals[number, : len(pool.rows)] = pool.signals / TEMPERATURE
        targets[number, : len(pool.rows)] = [positives.get(row, 0.0) for row in pool.rows.tolist()]
        negative[number, : len(pool.rows)] = ~np.isin(pool.rows, list(known))
    prior = np.array([_PRIOR.get(name, 0.0) for name in names])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = signals @ weights
        rivals = logsumexp(np.where(negative, logits, -1e9), axis=1, keepdims=True)
        pull = targets * expit(rivals - logits)
        push = pull.sum(1, keepdims=True) * np.exp(np.where(negative, logits - rivals, -np.inf))
        total = (targets * np.logaddexp(0, rivals - logits)).sum() + _PRIOR_ROWS * ((weights - prior) ** 2).sum()
        return total, np.tensordot(push - pull, signals, 2) + 2 * _PRIOR_ROWS * (weights - prior)

    best = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(names)).x
    return {name: round(float(weight), 4) for name, weight in zip(names, best, strict=True)}
