"""Finds the corpus document that a logged hit stands for: by id, URL, title, then text."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from agentir.documents.passages import passage_numbers, passages_id
from agentir.logs.hits import is_named, is_plain_text, unparsed_start
from agentir.logs.joined import ResultSplitter
from agentir.logs.shingles import Overlap, ShingleIndex, shingles
from agentir.records import Document, Hit, Trajectory
from agentir.util.cluster import batches, is_on_cluster, spread
from agentir.util.progress import log
from agentir.util.text import normalize, words

_NEAR_COPY = 0.8
_SAME_CORPUS = 0.7  # the share of named hits that are found by their name
_QUOTED_RUNS = 3
_SHORT_CHARACTERS = 300  # a text this short may have too few runs of words to be found by them
_REMEMBERED_GROUPS = 1024


class HitMatcher:
    """Gives matched hits the corpus's id, and leaves the rest with none."""

    def __init__(self, documents: Sequence[Document], propose: Callable[[str], Iterable[int]] | None = None) -> None:
        """`propose` gives the rows that a snippet may come from. Without it, the corpus is read once more."""
        self._documents = documents
        self._propose = propose
        self._snippets: set[str] = set()
        self._shingles = ShingleIndex([])
        self._shingles_of = lru_cache(_REMEMBERED_GROUPS)(
            lambda rows: ShingleIndex(documents[row].text for row in rows)
        )
        self._splitter = ResultSplitter(documents)
        self._methods: Counter[str] = Counter()
        self._plain_texts = 0
        self._by_short_text: dict[str, int] = {}
        self._by_id: dict[str, list[int]] = {}
        self._by_url: dict[str, list[int]] = {}
        self._by_title: dict[str, list[int]] = {}
        for row, document in enumerate(documents):
            for key in {document.id, document.source_id}:
                self._by_id.setdefault(key, []).append(row)
            url = document.metadata.get("url")
            if isinstance(url, str) or "://" in (url := document.source_id):
                self._by_url.setdefault(_url_key(url), []).append(row)
            title = normalize(document.title)
            if title:
                self._by_title.setdefault(title, []).append(row)
            if len(document.text) <= _SHORT_CHARACTERS:
                self._by_short_text.setdefault(document.text.strip(), row)

    def match(self, trajectory: Trajectory) -> Trajectory:
        steps = []
        for step in trajectory.steps:
            matches = self._match_result(step.hits)
            hits = tuple(hit for hit, _ in matches)
            self._methods.update(["unparsed"] if unparsed_start(hits) else (method for _, method in matches))
            self._plain_texts += is_plain_text(hits)
            steps.append(replace(step, hits=hits, opened=tuple(map(self.match_hit, step.opened))))
        return replace(trajectory, steps=tuple(steps), liked_hits=self._todays_ratings(trajectory))

    def _todays_ratings(self, logged: Trajectory) -> dict[str, bool]:
        """Move the rating of a hit whose document has been renamed to its new id."""
        renamed: dict[str, str] = {}
        for hit in (hit for step in logged.steps for hit in step.hits) if logged.liked_hits else ():
            if hit.id and hit.id not in self._by_id and (found := self.match_hit(hit).source_id):
                renamed |= dict.fromkeys([hit.id, hit.shown_id, hit.id.partition("#")[0]], found)
        return {renamed.get(key, key): liked for key, liked in logged.liked_hits.items()}

    def match_all(self, trajectories: Sequence[Trajectory]) -> list[Trajectory]:
        """Where a log's hits are nearly all in the corpus, those that are not have been deleted from it."""
        matched = []
        if is_on_cluster() and not self._propose:
            for batch, methods, plain_texts in spread(partial(_matched, list(self._documents)), batches(trajectories)):
                matched += batch
                self._methods += methods
                self._plain_texts += plain_texts
        else:
            matched = self._match_together(trajectories)
        if self._plain_texts:
            log.warning(
                "%d search result(s) could not be taken apart into hits, and give no evidence: they are plain text in "
                "which no document of the corpus was found. Unless they are failed searches, check the corpus.",
                self._plain_texts,
            )
        named = sum(bool(hit.id or hit.title) for each in trajectories for step in each.steps for hit in step.hits)
        if self._methods["id"] + self._methods["url"] + self._methods["title"] < _SAME_CORPUS * named:
            return matched
        return list(map(self._with_deletions, trajectories, matched))

    def _match_together(self, trajectories: Sequence[Trajectory]) -> list[Trajectory]:
        hits = (hit for each in trajectories for step in each.steps for hit in (*step.hits, *step.opened))
        self._prepare({hit.text for hit in hits if hit.text and not self._named(hit)})
        return list(map(self.match, trajectories))

    def _with_deletions(self, logged: Trajectory, matched: Trajectory) -> Trajectory:
        """An episode relied on each search's first hit, on what it opened, and on what its answer names or quotes."""
        deleted = list(logged.deleted)
        for before, after in zip(logged.steps, matched.steps, strict=True):
            shown = before.hits if len(before.hits) == len(after.hits) else after.hits  # a joined text was split
            pairs = zip((*shown, *before.opened), (*after.hits, *after.opened), strict=True)
            for rank, (hit, found) in enumerate(pairs):
                is_used = rank == 0 or rank >= len(shown)
                if self._is_gone(hit, found) and (is_used or _is_drawn_on(hit, logged.conclusion)):
                    deleted.append(hit.id or hit.title)
        return replace(matched, deleted=tuple(dict.fromkeys(deleted)))

    def _is_gone(self, hit: Hit, found: Hit) -> bool:
        """A sibling that was written from the same template may have been matched in its place."""
        if found.id is None:
            return bool(hit.id or hit.title)
        has_other_id = bool(hit.id) and hit.id not in (found.id, found.parent)
        return has_other_id and self._methods["id"] > self._methods["text"] and not self._titled(hit.title)

    def match_hit(self, hit: Hit) -> Hit:
        return self._match(hit)[0]

    def summary(self) -> dict[str, Any]:
        """A result that could not be taken apart counts against the match rate, as one hit that was not found."""
        total = self._methods.total()
        matched = {method: self._methods[method] for method in ("id", "url", "title", "text")}
        return {
            "hits": total - self._methods["unparsed"],
            "plain_text_results": self._plain_texts,
            "matched_by": matched,
            "match_rate": sum(matched.values()) / total if total else None,
        }

    def _match_result(self, hits: Sequence[Hit]) -> list[tuple[Hit, str]]:
        """A lone text that names no document of the corpus may be several hits joined together."""
        if len(hits) != 1 or not hits[0].text or self._named(hits[0]):
            return [self._match(hit) for hit in hits]
        (whole,) = hits
        parts = self._splitter.split(whole.text, lambda piece: self._row_by_text(Hit(text=piece), whole.text))
        if not parts or (is_named(whole) and sum(part.row is not None for part in parts) < 2):
            return [self._match(whole)]
        return [
            (Hit(text=part.text), "none") if part.row is None else (self._as(Hit(text=part.text), part.row), "text")
            for part in parts
        ]

    def _match(self, hit: Hit) -> tuple[Hit, str]:
        named = self._named(hit)
        if named:
            return self._as(hit, named[0]), named[1]
        row = self._row_by_text(hit, hit.text) if hit.text else None
        return (replace(hit, id=None, parent=None, passage=""), "none") if row is None else (self._as(hit, row), "text")

    def _row_by_text(self, hit: Hit, logged: str) -> int | None:
        """The row that the hit's text comes from. That text is all or part of `logged`."""
        if hit.text in self._by_short_text and not hit.title:
            return self._by_short_text[hit.text]
        overlap = self._found(hit.text, logged)
        return overlap.row if overlap and self._is_same_subject(hit, overlap) else None

    def _named(self, hit: Hit) -> tuple[int, str] | None:
        for method, rows in (
            ("id", [row for row in self._by_id.get(hit.id or "", []) if self._titles_agree(hit, row)]),
            ("url", self._by_url.get(_url_key(hit.url), []) if hit.url else []),
            ("title", self._titled(hit.title)),
        ):
            row = self._choose(rows, hit.text)
            if row is not None:
                return row, method
        return None

    def _prepare(self, snippets: set[str]) -> None:
        if not (self._propose or snippets <= self._snippets):
            self._snippets = snippets
            self._shingles = ShingleIndex((document.text for document in self._documents), snippets)

    def _found(self, snippet: str, logged: str) -> Overlap | None:
        if self._propose:
            return self._found_among(list(self._propose(snippet)), snippet)
        self._prepare({logged})
        return self._shingles.find(snippet)

    def _found_among(self, rows: Sequence[int], snippet: str) -> Overlap | None:
        overlap = self._shingles_of(tuple(rows)).find(snippet)
        return overlap._replace(row=rows[overlap.row]) if overlap else None

    def _titles_agree(self, hit: Hit, row: int) -> bool:
        """Another system's ids, such as 1, 2, 3, can be ours by chance."""
        document = self._documents[row]
        if not hit.title or not document.title or hit.title == document.title:
            return True
        return not set(words(hit.title)).isdisjoint(words(document.content[:2000]))

    def _is_same_subject(self, hit: Hit, overlap: Overlap) -> bool:
        """Pages written from one template overlap too, so a loose match must also name the document."""
        name = words(self._documents[overlap.row].title.partition(" (")[0])
        return overlap.share >= _NEAR_COPY or (bool(name) and set(name) <= set(words(f"{hit.title} {hit.text}")))

    def _titled(self, title: str) -> list[int]:
        """Web results often add the site to the title: `Orla Dam - Wikipedia`."""
        for spelling in (title, title.rpartition(" - ")[0], title.rpartition(" | ")[0]):
            rows = self._by_title.get(normalize(spelling))
            if rows:
                return [row for row in rows if self._documents[row].title == spelling] or rows
        return []

    def _choose(self, rows: list[int], text: str) -> int | None:
        """Of several passages or namesakes, take the one that the snippet comes from."""
        if len(rows) > 1 and text and (overlap := self._found_among(rows, text)):
            return overlap.row
        return rows[0] if len({self._documents[row].source_id for row in rows}) == 1 else None

    def _as(self, hit: Hit, row: int) -> Hit:
        """Give the hit the ids that a search of today's corpus would give it."""
        document = self._documents[row]
        if not document.parent:
            return replace(hit, id=document.id, parent=None, passage="")
        shown = [self._documents[each] for each in self._shown_rows(hit, self._by_id[document.parent])]
        if document.place:
            return replace(hit, id=document.parent, parent=None, passage=passages_id(shown) if shown else "")
        return replace(hit, id=(shown[0] if shown and hit.id else document).id, parent=document.parent, passage="")

    def _shown_rows(self, hit: Hit, rows: list[int]) -> list[int]:
        """Find the passages with the logged numbers, unless an edit has moved the logged text to another."""
        is_whole = hit.shown_id == self._documents[rows[0]].parent
        numbers = [] if is_whole else passage_numbers(hit.shown_id)
        numbered = [rows[number - 1] for number in numbers if 0 < number <= len(rows)]
        best = self._found_among(rows, hit.text) if hit.text else None
        there = self._found_among(numbered, hit.text) if best and numbered else None
        return [best.row] if best and (not there or there.share < best.share / 2) else numbered


def _matched(
    documents: Sequence[Document], trajectories: Sequence[Trajectory]
) -> tuple[list[Trajectory], Counter[str], int]:
    matcher = HitMatcher(documents)
    return matcher._match_together(trajectories), matcher._methods, matcher._plain_texts


def _is_drawn_on(hit: Hit, conclusion: str) -> bool:
    said = f" {normalize(conclusion)} "
    is_named = any(name and f" {normalize(name)} " in said for name in (hit.id, hit.title))
    return is_named or len(set(shingles(hit.text)) & set(shingles(conclusion))) >= _QUOTED_RUNS


def _url_key(url: str) -> str:
    host, _, path = unquote(url.strip().partition("#")[0].split("://", 1)[-1]).partition("/")
    return f"{host.lower().removeprefix('www.')}/{path.rstrip('/')}"
