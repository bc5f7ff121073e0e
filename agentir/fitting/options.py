"""What a fit is given: its options, and its rows split by question."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agentir.errors import AgentIRError
from agentir.evaluation.splits import QuestionKeys, SplitKeys, hold_out
from agentir.protocols import Loss, Scorer
from agentir.records import Example
from agentir.settings import Context, LastStageSettings, TrainSettings
from agentir.util.progress import log

_MOST_VALIDATION_QUESTIONS = 1000
_MOST_REMEMBERED_ROWS = 10_000
ENOUGH_QUESTIONS = 100

_TYPICAL_SPREAD = 0.25  # of the difference between two retrievers' step recalls on one question


@dataclass(frozen=True)
class FitOptions:
    train: TrainSettings = field(default_factory=TrainSettings)
    context: Context = "auto"
    seed: int = 0
    k: int = 5
    loss: Loss | None = None
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    checkpoints: Path | None = None  # without a folder nothing is written, and a stopped fit starts again
    last_stages: Mapping[str, LastStageSettings] = field(default_factory=dict)  # only those that name a model


class SplitRows:
    """The held-out questions validate the encoder. `rows` is gone through several times, and need not fit in memory."""

    def __init__(self, rows: Iterable[Example], settings: TrainSettings, seed: int) -> None:
        self.all = rows
        self.question_of = SplitKeys(example.trajectory for example in rows)
        self.is_all_practice = all(example.is_practice for example in rows)
        self.questions = QuestionKeys(example.trajectory for example in self.real()).all()
        groups = {self.question_of(example.trajectory) for example in self.real()}
        share = min(settings.validation_share, _MOST_VALIDATION_QUESTIONS / len(groups))
        self.held = set(hold_out(list(groups), str, share, f"validation {seed}")[1])
        if not self.held:
            raise AgentIRError("All rows are about one question, so none can be held out for validation. Add more.")

    def real(self) -> Iterator[Example]:
        """The rows that are no practice cases, or all if there are no others."""
        return (example for example in self.all if self.is_all_practice or not example.is_practice)

    def training(self) -> Iterator[Example]:
        return (example for example in self.all if self.question_of(example.trajectory) not in self.held)

    def validation(self) -> list[Example]:
        return [example for example in self.all if self.question_of(example.trajectory) in self.held]

    def latest(self) -> Iterable[Example]:
        """The rows that all but the encoder learn from."""
        return deque(self.all, maxlen=_MOST_REMEMBERED_ROWS)


def warn_of_little_data(train_questions: int, test_questions: int | None = None) -> None:
    for note in too_little_data(train_questions, test_questions):
        log.warning(note)


def too_little_data(train_questions: int, test_questions: int | None = None) -> list[str]:
    notes = []
    if train_questions < ENOUGH_QUESTIONS:
        notes.append(
            f"There are only {train_questions} training questions. Expect a gain only where later questions need the "
            f"same documents; about {ENOUGH_QUESTIONS} would be enough to learn more than that."
        )
    if test_questions is not None and test_questions < ENOUGH_QUESTIONS:
        notes.append(
            f"There are only {test_questions} test questions, so a gain under about {_noise(test_questions)} points "
            f"cannot be told from noise. About {ENOUGH_QUESTIONS} would show one of {_noise(ENOUGH_QUESTIONS)}."
        )
    return notes


def typical_error(questions: int) -> float:
    """The standard error to expect of a difference in step recall."""
    return _TYPICAL_SPREAD / math.sqrt(questions)


def _noise(questions: int) -> int:
    return round(100 * 1.96 * typical_error(questions))
