"""Sends each recorded search to a retriever and scores what the episode would have been shown."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentir.evaluation.intervals import bootstrap_interval
from agentir.evaluation.metrics import episode_recall, searches_to_complete
from agentir.evaluation.splits import question_key
from agentir.protocols import Retriever
from agentir.records import Episode, Hit, SearchRequest
from agentir.util.progress import progress_bar

_BATCH = 256
_LONGEST_CURVE = 50


class EpisodeScore(Struct, frozen=True):
    recall: float
    searches_to_complete: int | None
    results: list[list[str | None]] = []  # the whole documents that each search returned


def search_all(retriever: Retriever, requests: Sequence[SearchRequest], k: int, task: str) -> Iterator[list[Hit]]:
    """Search in batches, with progress."""
    with progress_bar(task, len(requests), "searches") as bar:
        for start in range(0, len(requests), _BATCH):
            results = retriever.search(requests[start : start + _BATCH], k=k)
            bar.update(len(results))
            yield from results


def replay(retriever: Retriever, episodes: Sequence[Episode], k: int, skip_seen: bool = False) -> list[EpisodeScore]:
    """An episode with no searches, or no hits, scores zero.

    With `skip_seen`, a search leaves out what this retriever gave the episode's earlier ones, whatever the log holds.
    """
    rounds: dict[int, list[tuple[int, int]]] = {}
    for number, episode in enumerate(episodes):
        for order, step in enumerate(episode.trajectory.search_positions()):
            rounds.setdefault(order * skip_seen, []).append((number, step))
    results: list[list[list[str | None]]] = [[] for _ in episodes]
    seen = [frozenset[str]() for _ in episodes]
    for searches in rounds.values():
        requests = [
            replace(episodes[number].trajectory.request(step), exclude=seen[number]) for number, step in searches
        ]
        for (number, _), hits in zip(searches, search_all(retriever, requests, k, "Replaying"), strict=True):
            results[number].append([hit.source_id for hit in hits])
            seen[number] |= {hit.id for hit in hits if hit.id}
    return [score_results(found, episode) for found, episode in zip(results, episodes, strict=True)]


def score_logged_hits(episode: Episode, k: int) -> EpisodeScore:
    """Score what the agent's own retriever returned at the time."""
    searches = (step for step in episode.trajectory.steps if step.is_search)
    return score_results([[hit.source_id for hit in step.hits[:k]] for step in searches], episode)


def score_results(results: list[list[str | None]], episode: Episode) -> EpisodeScore:
    evidence = episode.evidence
    return EpisodeScore(episode_recall(results, evidence), searches_to_complete(results, evidence), results)


def summarize(
    episodes: Sequence[Episode], scores: Sequence[EpisodeScore], seed: int, baseline: Sequence[EpisodeScore] = ()
) -> dict[str, Any]:
    """Means with 95% intervals, and the paired gain over a baseline's scores on the same episodes."""
    questions = [question_key(episode.trajectory) for episode in episodes]
    recalls = [score.recall for score in scores]
    searches = [score.searches_to_complete for score in scores if score.searches_to_complete]
    summary = {
        "recall": fmean(recalls),
        "interval": list(bootstrap_interval(recalls, questions, seed)),
        "complete": len(searches) / len(scores),
        "searches_to_complete": fmean(searches) if searches else None,
        "episodes": len(episodes),
        "questions": len(set(questions)),
    }
    if baseline:
        gains = [score.recall - other.recall for score, other in zip(scores, baseline, strict=True)]
        low, high = bootstrap_interval(gains, questions, seed)
        summary |= {"gain": fmean(gains), "gain_interval": [low, high], "within_noise": low <= 0 <= high}
    return summary


def breakdown(
    episodes: Sequence[Episode],
    scores: Sequence[EpisodeScore],
    agents: dict[str, list[int]],
    seed: int,
    baseline: Sequence[EpisodeScore] = (),
) -> dict[str, Any]:
    """A summary over the episodes of these agents, and one for each of them."""

    def over(rows: Sequence[int]) -> dict[str, Any]:
        paired = [baseline[row] for row in rows] if baseline else []
        return summarize([episodes[row] for row in rows], [scores[row] for row in rows], seed, paired)

    rows = sorted(row for rows in agents.values() for row in rows)
    steps = by_step([episodes[row] for row in rows], [scores[row] for row in rows])
    return over(rows) | {"agents": {agent: over(rows) for agent, rows in agents.items()}, "steps": steps}


def by_step(episodes: Sequence[Episode], scores: Sequence[EpisodeScore]) -> list[dict[str, Any]]:
    """For each search number: the recall of those searches alone, and that of all episodes if they ended there."""
    pairs, steps = list(zip(episodes, scores, strict=True)), []
    for number in range(1, min(max(len(score.results) for score in scores), _LONGEST_CURVE) + 1):
        own = [episode_recall([s.results[number - 1]], e.evidence) for e, s in pairs if len(s.results) >= number]
        so_far = fmean(episode_recall(score.results[:number], episode.evidence) for episode, score in pairs)
        steps.append({"step": number, "searches": len(own), "recall": fmean(own), "recall_so_far": so_far})
    return steps


def by_agent(episodes: Sequence[Episode]) -> dict[str, list[int]]:
    """The positions of each agent's episodes."""
    positions: dict[str, list[int]] = {}
    for position, episode in enumerate(episodes):
        positions.setdefault(episode.trajectory.agent or "unnamed", []).append(position)
    return dict(sorted(positions.items()))
