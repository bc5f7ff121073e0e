"""Sends each recorded search to a retriever and scores what the episode would have been shown."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from agentir.documents.passages import passage_numbers
from agentir.errors import AgentIRError
from agentir.evaluation.metrics import episode_recall, searches_to_complete, step_recall
from agentir.protocols import Retriever
from agentir.records import Episode, Hit, SearchRequest, Step
from agentir.util.progress import progress_bar

Ids = list[str | None]

_BATCH = 256


class EpisodeScore(Struct, frozen=True):
    recall: float
    searches_to_complete: int | None
    results: list[Ids] = []  # the whole documents that each search returned
    step_recall: float | None = None  # None where no search had anything left to find
    new_results: list[Ids] = []  # the same as `results`, with what the log had shown left out
    own_results: list[Ids] = []  # and with the retriever's own earlier hits as the history, and left out


def search_all(retriever: Retriever, requests: Sequence[SearchRequest], k: int, task: str) -> Iterator[list[Hit]]:
    """Search in batches, with progress."""
    with progress_bar(task, len(requests), "searches") as bar:
        for start in range(0, len(requests), _BATCH):
            batch = requests[start : start + _BATCH]
            yield from _checked(retriever, retriever.search(batch, k=k), len(batch), k)
            bar.update(len(batch))


def search_excluding(retriever: Retriever, requests: Sequence[SearchRequest], k: int) -> list[list[Hit]]:
    """A retriever that ignores `exclude` is asked for more hits, so that every retriever is treated alike."""
    results = list(search_all(retriever, requests, k, "Replaying"))
    for number, request in enumerate(requests):
        if any({hit.id, hit.parent} & request.exclude for hit in results[number]):
            (deeper,) = search_all(retriever, [request], k + len(request.exclude), "Replaying")
            results[number] = [hit for hit in deeper if not {hit.id, hit.parent} & request.exclude][:k]
    return results


def replay(retriever: Retriever, episodes: Sequence[Episode], k: int) -> list[EpisodeScore]:
    """Send each search as it was logged, without what the log had shown, and after the retriever's own hits.

    Evidence is scored by document, so none gives two hits in one search. An episode with no hits scores zero.
    """
    logged = [[replace(each, keep_seen=True, repeat_documents=False) for each in one.requests] for one in episodes]
    unseen = [[_for_new_evidence(each, episode) for each in own] for episode, own in zip(episodes, logged, strict=True)]
    own: list[list[SearchRequest]] = [[] for _ in episodes]
    found: dict[SearchRequest, list[Hit]] = {}
    for order in range(max(map(len, logged), default=0)):
        # A search's three forms go side by side, so that they share work. An episode's first is the same in all three.
        forms: list[SearchRequest | None] = []
        for requests, for_new_evidence, so_far in zip(logged, unseen, own, strict=True):
            if order < len(requests):
                so_far.append(_after(requests[order], so_far[-1], found[so_far[-1]]) if order else _first(requests[0]))
                forms += [so_far[order], requests[order], for_new_evidence[order]]
        new = list(dict.fromkeys(each for each in forms if each and each not in found))
        found.update(zip(new, search_excluding(retriever, new, k), strict=True))

    def scored(episode: Episode, *forms: Sequence[SearchRequest | None]) -> EpisodeScore:
        ids = [[_document_ids(found[each] if each else [], episode) for each in form] for form in forms]
        return score_results(episode, *ids, k=k)

    return list(map(scored, episodes, logged, unseen, own))


def _first(request: SearchRequest) -> SearchRequest:
    return replace(request, history=())


def _after(request: SearchRequest, earlier: SearchRequest, hits: Sequence[Hit]) -> SearchRequest:
    with_history = replace(request, history=(*earlier.history, Step(earlier.query, earlier.reasoning, tuple(hits))))
    return replace(with_history, exclude=with_history.seen_ids)


def _for_new_evidence(request: SearchRequest, episode: Episode) -> SearchRequest | None:
    """Leave out what a server would: the passages that were shown, and not the rest of their documents."""
    return replace(request, exclude=request.seen_ids) if episode.evidence.keys() - request.seen_sources else None


def _document_ids(hits: Sequence[Hit], episode: Episode) -> Ids:
    """A retriever may name a passage, and not say whose it is."""
    ids = [hit.source_id for hit in hits]
    parents = [key.rpartition("#")[0] if key and passage_numbers(key) else key for key in ids]
    evidence = episode.evidence
    return [
        parent if parent in evidence and key not in evidence else key for key, parent in zip(ids, parents, strict=True)
    ]


def skipping_own(episode: Episode, score: EpisodeScore) -> EpisodeScore:
    """Make episode recall that of the searches which left out the retriever's own earlier hits."""
    own = score.own_results
    complete = searches_to_complete(own, episode.evidence)
    return replace(score, results=own, recall=episode_recall(own, episode.evidence), searches_to_complete=complete)


def score_logged_hits(episode: Episode, k: int) -> EpisodeScore:
    """Score what the agent's own retriever returned at the time. Its repeats cannot be replaced by other hits."""
    searches = (step for step in episode.trajectory.steps if step.is_search)
    results = [[hit.source_id for hit in step.hits[:k]] for step in searches]
    return score_results(episode, results, results, results, k=k)


def score_results(
    episode: Episode, results: list[Ids], new_results: list[Ids], own_results: list[Ids], *, k: int
) -> EpisodeScore:
    evidence = episode.evidence
    steps = [
        step_recall(found, evidence.keys() - request.seen_sources, k)
        for request, found in zip(episode.requests, new_results, strict=False)
    ]
    scored = [recall for recall in steps if recall is not None]
    mean = fmean(scored) if scored else None
    return EpisodeScore(
        episode_recall(results, evidence),
        searches_to_complete(results, evidence),
        results,
        mean,
        new_results,
        own_results,
    )


def _checked(retriever: Retriever, returned: Sequence[Sequence[Hit]], count: int, k: int) -> list[list[Hit]]:
    """Hits beyond `k` are dropped, so that returning more earns nothing."""
    try:
        results = [list(hits)[:k] for hits in returned]
    except TypeError:
        results = []
    if len(results) != count or not all(isinstance(hit, Hit) for hits in results for hit in hits):
        raise AgentIRError(
            f"{type(retriever).__name__}.search must return a list of Hit for each request, as in [[Hit('d1')], []]."
        )
    return results
