"""A request's vector: its parts, encoded apart and summed with learned weights."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from agentir.context import FULL_CONTEXT
from agentir.encoders.base import TextEncoder, normalized
from agentir.index.index import Index
from agentir.index.ranking import Ranking
from agentir.records import SearchRequest
from agentir.settings import Context

# Any context is a part, and so are these two.
STEP = "step"  # the reasoning and the query, or the query alone where there is no reasoning
QUESTION_ALONE = "question-alone"

_LEADERS = 5
_LEADER_TEMPERATURE = 0.05
_POINTED_TEMPERATURE = 0.2
_NEIGHBOURS = 30

Weights = dict[str, float]


class Mix(Struct, frozen=True):
    """The parts' weights for each kind of request, and the weight of what its best documents point to."""

    with_question: Weights
    without_question: Weights
    bare: Weights
    pointing: float = 0.0

    @classmethod
    def of(cls, context: Context) -> "Mix":
        return cls({context: 1.0}, {context: 1.0}, {context: 1.0})

    @property
    def fullest_context(self) -> Context:
        """That of the part which reads most of a request."""
        *_, last = self.with_question
        return "reasoning" if last in (STEP, QUESTION_ALONE) else last

    def weights_for(self, request: SearchRequest) -> Weights:
        if request.question.strip():
            return self.with_question
        return self.without_question if request.reasoning.strip() else self.bare


def part_input(request: SearchRequest, part: str) -> tuple[SearchRequest, Context]:
    if part == STEP:
        return replace(request, question=""), FULL_CONTEXT
    if part == QUESTION_ALONE:
        return SearchRequest(request.question), "query"
    return request, part


def weighted_inputs(request: SearchRequest, weights: Mapping[str, float]) -> list[tuple[SearchRequest, Context, float]]:
    """What the encoder reads of a request, heaviest first. A part that the request lacks is left out."""
    heaviest_first = sorted(weights.items(), key=lambda item: -item[1])
    inputs = [(*part_input(request, part), weight) for part, weight in heaviest_first]
    return [(read, context, weight) for read, context, weight in inputs if read.query.strip()]


def summed_parts(encoder: TextEncoder, requests: Sequence[SearchRequest], weights: Sequence[Weights]) -> np.ndarray:
    """A unit vector for each request, or zeros where it has none of its parts."""
    inputs = [weighted_inputs(request, own) for request, own in zip(requests, weights, strict=True)]
    encoded = iter(encoder.encode_requests([(read, context) for own in inputs for read, context, _ in own]))
    vectors = np.zeros((len(requests), encoder.dimension), dtype=np.float32)
    for vector, own in zip(vectors, inputs, strict=True):
        for _, _, weight in own:
            vector += weight * next(encoded)
    return normalized(vectors)


def part_vectors(encoder: TextEncoder, requests: Sequence[SearchRequest], part: str) -> np.ndarray:
    return summed_parts(encoder, requests, [{part: 1.0}] * len(requests))


def request_vectors(index: Index, encoder: TextEncoder, requests: Sequence[SearchRequest], mix: Mix) -> np.ndarray:
    vectors = summed_parts(encoder, requests, [mix.weights_for(request) for request in requests])
    pointing = [number for number, request in enumerate(requests) if request.question or request.reasoning]
    if mix.pointing and pointing:
        directions = pointed_directions(index, [requests[number] for number in pointing], vectors[pointing])
        vectors[pointing] = normalized(vectors[pointing] + mix.pointing * directions)
    return vectors


def pointed_directions(index: Index, requests: Sequence[SearchRequest], vectors: np.ndarray) -> np.ndarray:
    """For each request, the way from its neighbours to the documents that the best of them name."""
    masks = [index.allowed(request) for request in requests]
    neighbours = index.nearest(vectors, [_NEIGHBOURS] * len(requests), masks)
    return np.stack([_pointed(index, *each) for each in zip(requests, vectors, neighbours, masks, strict=True)])


def softmax_shares(ranking: Ranking, temperature: float, count: int = _LEADERS) -> dict[int, float]:
    """The best few rows, each with its share of their softmax."""
    if not len(ranking.rows):
        return {}
    shares = np.exp((ranking.scores[:count] - ranking.scores[0]) / temperature)
    return dict(zip(ranking.rows[:count].tolist(), (shares / shares.sum()).tolist(), strict=True))


def _pointed(
    index: Index, request: SearchRequest, vector: np.ndarray, neighbours: Ranking, allowed: np.ndarray | None
) -> np.ndarray:
    unwanted = index.rows_of(request.seen_ids.union(request.exclude))
    pointed = index.names.pointed_to_by(softmax_shares(neighbours, _LEADER_TEMPERATURE))
    rows = [
        row for row, share in pointed.items() if share and row not in unwanted and (allowed is None or allowed[row])
    ]
    if not rows:
        return np.zeros_like(vector)
    targets = index.vectors(rows)
    shares = np.array([pointed[row] for row in rows], dtype=np.float32)
    weights = shares * np.exp(targets @ vector / _POINTED_TEMPERATURE)
    weights *= min(1.0, shares.sum()) / weights.sum()
    # Without the neighbours' mean, the step would lift all documents on the subject, and not the named ones.
    return weights @ (targets - index.vectors(neighbours.rows).mean(axis=0))
