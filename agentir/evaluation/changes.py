"""The searches on which two retrievers differ most."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypedDict

from agentir.evaluation.metrics import step_recall
from agentir.evaluation.replay import Ids
from agentir.evaluation.splits import question_key
from agentir.evaluation.summary import Scored
from agentir.records import Episode

_SHOWN = 5
_REASONING_CHARACTERS = 600


class ShownHit(TypedDict):
    title: str
    gold: bool


class ChangedStep(TypedDict):
    change: float
    episode: str
    agent: str
    step: int
    question: str
    reasoning: str
    query: str
    before: list[ShownHit]
    after: list[ShownHit]


class _Change(NamedTuple):
    gain: float
    episode: Episode
    position: int
    before: Ids
    after: Ids


def changed_steps(
    before: Scored, after: Scored, k: int, title_of: Callable[[str], str]
) -> dict[str, list[ChangedStep]]:
    """The searches that gained and lost most step recall, one to a question."""
    changes = list(_changes(before, after, k))
    gained = sorted((change for change in changes if change.gain > 0), key=lambda change: -change.gain)
    lost = sorted((change for change in changes if change.gain < 0), key=lambda change: change.gain)
    return {
        kind: [_describe(change, title_of) for change in _one_to_a_question(listed)[:_SHOWN]]
        for kind, listed in (("gained", gained), ("lost", lost))
    }


def _changes(before: Scored, after: Scored, k: int) -> Iterator[_Change]:
    for episode, first, second in zip(before.episodes, before.scores, after.scores, strict=True):
        positions = episode.trajectory.search_positions()
        for position, old, new in zip(positions, first.new_results, second.new_results, strict=True):
            missing = episode.evidence.keys() - episode.trajectory.request(position).seen_sources
            gain = (step_recall(new, missing, k) or 0) - (step_recall(old, missing, k) or 0)
            yield _Change(gain, episode, position, old, new)


def _one_to_a_question(changes: list[_Change]) -> list[_Change]:
    first: dict[str, _Change] = {}
    for change in changes:
        first.setdefault(question_key(change.episode.trajectory), change)
    return list(first.values())


def _describe(change: _Change, title_of: Callable[[str], str]) -> ChangedStep:
    episode = change.episode
    step = episode.trajectory.steps[change.position]
    reasoning = step.reasoning[-_REASONING_CHARACTERS:]

    def shown(found: Ids) -> list[ShownHit]:
        return [ShownHit(title=title_of(key), gold=key in episode.evidence) for key in found if key]

    return ChangedStep(
        change=change.gain,
        episode=episode.trajectory.id,
        agent=episode.trajectory.agent,
        step=change.position + 1,
        question=episode.question.text,
        reasoning=reasoning if reasoning == step.reasoning else f"… {reasoning}",
        query=step.query,
        before=shown(change.before),
        after=shown(change.after),
    )
