"""Whether a frozen model's request vectors get an adapter."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as functional
from torch import Tensor

from agentir.encoders.query_adapter import AdaptedEncoder, QueryAdapter, without_adapter
from agentir.retrievers.dense import Dense
from agentir.retrievers.document_side import DocumentSide
from agentir.retrievers.recipe import Learned
from agentir.training.documents import DocumentLearner
from agentir.training.losses import summed_loss
from agentir.training.optimizer import minimize
from agentir.training.searches import Labels, TrainingSearch
from agentir.training.selection.recipe import Selection
from agentir.training.selection.trial import Trial

_RANK = 64
_PENALTIES = (8.0, 64.0)
_NEIGHBOURS = 100
_BLOCK = 128
_STEPS = 20


def choose_adapter(selection: Selection, trial: Trial) -> tuple[AdaptedEncoder, Learned] | None:
    """Each fold's adapter and document side are learned without it. The fusion keeps its weights."""
    recipe, documents = selection.winner
    if not trial.can_fit or recipe.mix != selection.dense.mix:
        return None

    def adapted(penalty: float, without_fold: int | None) -> Dense:
        searches = [search for search in trial.searches if search.fold != without_fold]
        encoder = AdaptedEncoder(without_adapter(trial.encoder), _fit(trial, selection, searches, penalty))
        dense = Dense(trial.index, recipe.mix, encoder=encoder)
        if not documents:
            return dense
        learned = DocumentLearner(dense, searches, trial.loss).fit(selection.dense.penalty)
        return Dense(trial.index, recipe.mix, encoder=encoder, side=DocumentSide(trial.index, learned))

    validation = trial.validation
    penalties = {f"penalty {penalty:g}": penalty for penalty in _PENALTIES}
    recalls = {"none": validation.step_recalls(validation.results(selection.dense.by_fold.__getitem__))}
    for name, penalty in penalties.items():
        by_fold = {fold: adapted(penalty, fold) for fold in trial.folds}
        recalls[name] = validation.step_recalls(validation.results(by_fold.__getitem__))
    chosen = trial.first_unless_beaten("query_adapter", recalls)
    if chosen == "none":
        return None
    dense = adapted(penalties[chosen], None)
    assert isinstance(dense.encoder, AdaptedEncoder)
    return dense.encoder, Learned(recipe, dense.side.learned if dense.side else None)


def _fit(trial: Trial, selection: Selection, searches: Sequence[TrainingSearch], penalty: float) -> QueryAdapter:
    """It reads only the main directions of the training requests, so a request unlike them is left as it was."""
    index = trial.index
    frozen = Dense(index, selection.dense.mix, encoder=without_adapter(trial.encoder)).without_pointing()
    vectors = frozen.encode([search.request for search in searches])
    down = np.linalg.svd(vectors, full_matrices=False).Vh[:_RANK].T
    neighbours = index.nearest(vectors, [_NEIGHBOURS] * len(searches))
    blocks = []
    for start in range(0, len(searches), _BLOCK):
        block = slice(start, start + _BLOCK)
        targets = np.array([row for search in searches[block] for row in search.targets], dtype=np.int64)
        rows = np.unique(np.concatenate([targets, *(each.rows for each in neighbours[block])]))
        labels = Labels.over(searches[block], [rows] * len(searches[block]))
        blocks.append((torch.from_numpy(vectors[block]), torch.from_numpy(vectors[block] @ down), rows, labels))

    def terms(up: Tensor) -> Iterator[Tensor]:
        for queries, read, rows, labels in blocks:
            scores = functional.normalize(queries + read @ up) @ torch.from_numpy(index.vectors(rows)).T
            yield summed_loss(trial.loss, scores, *labels)

    return QueryAdapter(down, minimize(np.zeros(down.shape[::-1]), terms, penalty, _STEPS))
