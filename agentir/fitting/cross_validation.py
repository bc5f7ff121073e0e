"""The training searches, their folds, and the scores on which every decision of a fit is made."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from agentir.encoders.base import TextEncoder
from agentir.evaluation.intervals import choose, standard_error
from agentir.evaluation.metrics import new_evidence_recall, step_recall
from agentir.evaluation.replay import Ids, search_all
from agentir.evaluation.splits import shuffled
from agentir.fitting.losses import EachAgainstNegatives
from agentir.fitting.options import ENOUGH_QUESTIONS, FitOptions
from agentir.formats.rows import by_episode
from agentir.index.index import Index
from agentir.protocols import Retriever
from agentir.ranker.document_side import DocumentSide
from agentir.ranker.request_vector import Mix, MixedDense
from agentir.records import PRACTICE, Choice, Example, SearchRequest, Trajectory
from agentir.settings import Context

K = TypeVar("K")

FOLDS = 5
Recalls = list[float]  # step recall, for each validation episode

FEWEST_SEARCHES = 20  # to fit any weights to

# The kinds of label, the most trusted first.
KINDS = _GOLD, _JUDGED, _RATED, _INFERRED, PRACTICE_CASES = (
    "gold and reviews",
    "a model's labels",
    "ratings",
    "logs alone",
    "practice cases",
)

_KIND_OF_SOURCE = {"judge": _JUDGED, "log": _INFERRED, PRACTICE: PRACTICE_CASES}
_NO_FOLD = -1
_MOST_VALIDATED_SEARCHES = 1000
_NO_LOSS = 0.01  # of step recall, with a standard error added


class TrainingSearch(NamedTuple):
    request: SearchRequest  # it excludes what its log had shown
    episode: int
    question: str
    fold: int
    evidence: frozenset[str]  # whole documents
    targets: dict[int, float]  # the positives that had not been shown, by row
    episode_positives: frozenset[int]
    known: frozenset[int]  # the rows that were shown or are evidence, which are never negatives
    weight: float
    kind: str  # of its labels: one of `KINDS`
    elsewhere: frozenset[int]  # the other rows of a long document whose needed passages are known

    @property
    def missing(self) -> frozenset[str]:
        return self.evidence - self.request.exclude

    def credit(self, source_id: str | None, rows: Iterable[int]) -> str | None:
        """Name a hit's document, unless the hit shows only the wrong part of it."""
        return None if self.elsewhere and self.elsewhere.issuperset(rows) else source_id

    def without_question(self) -> "TrainingSearch":
        return self._replace(request=replace(self.request, question=""))


def training_searches(
    examples: Iterable[Example], index: Index, question_of: Callable[[Trajectory], str], seed: int
) -> list[TrainingSearch]:
    """The searches that had something left to find. Each episode weighs the same, as it does in step recall."""
    episodes = list(by_episode(examples))
    questions = [question_of(episode[0].trajectory) for episode in episodes]
    folds = {question: number % FOLDS for number, question in enumerate(shuffled(questions, f"folds {seed}"))}
    searches = [
        search
        for number, (episode, question) in enumerate(zip(episodes, questions, strict=True))
        for search in _searches_of(episode, index, number, question, folds[question])
    ]
    per_episode = Counter(search.episode for search in searches)
    weights = [search.weight / per_episode[search.episode] for search in searches]
    mean = fmean(weights or [1.0])
    return [search._replace(weight=weight / mean) for search, weight in zip(searches, weights, strict=True)]


def _searches_of(
    episode: list[Example], index: Index, number: int, question: str, fold: int
) -> Iterator[TrainingSearch]:
    positives = frozenset(index.row(key) for example in episode for key in example.positives)
    evidence_rows = index.rows_of(episode[0].relevant) or positives
    evidence = frozenset(index.documents[row].source_id for row in evidence_rows)
    elsewhere = frozenset(index.rows_of(evidence) - evidence_rows if episode[0].relevant else ())
    copies = index.with_copies(evidence_rows)
    for example in episode:
        shown = example.request.seen_sources
        shown_rows = index.rows_of(shown)
        rows = {index.row(key): weight for key, weight in example.positives.items()}
        targets = {row: weight for row, weight in rows.items() if row not in shown_rows}
        if evidence - shown:
            request = replace(example.request, exclude=shown)
            known = frozenset(copies | shown_rows)
            labels = (evidence, targets, positives, known, example.weight, kind_of(example), elsewhere)
            yield TrainingSearch(request, number, question, fold, *labels)


def kind_of(example: Example) -> str:
    source = example.source.partition(":")[0]
    is_rated = example.trajectory.liked is not None or example.trajectory.liked_hits
    return _RATED if source == "log" and is_rated else _KIND_OF_SOURCE.get(source, _GOLD)


def can_validate(searches: Sequence[TrainingSearch]) -> bool:
    return len(searches) >= FEWEST_SEARCHES and len({search.fold for search in searches}) > 1


def validated_apart(searches: Sequence[TrainingSearch]) -> tuple[list[TrainingSearch], list[TrainingSearch]]:
    """Give all the searches, and those to validate on: the real ones, if there are enough. The rest join no fold."""
    real = [search for search in searches if search.kind != PRACTICE_CASES]
    if not can_validate(real):
        return list(searches), list(searches)
    return [search._replace(fold=_NO_FOLD) if search.kind == PRACTICE_CASES else search for search in searches], real


def sample_questions(searches: Sequence[TrainingSearch], most: int, seed: int) -> list[TrainingSearch]:
    """Whole questions, with about `most` searches between them."""
    sizes = Counter(search.question for search in searches)
    kept = set()
    for question in shuffled(sizes, f"sample {seed}"):
        kept.add(question)
        most -= sizes[question]
        if most <= 0 and len(kept) >= FOLDS:
            break
    return [search for search in searches if search.question in kept]


class Labels(NamedTuple):
    """The arguments of `summed_loss`, for some searches and each one's candidates."""

    targets: Tensor
    known: Tensor
    weights: Tensor

    @classmethod
    def over(cls, searches: Sequence[TrainingSearch], candidates: Sequence[np.ndarray]) -> "Labels":
        """Lists are padded to one length. A search weighs as much as the share of its targets that are candidates."""
        shape = (len(searches), max(map(len, candidates)))
        targets = np.zeros(shape, dtype=np.float32)
        known = np.ones(shape, dtype=bool)
        for number, (search, rows) in enumerate(zip(searches, candidates, strict=True)):
            known[number, : len(rows)] = np.isin(rows, list(search.known))
            for row, weight in search.targets.items():
                targets[number, : len(rows)][rows == row] = weight / sum(search.targets.values())
        shares = targets.sum(axis=1)
        targets[shares == 0, 0] = 1  # any target will do for a row that weighs nothing
        weights = shares * np.array([search.weight for search in searches], dtype=np.float32)
        return cls(*map(torch.from_numpy, (targets / targets.sum(axis=1, keepdims=True), known, weights)))


def padded(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(array) for array in arrays], batch_first=True)


class Validation:
    """Scores results for `searches`, each of which must come from something fitted without the search's fold."""

    def __init__(self, searches: Sequence[TrainingSearch], index: Index, k: int) -> None:
        self.searches = searches
        self.k = k
        self._index = index
        self._episodes: dict[int, list[int]] = {}
        for number, search in enumerate(searches):
            self._episodes.setdefault(search.episode, []).append(number)
        self.questions = [searches[numbers[0]].question for numbers in self._episodes.values()]

    def by_fold(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for number, search in enumerate(self.searches):
            positions.setdefault(search.fold, []).append(number)
        return positions

    def results(self, retriever_for: Callable[[int], Retriever]) -> list[Ids]:
        """`retriever_for` is given a fold."""
        results: list[Ids] = [[] for _ in self.searches]
        for fold, numbers in self.by_fold().items():
            requests = [self.searches[number].request for number in numbers]
            for number, hits in zip(
                numbers, search_all(retriever_for(fold), requests, self.k, "Validating"), strict=True
            ):
                credit = self.searches[number].credit
                results[number] = [credit(hit.source_id, self._index.rows_named(hit.shown_id)) for hit in hits]
        return results

    def ids(self, rows: Iterable[int], search: TrainingSearch) -> Ids:
        """Name the documents of the best `k` hits that these ranked rows would give."""
        ids: Ids = []
        given = set()
        for row in rows:
            document = self._index.documents[row]
            if not (document.place and document.source_id in given):
                given.add(document.source_id)
                around = (each for each in self._index.source_rows[document.source_id] if abs(each - row) <= 1)
                ids.append(search.credit(document.source_id, around))
            if len(ids) == self.k:
                break
        return ids

    def step_recalls(self, results: Sequence[Ids]) -> list[float]:
        """One for each episode."""
        recalls = [
            step_recall(found, search.missing, self.k) or 0.0
            for search, found in zip(self.searches, results, strict=True)
        ]
        return [fmean(recalls[number] for number in numbers) for numbers in self._episodes.values()]

    def of(self, retriever: Retriever) -> list[float]:
        """The step recalls of a retriever that was fitted to none of the searches."""
        return self.step_recalls(self.results(lambda _: retriever))

    def choose(self, options: Mapping[K, Sequence[float]]) -> tuple[K, dict[K, float]]:
        return choose(options, self.questions)

    def new_evidence_recall(self, results: Sequence[Ids], all_searches: Sequence[TrainingSearch]) -> float | None:
        """Evidence is new to a fold if no search of another fold needed it."""
        in_folds = [search for search in all_searches if search.fold != _NO_FOLD]
        needed = {fold: {key for s in in_folds if s.fold != fold for key in s.evidence} for fold in self.by_fold()}
        firsts = [self.searches[numbers[0]] for numbers in self._episodes.values()]
        found = [[results[number] for number in numbers] for numbers in self._episodes.values()]
        return new_evidence_recall(found, [search.evidence - needed[search.fold] for search in firsts])


class CrossValidation:
    """The labelled searches with one index and encoder. Each decision is recorded in `choices`."""

    def __init__(
        self, index: Index, encoder: TextEncoder, searches: Sequence[TrainingSearch], options: FitOptions
    ) -> None:
        self.index = index
        self.encoder = encoder
        self.searches, validated = validated_apart(searches)
        self.options = options
        self.loss = options.loss or EachAgainstNegatives()
        self.validation = Validation(
            sample_questions(validated, _MOST_VALIDATED_SEARCHES, options.seed), index, options.k
        )
        self.folds = list(self.validation.by_fold())
        self.can_fit = len(searches) >= FEWEST_SEARCHES and len(self.folds) > 1
        self.can_show_no_loss = len(set(self.validation.questions)) >= ENOUGH_QUESTIONS
        self.choices: dict[str, Choice] = {}

    def with_encoder(self, encoder: TextEncoder) -> "CrossValidation":
        """Its decisions are recorded with this one's."""
        other = copy.copy(self)
        other.encoder = encoder
        other.index = self.index.with_encoder(encoder)
        return other

    def dense(self, context: Context | Mix, side: DocumentSide | None = None) -> MixedDense:
        return MixedDense(self.index, context if isinstance(context, Mix) else Mix.of(context), self.encoder, side)

    def first_unless_beaten(self, decision: str, recalls: Mapping[str, Recalls]) -> str:
        """The first option, unless another leads it by more than a standard error."""
        self.choices[decision] = Choice(*self.validation.choose(recalls))
        return self.choices[decision].chosen

    def first_if_free(self, decision: str, recalls: Mapping[str, Recalls]) -> str:
        """The first and cheaper of two options, if it is shown to lose next to nothing."""
        cheap, full = recalls
        losses = np.subtract(recalls[full], recalls[cheap]).tolist()
        is_free = fmean(losses) + standard_error(losses, self.validation.questions) < _NO_LOSS
        self.choices[decision] = Choice(cheap if is_free else full, {name: fmean(recalls[name]) for name in recalls})
        return self.choices[decision].chosen

    def highest(self, decision: str, recalls: Mapping[str, Recalls]) -> str:
        means = {name: fmean(values) for name, values in recalls.items()}
        self.choices[decision] = Choice(max(means, key=means.__getitem__), means)
        return self.choices[decision].chosen
