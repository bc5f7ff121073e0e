"""Search by the cosine of one request vector with plain document vectors."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from agentir.encoders.base import TextEncoder
from agentir.index.index import Index
from agentir.index.ranking import Ranking
from agentir.records import Hit, SearchRequest
from agentir.retrievers.checks import check_requests
from agentir.retrievers.document_side import DocumentSide
from agentir.retrievers.mix import Mix, request_vectors
from agentir.retrievers.recipe import UNTRAINED
from agentir.settings import Context, checked_context


class Dense:
    """By default it reads the query alone, with the index's own encoder."""

    def __init__(
        self,
        index: Index,
        context: Context | Mix = UNTRAINED.mix,
        *,
        encoder: TextEncoder | None = None,
        side: DocumentSide | None = None,
    ) -> None:
        self.index = index
        self.mix = context if isinstance(context, Mix) else Mix.of(checked_context(context))
        self.encoder = encoder or index.encoder
        self.side = side
        self.space = side or index

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        check_requests(requests, k)
        rankings = self.nearest(requests, self.encode(requests), k)
        return [
            self.index.hits(*ranking.without(self.index.rows_of(request.exclude), k))
            for request, ranking in zip(requests, rankings, strict=True)
        ]

    def with_mix(self, mix: Mix) -> "Dense":
        return Dense(self.index, mix, encoder=self.encoder, side=self.side)

    def without_pointing(self) -> "Dense":
        return self.with_mix(replace(self.mix, pointing=0.0))

    def encode(self, requests: Sequence[SearchRequest]) -> np.ndarray:
        return request_vectors(self.index, self.encoder, requests, self.mix)

    def nearest(self, requests: Sequence[SearchRequest], vectors: np.ndarray, k: int) -> list[Ranking]:
        """Excluded documents stay in, and each list is longer by their number."""
        depths = [k + len(self.index.rows_of(request.exclude)) for request in requests]
        return self.space.nearest(vectors, depths, [self.index.allowed(request) for request in requests])

    def cosines(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return np.einsum("rd,d->r", self.space.vectors(rows), vector)
