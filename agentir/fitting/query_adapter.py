"""Whether a frozen model's request vectors get an adapter."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as functional
from torch import Tensor

from agentir.encoders.query_adapter import AdaptedEncoder, QueryAdapter, without_adapter
from agentir.fitting.cross_validation import CrossValidation, Labels, TrainingSearch
from agentir.fitting.document_side import DocumentLearner
from agentir.fitting.losses import minimize, summed_loss
from agentir.fitting.recipe import Selection
from agentir.ranker.document_side import DocumentSide
from agentir.ranker.ranker import Ranker
from agentir.ranker.request_vector import MixedDense

_RANK = 64
_PENALTIES = (8.0, 64.0)
_NEIGHBOURS = 100
_BLOCK = 128
_STEPS = 20


def choose_adapter(selection: Selection, cv: CrossValidation) -> tuple[AdaptedEncoder, Ranker] | None:
    """Each fold's adapter and document side are learned without it. The fusion keeps its weights."""
    recipe, documents = selection.winner
    if not cv.can_fit or recipe.mix != selection.dense.mix:
        return None

    def adapted(penalty: float, without_fold: int | None) -> MixedDense:
        searches = [search for search in cv.searches if search.fold != without_fold]
        encoder = AdaptedEncoder(without_adapter(cv.encoder), _fit(cv, selection, searches, penalty))
        dense = MixedDense(cv.index, recipe.mix, encoder=encoder)
        if not documents:
            return dense
        learned = DocumentLearner(dense, searches, cv.loss).fit(selection.dense.penalty)
        return MixedDense(cv.index, recipe.mix, encoder=encoder, side=DocumentSide(cv.index, learned))

    validation = cv.validation
    penalties = {f"penalty {penalty:g}": penalty for penalty in _PENALTIES}
    recalls = {"none": validation.step_recalls(validation.results(selection.dense.by_fold.__getitem__))}
    for name, penalty in penalties.items():
        by_fold = {fold: adapted(penalty, fold) for fold in cv.folds}
        recalls[name] = validation.step_recalls(validation.results(by_fold.__getitem__))
    chosen = cv.first_unless_beaten("query_adapter", recalls)
    if chosen == "none":
        return None
    dense = adapted(penalties[chosen], None)
    assert isinstance(dense.encoder, AdaptedEncoder)
    return dense.encoder, Ranker(recipe, dense.side.learned if dense.side else None)


def _fit(cv: CrossValidation, selection: Selection, searches: Sequence[TrainingSearch], penalty: float) -> QueryAdapter:
    """It reads only the main directions of the training requests, so a request unlike them is left as it was."""
    index = cv.index
    frozen = MixedDense(index, selection.dense.mix, encoder=without_adapter(cv.encoder)).without_link_expansion()
    vectors = frozen.encode([search.request for search in searches])
    down = np.linalg.svd(vectors, full_matrices=False).Vh[:_RANK].T
    neighbours = index.nearest(vectors, [_NEIGHBOURS] * len(searches))
    blocks = []
    for start in range(0, len(searches), _BLOCK):
        block = slice(start, start + _BLOCK)
        targets = np.array([row for search in searches[block] for row in search.targets], dtype=np.int64)
        rows = np.unique(np.concatenate([targets, *(each.rows for each in neighbours[block])]))
        labels = Labels.over(searches[block], [rows] * len(searches[block]))
        queries, read, documents = map(torch.from_numpy, (vectors[block], vectors[block] @ down, index.vectors(rows)))
        blocks.append((queries, read, documents, labels))

    def terms(up: Tensor) -> Iterator[Tensor]:
        for queries, read, documents, labels in blocks:
            scores = functional.normalize(queries + read @ up) @ documents.T
            yield summed_loss(cv.loss, scores, *labels)

    return QueryAdapter(down, minimize(np.zeros(down.shape[::-1]), terms, penalty, _STEPS))
