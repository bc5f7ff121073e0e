"""The features that the fusion weighs. Each is a function of one search, listed in `FEATURES`."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from agentir.index.matches import Ranking, top_rows
from agentir.ranker import conversation
from agentir.ranker.document_side import DocumentSide
from agentir.ranker.request_vector import QUESTION_ALONE, STEP, softmax_shares
from agentir.ranker.search_state import FEATURE_CANDIDATES, Feature, SearchState
from agentir.retrievers.hits import MEANING, WHOLE_DOCUMENT, WORDS
from agentir.retrievers.hybrid import Hybrid

_NAMING_DOCUMENTS = 3
_RARE_NAME_SCORE = 10  # of BM25
_SHOWN_TEMPERATURE = 0.2
_COUNT_SCALE = 0.3  # brings a count's logarithm near the other features' range


def dense(search: SearchState) -> Feature:
    return Feature(search.cosines, search.neighbours.tolist())


def bm25(search: SearchState) -> Feature:
    return Feature.lexical(search.bm25.match(search.request), candidates=len(search.neighbours))


def whole_document(search: SearchState) -> Feature:
    """How much better a passage's whole document matches than the passage does."""
    if not search.index.has_structure:
        return Feature.of_few({})
    hybrid = Hybrid(search.index, dense=search.dense, bm25=search.bm25)
    best = search.bm25.match(search.request).best
    return Feature(lambda rows: hybrid.document_lead(search.request, search.vector, rows, best))


def bm25_query(search: SearchState) -> Feature:
    return Feature.lexical(search.lexical(search.query_terms))


def bm25_step(search: SearchState) -> Feature:
    return Feature.lexical(search.lexical([*search.reasoning_terms, *search.query_terms]))


def bm25_question(search: SearchState) -> Feature:
    return Feature.lexical(search.goal_match)


def named_query(search: SearchState) -> Feature:
    return Feature.of_few(search.index.names.within(search.query_terms))


def named_question(search: SearchState) -> Feature:
    return Feature.of_few(search.index.names.within(search.question_terms))


def named_reasoning(search: SearchState) -> Feature:
    return Feature.of_few(search.index.names.within(search.reasoning_terms))


def named_by_shown(search: SearchState) -> Feature:
    """Score the documents that earlier hits name, most of all where those hits match the question."""
    shown = search.index.rows_of(search.request.seen_ids)
    rows = search.only_allowed(np.array(sorted(shown), dtype=np.int64))
    relevance = Ranking.of(rows, search.goal_match.scaled(rows))
    linked = search.index.names.linked_from(softmax_shares(relevance, _SHOWN_TEMPERATURE))
    return Feature.of_few({row: share for row, share in linked.items() if row not in shown})


def cosine_query(search: SearchState) -> Feature:
    """The query's cosine without offsets. Offsets may crowd out its best rows, so it then adds them as candidates."""
    vector = search.part("query")
    if not search.dense.side:
        return _plain_cosine(search, vector)
    (nearest,) = search.index.nearest(vector[None], [2 * FEATURE_CANDIDATES], [search.allowed])
    return _plain_cosine(search, vector)._replace(candidates=nearest.rows.tolist())


def cosine_step(search: SearchState) -> Feature:
    return _plain_cosine(search, search.part(STEP))


def cosine_question(search: SearchState) -> Feature:
    return _plain_cosine(search, search.part(QUESTION_ALONE))


def offset(search: SearchState) -> Feature:
    """How much of `dense` is owed to the offset."""
    plain = _plain_cosine(search, search.vector)
    return Feature(lambda rows: search.cosines(rows) - plain.scores(rows))


def times_needed(search: SearchState) -> Feature:
    return _remembered(search, lambda side: _COUNT_SCALE * np.log1p(side.times_needed()))


def needed_by_like_questions(search: SearchState) -> Feature:
    return _remembered(search, lambda side: side.needed_by_like_questions(search.part(QUESTION_ALONE)))


def needed_by_like_queries(search: SearchState) -> Feature:
    return _remembered(search, lambda side: side.needed_by_like_queries(search.part("query")))


def feedback_share(search: SearchState) -> Feature:
    return Feature.of_few(search.feedback)


def named_by_feedback(search: SearchState) -> Feature:
    return Feature.of_few(search.index.names.linked_from(search.feedback))


def mentions_top_document(search: SearchState) -> Feature:
    name = search.index.names.of(search.top_document)
    match = search.lexical(name.terms)
    return Feature.lexical(match, search.feedback[search.top_document] * name.rarity / match.best)


def bm25_unanswered(search: SearchState) -> Feature:
    """BM25 of the question's words that the top document lacks."""
    answered = set(_top_document_terms(search))
    unanswered = [term for term in search.goal_terms if term not in answered]
    return Feature.lexical(search.lexical(unanswered), 1 / search.goal_match.best)


def bm25_top_document(search: SearchState) -> Feature:
    return Feature.lexical(search.lexical(_top_document_terms(search)))


def shares_names(search: SearchState) -> Feature:
    """Score the documents that hold names which the best ones hold and the question does not. This needs no titles."""
    asked = set(search.goal_terms)
    sources = list(search.feedback)[:_NAMING_DOCUMENTS]
    matches = [search.lexical([t for t in search.index.names.held_by(row) if t not in asked]) for row in sources]

    def scores(rows: np.ndarray) -> np.ndarray:
        shared = [
            (match.of(rows) / _RARE_NAME_SCORE).clip(max=1) * (rows != source)
            for source, match in zip(sources, matches, strict=True)
        ]
        return np.dot([search.feedback[source] for source in sources], shared)

    return Feature(scores, [row for match in matches for row in match.top(FEATURE_CANDIDATES).tolist()])


def _top_document_terms(search: SearchState) -> list[str]:
    names = search.index.names
    return [*names.of(search.top_document).terms, *names.text_terms(search.top_document)]


def _plain_cosine(search: SearchState, vector: np.ndarray) -> Feature:
    return Feature(lambda rows: np.einsum("rd,d->r", search.vectors(rows), vector))


def _remembered(search: SearchState, recall: Callable[[DocumentSide], np.ndarray]) -> Feature:
    side = search.dense.side
    if side is None:
        return Feature.of_few({})
    scores = recall(side)
    if search.allowed is not None:
        scores = scores * search.allowed[side.rows]

    def lookup(rows: np.ndarray) -> np.ndarray:
        positions = side.rows.searchsorted(rows).clip(max=len(side.rows) - 1)
        return np.where(side.rows[positions] == rows, scores[positions], 0.0)

    return Feature(lookup, _best_documents(search, side.rows, scores))


def _best_documents(search: SearchState, rows: np.ndarray, scores: np.ndarray) -> list[int]:
    """Give all rows of the best documents. A document's passages score alike, so the best rows would be of a few."""
    firsts, ends = search.index.document_spans(rows) if search.index.has_structure else (rows, rows + 1)
    best = top_rows(scores * (rows == firsts), FEATURE_CANDIDATES)
    return [row for first, end in zip(firsts[best], ends[best], strict=True) for row in range(first, end)]


class Definition(NamedTuple):
    compute: Callable[[SearchState], Feature]
    words: str  # for an explanation, which adds up the features that have the same
    needs: tuple[Literal["encoder", "encoded reasoning", "documents", "feedback", "passages", "messages"], ...] = ()
    is_fitted: bool = True  # False for those that proved idle, and that only stored models still weigh


_NEEDED_BEFORE = "needed by earlier requests"
_LINKED = "linked to the best matches"
_TITLE = "title named in the request"

# Stored models name their weights by these keys.
FEATURES = {
    "dense": Definition(dense, MEANING, ("encoder",)),
    "bm25": Definition(bm25, WORDS),
    "whole_document": Definition(whole_document, WHOLE_DOCUMENT, ("encoder", "passages")),
    "bm25_query": Definition(bm25_query, "words of the query"),
    "bm25_step": Definition(bm25_step, "words of the reasoning"),
    "bm25_question": Definition(bm25_question, "words of the question"),
    "named_query": Definition(named_query, _TITLE),
    "named_question": Definition(named_question, _TITLE, is_fitted=False),
    "named_reasoning": Definition(named_reasoning, _TITLE, is_fitted=False),
    "named_by_shown": Definition(named_by_shown, "title named by an earlier hit", is_fitted=False),
    "cosine_query": Definition(cosine_query, MEANING, ("encoder",)),
    "cosine_step": Definition(cosine_step, MEANING, ("encoder", "encoded reasoning")),
    "cosine_question": Definition(cosine_question, MEANING, ("encoder",)),
    "offset": Definition(offset, _NEEDED_BEFORE, ("encoder", "documents")),
    "times_needed": Definition(times_needed, _NEEDED_BEFORE, ("documents",), is_fitted=False),
    "needed_by_like_questions": Definition(needed_by_like_questions, _NEEDED_BEFORE, ("encoder", "documents")),
    "needed_by_like_queries": Definition(needed_by_like_queries, _NEEDED_BEFORE, ("encoder", "documents")),
    "subject": Definition(conversation.subject, "title named last in the chat", ("messages",)),
    "titled_in_messages": Definition(conversation.titled_in_messages, "title named earlier in the chat", ("messages",)),
    "bm25_messages": Definition(conversation.bm25_messages, "words of the earlier turns", ("messages",)),
    "cosine_messages": Definition(
        conversation.cosine_messages, "meaning of the earlier turns", ("encoder", "messages")
    ),
    "leader": Definition(feedback_share, "among the best matches", ("feedback",)),
    "named_by_leaders": Definition(named_by_feedback, _LINKED, ("feedback",)),
    "mentions_leader": Definition(mentions_top_document, _LINKED, ("feedback",)),
    "shares_names": Definition(shares_names, "shares names with the best matches", ("feedback",)),
    "bm25_unanswered": Definition(bm25_unanswered, "words of the question that the best match lacks", ("feedback",)),
    "bm25_leader": Definition(bm25_top_document, "words of the best match", ("feedback",)),
}
