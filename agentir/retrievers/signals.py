"""The signals that the fusion weighs. Each is a function of one search, listed in `SIGNALS`."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from agentir.index.matches import top_rows
from agentir.index.ranking import Ranking
from agentir.retrievers.document_side import DocumentSide
from agentir.retrievers.mix import QUESTION_ALONE, STEP, softmax_shares
from agentir.retrievers.search_state import SIGNAL_CANDIDATES, SearchState, Signal

_SHOWN_TEMPERATURE = 0.2
_COUNT_SCALE = 0.3  # brings a count's logarithm near the other signals' range


def dense(search: SearchState) -> Signal:
    return Signal(search.cosines, search.neighbours.tolist())


def bm25(search: SearchState) -> Signal:
    return Signal.lexical(search.bm25.match(search.request), candidates=len(search.neighbours))


def bm25_query(search: SearchState) -> Signal:
    return Signal.lexical(search.lexical(search.query_terms))


def bm25_step(search: SearchState) -> Signal:
    return Signal.lexical(search.lexical([*search.reasoning_terms, *search.query_terms]))


def bm25_question(search: SearchState) -> Signal:
    return Signal.lexical(search.goal_match)


def named_query(search: SearchState) -> Signal:
    return Signal.of_few(search.index.names.within(search.query_terms))


def named_question(search: SearchState) -> Signal:
    return Signal.of_few(search.index.names.within(search.question_terms))


def named_reasoning(search: SearchState) -> Signal:
    return Signal.of_few(search.index.names.within(search.reasoning_terms))


def named_by_shown(search: SearchState) -> Signal:
    """What the documents shown so far point to, and most of all those that match the question."""
    shown = search.index.rows_of(search.request.seen_ids)
    rows = search.only_allowed(np.array(sorted(shown), dtype=np.int64))
    relevance = Ranking.of(rows, search.goal_match.scaled(rows))
    pointed = search.index.names.pointed_to_by(softmax_shares(relevance, _SHOWN_TEMPERATURE))
    return Signal.of_few({row: share for row, share in pointed.items() if row not in shown})


def cosine_query(search: SearchState) -> Signal:
    """Without offsets, like the two below. Where offsets may crowd its best out, it brings them as candidates."""
    vector = search.part("query")
    if not search.dense.side:
        return _plain_cosine(search, vector)
    (nearest,) = search.index.nearest(vector[None], [2 * SIGNAL_CANDIDATES], [search.allowed])
    return _plain_cosine(search, vector)._replace(candidates=nearest.rows.tolist())


def cosine_step(search: SearchState) -> Signal:
    return _plain_cosine(search, search.part(STEP))


def cosine_question(search: SearchState) -> Signal:
    return _plain_cosine(search, search.part(QUESTION_ALONE))


def offset(search: SearchState) -> Signal:
    """How much of `dense` is owed to the offset."""
    plain = _plain_cosine(search, search.vector)
    return Signal(lambda rows: search.cosines(rows) - plain.scores(rows))


def times_needed(search: SearchState) -> Signal:
    return _remembered(search, lambda side: _COUNT_SCALE * np.log1p(side.times_needed()))


def needed_by_like_questions(search: SearchState) -> Signal:
    return _remembered(search, lambda side: side.needed_by_like_questions(search.part(QUESTION_ALONE)))


def needed_by_like_queries(search: SearchState) -> Signal:
    return _remembered(search, lambda side: side.needed_by_like_queries(search.part("query")))


def leader(search: SearchState) -> Signal:
    return Signal.of_few(search.leaders)


def named_by_leaders(search: SearchState) -> Signal:
    return Signal.of_few(search.index.names.pointed_to_by(search.leaders))


def mentions_leader(search: SearchState) -> Signal:
    name = search.index.names.of(search.leader)
    match = search.lexical(name.terms)
    return Signal.lexical(match, search.leaders[search.leader] * name.rarity / match.best)


def bm25_unanswered(search: SearchState) -> Signal:
    """BM25 of the question's words that the leader lacks."""
    answered = set(_leader_terms(search))
    unanswered = [term for term in search.goal_terms if term not in answered]
    return Signal.lexical(search.lexical(unanswered), 1 / search.goal_match.best)


def bm25_leader(search: SearchState) -> Signal:
    return Signal.lexical(search.lexical(_leader_terms(search)))


def _leader_terms(search: SearchState) -> list[str]:
    names = search.index.names
    return [*names.of(search.leader).terms, *names.text_terms(search.leader)]


def _plain_cosine(search: SearchState, vector: np.ndarray) -> Signal:
    return Signal(lambda rows: np.einsum("rd,d->r", search.vectors(rows), vector))


def _remembered(search: SearchState, recall: Callable[[DocumentSide], np.ndarray]) -> Signal:
    side = search.dense.side
    if side is None:
        return Signal.of_few({})
    scores = recall(side)
    if search.allowed is not None:
        scores = scores * search.allowed[side.rows]

    def lookup(rows: np.ndarray) -> np.ndarray:
        positions = side.rows.searchsorted(rows).clip(max=len(side.rows) - 1)
        return np.where(side.rows[positions] == rows, scores[positions], 0.0)

    return Signal(lookup, side.rows[top_rows(scores, SIGNAL_CANDIDATES)].tolist())


class Listed(NamedTuple):
    compute: Callable[[SearchState], Signal]
    needs: tuple[Literal["encoder", "documents", "leaders"], ...] = ()


SIGNALS = {
    "dense": Listed(dense, ("encoder",)),
    "bm25": Listed(bm25),
    "bm25_query": Listed(bm25_query),
    "bm25_step": Listed(bm25_step),
    "bm25_question": Listed(bm25_question),
    "named_query": Listed(named_query),
    "named_question": Listed(named_question),
    "named_reasoning": Listed(named_reasoning),
    "named_by_shown": Listed(named_by_shown),
    "cosine_query": Listed(cosine_query, ("encoder",)),
    "cosine_step": Listed(cosine_step, ("encoder",)),
    "cosine_question": Listed(cosine_question, ("encoder",)),
    "offset": Listed(offset, ("encoder", "documents")),
    "times_needed": Listed(times_needed, ("documents",)),
    "needed_by_like_questions": Listed(needed_by_like_questions, ("encoder", "documents")),
    "needed_by_like_queries": Listed(needed_by_like_queries, ("encoder", "documents")),
    "leader": Listed(leader, ("leaders",)),
    "named_by_leaders": Listed(named_by_leaders, ("leaders",)),
    "mentions_leader": Listed(mentions_leader, ("leaders",)),
    "bm25_unanswered": Listed(bm25_unanswered, ("leaders",)),
    "bm25_leader": Listed(bm25_leader, ("leaders",)),
}
