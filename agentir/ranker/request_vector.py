"""A request's vector: its parts, encoded apart and summed with learned weights."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from agentir.context import FULL_CONTEXT, InputCounts
from agentir.encoders.base import TextEncoder, normalized
from agentir.index.index import Index
from agentir.index.matches import Ranking
from agentir.ranker.document_side import DocumentSide
from agentir.records import SearchRequest
from agentir.retrievers.dense import Dense
from agentir.settings import Context

# Any context is a part, and so are these two.
STEP = "step"  # the reasoning and the query, or the query alone where there is no reasoning
QUESTION_ALONE = "question-alone"

_FEEDBACK_DOCUMENTS = 5
_FEEDBACK_TEMPERATURE = 0.05
_LINK_TEMPERATURE = 0.2
_NEIGHBOURS = 30

Weights = dict[str, float]


class Mix(Struct, frozen=True):
    """The parts' weights for each kind of request, and the weight of the documents that its best hits name."""

    with_question: Weights
    without_question: Weights
    bare: Weights
    link_expansion: float = field(default=0.0, name="pointing")

    @classmethod
    def of(cls, context: Context) -> "Mix":
        return cls({context: 1.0}, {context: 1.0}, {context: 1.0})

    @property
    def fullest_context(self) -> Context:
        """The context of the part that reads the most of a request."""
        *_, last = self.with_question
        return "reasoning" if last in (STEP, QUESTION_ALONE) else last

    @property
    def skips_reasoning(self) -> bool:
        """Whether a request that has a question is encoded as only that and its query."""
        return self.with_question.keys() == {"query", QUESTION_ALONE}

    def without_reasoning(self) -> "Mix":
        return replace(self, with_question={part: self.with_question[part] for part in ("query", QUESTION_ALONE)})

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
    """List what the encoder reads of a request, heaviest part first. A part that the request lacks is left out."""
    heaviest_first = sorted(weights.items(), key=lambda item: -item[1])
    inputs = [(*part_input(request, part), weight) for part, weight in heaviest_first]
    return [(read, context, weight) for read, context, weight in inputs if read.query.strip()]


def count_cuts(encoder: TextEncoder, requests: Sequence[SearchRequest], mix: Mix) -> InputCounts:
    """Count what the encoder cuts of these requests, also where their question is a part by itself."""
    counts = encoder.count_cuts(requests, mix.fullest_context)
    if QUESTION_ALONE in mix.with_question:
        questions = [SearchRequest(request.question) for request in requests]
        counts.question_cut = max(counts.question_cut, encoder.count_cuts(questions, "query").query_cut)
    return counts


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


class MixedDense(Dense):
    """Dense search with a learned mix of the request's parts, and with the documents' offsets if there are any."""

    def __init__(self, index: Index, mix: Mix, encoder: TextEncoder, side: DocumentSide | None = None) -> None:
        super().__init__(index, encoder=encoder, side=side)
        self.mix = mix
        self.side = side

    def with_mix(self, mix: Mix) -> "MixedDense":
        return MixedDense(self.index, mix, self.encoder, self.side)

    def without_link_expansion(self) -> "MixedDense":
        return self.with_mix(replace(self.mix, link_expansion=0.0))

    def encode(self, requests: Sequence[SearchRequest]) -> np.ndarray:
        vectors = summed_parts(self.encoder, requests, [self.mix.weights_for(request) for request in requests])
        expanded = [number for number, request in enumerate(requests) if request.question or request.reasoning]
        if self.mix.link_expansion and expanded:
            directions = link_directions(self.index, [requests[number] for number in expanded], vectors[expanded])
            vectors[expanded] = normalized(vectors[expanded] + self.mix.link_expansion * directions)
        return vectors


def link_directions(index: Index, requests: Sequence[SearchRequest], vectors: np.ndarray) -> np.ndarray:
    """For each request, find the direction from its neighbours to the documents that the best of them name."""
    masks = [index.allowed(request) for request in requests]
    neighbours = index.nearest(vectors, [_NEIGHBOURS] * len(requests), masks)
    return np.stack([_link_direction(index, *each) for each in zip(requests, vectors, neighbours, masks, strict=True)])


def softmax_shares(ranking: Ranking, temperature: float, count: int = _FEEDBACK_DOCUMENTS) -> dict[int, float]:
    """The best few rows, each with its share of their softmax."""
    if not len(ranking.rows):
        return {}
    shares = np.exp((ranking.scores[:count] - ranking.scores[0]) / temperature)
    return dict(zip(ranking.rows[:count].tolist(), (shares / shares.sum()).tolist(), strict=True))


def _link_direction(
    index: Index, request: SearchRequest, vector: np.ndarray, neighbours: Ranking, allowed: np.ndarray | None
) -> np.ndarray:
    unwanted = index.rows_of(request.seen_ids.union(request.exclude))
    linked = index.names.linked_from(softmax_shares(neighbours, _FEEDBACK_TEMPERATURE))
    rows = [row for row, share in linked.items() if share and row not in unwanted and (allowed is None or allowed[row])]
    if not rows:
        return np.zeros_like(vector)
    targets = index.vectors(rows)
    shares = np.array([linked[row] for row in rows], dtype=np.float32)
    weights = shares * np.exp(targets @ vector / _LINK_TEMPERATURE)
    weights *= min(1.0, shares.sum()) / weights.sum()
    # Without the neighbours' mean, the step would lift all documents on the subject, and not the named ones.
    return weights @ (targets - index.vectors(neighbours.rows).mean(axis=0))
