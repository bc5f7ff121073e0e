"""Whether one retriever may take another's place."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from agentir.evaluation.comparison import replay_all
from agentir.evaluation.splits import question_key
from agentir.protocols import Retriever
from agentir.records import Episode
from agentir.util.text import percent


class Contest(NamedTuple):
    """Step recalls on the same episodes."""

    candidate: float
    serving: float
    gain_interval: list[float]
    episodes: int

    @classmethod
    def between(
        cls, candidate: Retriever, serving: Retriever, episodes: Sequence[Episode], k: int, seed: int
    ) -> "Contest":
        retrievers = {"the candidate": candidate, "the model in use": serving}
        new, old = replay_all(retrievers, episodes, k=k, seed=seed, trained_on=None).values()
        return cls(new.step_recall, old.step_recall, new.gain_over(old)["step_gain_interval"], len(episodes))

    @property
    def is_no_worse(self) -> bool:
        return self.candidate >= self.serving - 1e-9

    def __str__(self) -> str:
        low, high = (percent(bound, signed=True) for bound in self.gain_interval)
        return (
            f"On {self.episodes} episodes, the new model's step recall is {percent(self.candidate)} against "
            f"{percent(self.serving)} (95% interval of the gain: {low} to {high})."
        )


def unseen(episodes: Sequence[Episode], trained_on: Collection[str]) -> list[Episode]:
    """A retriever remembers what its training questions needed, so they would flatter it."""
    return [episode for episode in episodes if question_key(episode.trajectory) not in trained_on]
