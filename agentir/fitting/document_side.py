"""Learns the documents' offsets, and decides whether the request's vector is better with them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as functional
from msgspec.structs import replace
from torch import Tensor

from agentir.fitting.cross_validation import PRACTICE_CASES, CrossValidation, Labels, Recalls, TrainingSearch
from agentir.fitting.losses import MASKED, minimize, summed_loss
from agentir.fitting.request_vector import Side, can_mix, choose_mix
from agentir.fitting.summary import BoostedDocument
from agentir.index.index import Index
from agentir.protocols import Loss
from agentir.ranker.document_side import Arrays, DocumentSide, LearnedDocuments, marks_of
from agentir.ranker.request_vector import QUESTION_ALONE, Mix, MixedDense, part_vectors
from agentir.util.progress import log
from agentir.util.text import words

_REPORTED_DOCUMENTS = 10
_REPORTED_WORDS = 5
_NEIGHBOURS = 100
_BLOCK = 256  # searches that share their candidates; it keeps the cost linear in the number of searches
_STEPS = 20
_RECURRING_SHARE = 0.03
OFFSET_PENALTIES = {"offsets, penalty 4": 4.0, "offsets, penalty 32": 32.0}


class _Block(NamedTuple):
    queries: Tensor
    columns: Tensor  # positions among the learned rows
    fixed_scores: Tensor  # of each search's neighbours that get no offset
    labels: Labels


class DocumentLearner:
    """Holds what the fits of all folds share. The corpus is searched once, and nothing is encoded again."""

    def __init__(self, dense: MixedDense, searches: Sequence[TrainingSearch], loss: Loss) -> None:
        self._index = dense.index
        self._searches = searches
        self._loss = loss
        requests = [search.request for search in searches]
        self._vectors = dense.encode(requests)
        self._neighbours = dense.index.nearest(self._vectors, [_NEIGHBOURS] * len(searches))
        self._questions = part_vectors(dense.encoder, requests, QUESTION_ALONE)
        self._queries = part_vectors(dense.encoder, requests, "query")

    def fit(self, penalty: float, without_fold: int | None = None) -> LearnedDocuments:
        numbers = [number for number, search in enumerate(self._searches) if search.fold != without_fold]
        ids = sorted({key for number in numbers for key in self._searches[number].evidence})
        slots = {key: slot for slot, key in enumerate(ids)}
        episodes: dict[int, int] = {}  # each one's first search
        for number in numbers:
            episodes.setdefault(self._searches[number].episode, number)
        positions = {episode: position for position, episode in enumerate(episodes)}
        needs = [
            (position, slots[key])
            for position, first in enumerate(episodes.values())
            for key in sorted(self._searches[first].evidence)
        ]
        arrays = Arrays(
            offsets=self._fit_offsets(numbers, ids, penalty),
            question_vectors=self._questions[list(episodes.values())],
            query_vectors=self._queries[numbers],
            query_episodes=np.array([positions[self._searches[number].episode] for number in numbers]),
            needs=np.array(needs),
            practice=np.flatnonzero([self._searches[first].kind == PRACTICE_CASES for first in episodes.values()]),
        )
        return LearnedDocuments(ids, [marks_of(self._index, key) for key in ids], arrays)

    def _fit_offsets(self, numbers: Sequence[int], ids: Sequence[str], penalty: float) -> np.ndarray:
        """Vectors are normalised again after their offset, so that they suit any vector database."""
        rows, slots = _rows_and_slots(self._index, ids)
        plain = torch.from_numpy(self._index.vectors(rows))
        blocks = [self._block(numbers[start : start + _BLOCK], rows) for start in range(0, len(numbers), _BLOCK)]

        def terms(offsets: Tensor) -> Iterator[Tensor]:
            for block in blocks:
                vectors = functional.normalize(plain[block.columns] + offsets[slots[block.columns]])
                scores = torch.cat([block.queries @ vectors.T, block.fixed_scores], dim=1)
                yield summed_loss(self._loss, scores, *block.labels)

        return minimize(np.zeros((len(ids), plain.shape[1])), terms, penalty, _STEPS)

    def _block(self, numbers: Sequence[int], learned_rows: np.ndarray) -> _Block:
        searches = [self._searches[number] for number in numbers]
        neighbours = [self._neighbours[number] for number in numbers]
        wanted = [row for search in searches for row in search.targets]
        near = np.concatenate([np.array(wanted, dtype=np.int64), *(each.rows for each in neighbours)])
        columns = np.flatnonzero(np.isin(learned_rows, near))
        other_rows = np.full((len(searches), _NEIGHBOURS), -1)
        fixed_scores = np.full(other_rows.shape, MASKED, dtype=np.float32)
        for position, (rows, scores) in enumerate(neighbours):
            is_fixed = ~np.isin(rows, learned_rows)
            other_rows[position, : is_fixed.sum()] = rows[is_fixed]
            fixed_scores[position, : is_fixed.sum()] = scores[is_fixed]
        labels = Labels.over(searches, [np.concatenate([learned_rows[columns], rows]) for rows in other_rows])
        queries = self._vectors[list(numbers)]
        return _Block(torch.from_numpy(queries), torch.from_numpy(columns), torch.from_numpy(fixed_scores), labels)


def _rows_and_slots(index: Index, ids: Sequence[str]) -> tuple[np.ndarray, Tensor]:
    """All passages of a document share its offset."""
    pairs = [(row, slot) for slot, key in enumerate(ids) for row in index.source_rows[key]]
    rows, slots = np.array(pairs).T
    return rows, torch.tensor(slots)


class DenseChoice(NamedTuple):
    mix: Mix
    by_fold: Mapping[int, MixedDense]  # each with a document side that was learned without that fold, or with none
    documents: LearnedDocuments | None = None
    penalty: float = 0.0


def choose_dense(cv: CrossValidation, inputs: Side) -> DenseChoice:
    """Offsets are tried on the mix even where one context beats it, since they can use parts that match no text."""
    mixes = {"one context": Mix.of(inputs.best)}
    recalls = {"one context": inputs.recalls[inputs.best]}
    if can_mix(cv):
        mix, mix_recalls = choose_mix(cv, inputs.best_first())
        mixes = {"parts mixed": mix, **mixes}
        recalls = {"parts mixed": mix_recalls, **recalls}
    chosen = cv.first_unless_beaten("request_vector", recalls)
    plain = DenseChoice(mixes[chosen], dict.fromkeys(cv.folds, cv.dense(mixes[chosen])))
    if not (cv.options.train.learn_documents and cv.can_fit):
        return plain
    if cv.can_show_no_loss and not _evidence_recurs(cv.searches):
        cv.highest("document_side", {"none": recalls[chosen]})
        return plain
    first = next(iter(mixes))
    with_offsets = _with_offsets(cv, mixes[first], recalls[chosen])
    if with_offsets:
        cv.choices["request_vector"] = replace(cv.choices["request_vector"], chosen=first)
    return with_offsets or plain


def _evidence_recurs(searches: Sequence[TrainingSearch]) -> bool:
    """Whether enough of it is needed by several questions for remembering it to help."""
    needs = Counter(key for _, key in {(search.question, key) for search in searches for key in search.evidence})
    return sum(count for count in needs.values() if count > 1) >= _RECURRING_SHARE * needs.total()


def _with_offsets(cv: CrossValidation, mix: Mix, recalls_without: Recalls) -> DenseChoice | None:
    log.debug("Learning the document side.")
    learner = DocumentLearner(cv.dense(mix), cv.searches, cv.loss)
    options = {}
    recalls = {"none": recalls_without}
    for name, penalty in OFFSET_PENALTIES.items():
        by_fold = {fold: cv.dense(mix, DocumentSide(cv.index, learner.fit(penalty, fold))) for fold in cv.folds}
        options[name] = DenseChoice(mix, by_fold, penalty=penalty)
        recalls[name] = cv.validation.step_recalls(cv.validation.results(by_fold.__getitem__))
    chosen = options.get(cv.first_unless_beaten("document_side", recalls))
    return chosen._replace(documents=learner.fit(chosen.penalty)) if chosen else None


def boosted_documents(dense: MixedDense, searches: Sequence[TrainingSearch]) -> list[BoostedDocument]:
    """List the documents whose offsets matter most: by their rise times the number of episodes that it serves."""
    index = dense.index
    vectors = dense.encode([search.request for search in searches])
    lacking: dict[str, list[int]] = {}
    for number, search in enumerate(searches):
        for key in sorted(search.missing):
            lacking.setdefault(key, []).append(number)
    rises = {}
    for key, numbers in lacking.items():
        rows = index.source_rows[key][:1]
        rises[key] = float(np.mean(vectors[numbers] @ (dense.space.vectors(rows) - index.vectors(rows))[0]))
    episodes = {key: len({searches[number].episode for number in numbers}) for key, numbers in lacking.items()}
    risen = []
    for key in sorted(rises, key=lambda key: -rises[key] * episodes[key])[:_REPORTED_DOCUMENTS]:
        marking = _marking_words([searches[number].request.query for number in lacking[key]], index)
        risen.append(BoostedDocument(key, index.title(key), episodes[key], rises[key], marking))
    return risen


def _marking_words(queries: Sequence[str], index: Index) -> list[str]:
    """Only words that the corpus has too, so that no customer's name or number is repeated."""
    counts = Counter(word for query in queries for word in dict.fromkeys(words(query)))
    weights = {word: count * sum(map(index.lexicon.idf, index.lexicon.analyze(word))) for word, count in counts.items()}
    return sorted((word for word in weights if weights[word] > 0), key=lambda word: -weights[word])[:_REPORTED_WORDS]
