"""A built index with changes laid over it. It reads as a rebuilt one would: the kept rows in order, then the new."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from agentir.index.ann import Approximate
from agentir.index.catalog import Arrays
from agentir.index.lexicon import Lexicon, inverse_frequency
from agentir.index.matches import BoundedMatch, Match, Postings, Ranking, top_rows
from agentir.records import Document

_REMEMBERED_TERMS = 100_000


class RowMap:
    """Between the built rows, of which some are deleted, and today's."""

    def __init__(self, built: int, deleted: Sequence[int]) -> None:
        self.deleted = np.array(sorted(deleted), dtype=np.int32)
        self.is_live = np.ones(built, dtype=bool)
        self.is_live[self.deleted] = False
        self.built_rows = np.flatnonzero(self.is_live)  # by today's row
        self.kept = len(self.built_rows)

    def todays(self, built_rows: np.ndarray) -> np.ndarray:
        return built_rows - self.deleted.searchsorted(built_rows)

    def built_mask(self, allowed: np.ndarray | None) -> np.ndarray:
        if allowed is None:
            return self.is_live
        mask = np.zeros_like(self.is_live)
        mask[self.is_live] = allowed[: self.kept]
        return mask


class EditedDocuments(Sequence[Document]):
    def __init__(self, built: Sequence[Document], rows: RowMap, added: Sequence[Document]) -> None:
        self._built = built
        self._rows = rows
        self._added = added

    def __len__(self) -> int:
        return self._rows.kept + len(self._added)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[number] for number in range(len(self))[row]]
        row = range(len(self))[row]
        kept = self._rows.kept
        return self._built[self._rows.built_rows[row]] if row < kept else self._added[row - kept]

    def __iter__(self) -> Iterator[Document]:
        yield from (each for each, is_live in zip(self._built, self._rows.is_live.tolist(), strict=True) if is_live)
        yield from self._added


def merged_tables(built: Arrays, rows: RowMap, added: Arrays) -> Arrays:
    merged = {}
    for name in (key.removesuffix("-keys") for key in added if key.endswith("-keys")):
        is_live = rows.is_live[built[f"{name}-rows"]]
        keys = built[f"{name}-keys"][is_live]
        places = keys.searchsorted(added[f"{name}-keys"], "right")
        merged[f"{name}-keys"] = np.insert(keys, places, added[f"{name}-keys"])
        todays = rows.todays(built[f"{name}-rows"][is_live])
        merged[f"{name}-rows"] = np.insert(todays, places, added[f"{name}-rows"] + rows.kept)
    return merged


class EditedLexicon(Lexicon):
    """Each term's idf is today's. The average length stays that of the build, until the next one."""

    def __init__(self, built: Lexicon, rows: RowMap, added: Lexicon) -> None:
        self.analyze = built.analyze
        self.count = rows.kept + added.count
        self._built = built
        self._rows = rows
        self._added = added
        self._frequency = lru_cache(_REMEMBERED_TERMS)(self._count_documents)

    def match(self, terms: Iterable[str], allowed: np.ndarray | None = None, excluded: Collection[int] = ()) -> Match:
        listed = list(terms)
        kept = self._rows.kept
        gone = [int(self._rows.built_rows[row]) for row in excluded if row < kept]
        built = BoundedMatch(self._todays(self._built, listed), self._built.count, self._rows.built_mask(allowed), gone)
        added = BoundedMatch(
            self._todays(self._added, listed),
            self._added.count,
            None if allowed is None else allowed[kept:],
            [row - kept for row in excluded if row >= kept],
        )
        return _EditedMatch(built, self._rows, added)

    def _term_scores(self, term: str, rows: np.ndarray) -> np.ndarray:
        return self.match([term]).of(rows)

    def idf(self, term: str) -> float:
        frequency = self._frequency(term)
        return inverse_frequency(frequency, self.count) if frequency else 0.0

    def _todays(self, part: Lexicon, terms: Sequence[str]) -> list[Postings]:
        """The part's postings, weighted so that its own idf gives way to the whole index's."""
        return part.weighted_postings(terms, lambda term: self.idf(term) / part.idf(term))

    def _count_documents(self, term: str) -> int:
        rows = self._built.postings(term).rows
        deleted = self._rows.deleted
        gone = (
            np.count_nonzero(rows[np.minimum(rows.searchsorted(deleted), len(rows) - 1)] == deleted) if len(rows) else 0
        )
        return len(rows) - int(gone) + len(self._added.postings(term).rows)


class _EditedMatch(Match):
    def __init__(self, built: Match, rows: RowMap, added: Match) -> None:
        self._built = built
        self._rows = rows
        self._added = added

    def of(self, rows: np.ndarray) -> np.ndarray:
        wanted = np.asarray(rows, dtype=np.int64)
        is_built = wanted < self._rows.kept
        scores = np.zeros(len(wanted), dtype=np.float32)
        scores[is_built] = self._built.of(self._rows.built_rows[wanted[is_built]])
        scores[~is_built] = self._added.of(wanted[~is_built] - self._rows.kept)
        return scores

    def top(self, k: int) -> np.ndarray:
        rows = np.sort(np.concatenate([self._rows.todays(self._built.top(k)), self._added.top(k) + self._rows.kept]))
        return rows[top_rows(self.of(rows), k)]


class EditedApproximate:
    """The added vectors are few, and all scored."""

    def __init__(self, built: Approximate, rows: RowMap, added: np.ndarray) -> None:
        self._built = built
        self._rows = rows
        self._added = added

    def nearest(self, query: np.ndarray, k: int, allowed: np.ndarray | None = None) -> Ranking:
        built = self._built.nearest(query, k, self._rows.built_mask(allowed))
        kept = self._rows.kept
        added = np.arange(len(self._added)) if allowed is None else np.flatnonzero(allowed[kept:])
        rows = np.concatenate([self._rows.todays(built.rows), added + kept])
        return Ranking.of(rows, np.concatenate([built.scores, (self._added @ query)[added]]), k)
