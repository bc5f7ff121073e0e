"""The searches on which two retrievers differ most."""

from collections.abc import Callable, Sequence
from typing import Any

from agentir.evaluation.metrics import episode_recall
from agentir.evaluation.replay import EpisodeScore
from agentir.evaluation.splits import question_key
from agentir.records import Episode

_SHOWN = 5
_REASONING_CHARACTERS = 600


def changed_steps(
    episodes: Sequence[Episode],
    before: Sequence[EpisodeScore],
    after: Sequence[EpisodeScore],
    title_of: Callable[[str], str],
) -> dict[str, list[dict[str, Any]]]:
    """The steps that gained and lost most of their evidence, one to a question."""
    steps = [
        (episode_recall([new], episode.evidence) - episode_recall([old], episode.evidence), episode, position, old, new)
        for episode, first, second in zip(episodes, before, after, strict=True)
        for position, old, new in zip(episode.trajectory.search_positions(), first.results, second.results, strict=True)
    ]

    def describe(change: float, episode: Episode, position: int, *results: list[str | None]) -> dict[str, Any]:
        step = episode.trajectory.steps[position]
        old, new = (
            [{"title": title_of(key), "gold": key in episode.evidence} for key in found if key] for found in results
        )
        cut = "… " * (len(step.reasoning) > _REASONING_CHARACTERS)
        return {
            "change": change,
            "episode": episode.trajectory.id,
            "agent": episode.trajectory.agent,
            "step": position + 1,
            "question": episode.question.text,
            "reasoning": cut + step.reasoning[-_REASONING_CHARACTERS:],
            "query": step.query,
            "before": old,
            "after": new,
        }

    def most(sign: int) -> list[dict[str, Any]]:
        chosen: dict[str, Any] = {}
        for step in sorted((step for step in steps if sign * step[0] > 0), key=lambda step: -sign * step[0]):
            chosen.setdefault(question_key(step[1].trajectory), step)
        return [describe(*step) for step in list(chosen.values())[:_SHOWN]]

    return {"gained": most(1), "lost": most(-1)}
