"""Training rows, split by question and by conversation."""

from collections import deque
from collections.abc import Iterable, Iterator

from agentir.errors import AgentIRError
from agentir.evaluation.splits import SplitKeys, hold_out
from agentir.records import Example
from agentir.settings import TrainSettings

_MOST_VALIDATION_QUESTIONS = 1000
_MOST_REMEMBERED_ROWS = 10_000


class SplitRows:
    """The held-out questions validate the encoder. `rows` is gone through several times, and need not fit in memory."""

    def __init__(self, rows: Iterable[Example], settings: TrainSettings, seed: int) -> None:
        self.all = rows
        self.question_of = SplitKeys(example.trajectory for example in rows)
        self.questions = self.question_of.questions
        groups = self.question_of.groups
        share = min(settings.validation_share, _MOST_VALIDATION_QUESTIONS / len(groups))
        self.held = set(hold_out(list(groups), str, share, f"validation {seed}")[1])
        if not self.held:
            raise AgentIRError("All rows are about one question, so none can be held out for validation. Add more.")

    def training(self) -> Iterator[Example]:
        return (example for example in self.all if self.question_of(example.trajectory) not in self.held)

    def validation(self) -> list[Example]:
        return [example for example in self.all if self.question_of(example.trajectory) in self.held]

    def latest(self) -> Iterable[Example]:
        """The rows that all but the encoder learn from."""
        return deque(self.all, maxlen=_MOST_REMEMBERED_ROWS)
