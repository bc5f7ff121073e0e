"""When the encoder's weights are tuned, and when there is too little data to trust a result."""

import math

from agentir.settings import TrainSettings

ENOUGH_QUESTIONS = 100  # with fewer, the held-out tenth cannot tell whether tuning the encoder helped

_NOT_ABOUT_THE_ENCODER = {"tune_encoder", "learn_documents", "learn_fusion", "new_evidence_margin", "validation_share"}
_TYPICAL_SPREAD = 0.25  # of the difference between two retrievers' step recalls on one question


def was_asked_to_tune(settings: TrainSettings) -> bool:
    """Giving any of the trainer's settings asks for it too."""
    if settings.tune_encoder is None:
        return bool(settings.model_fields_set - _NOT_ABOUT_THE_ENCODER)
    return settings.tune_encoder


def too_little_data(train_questions: int, test_questions: int | None = None) -> list[str]:
    notes = []
    if train_questions < ENOUGH_QUESTIONS:
        notes.append(
            f"There are only {train_questions} training questions. Expect a gain only where later questions need the "
            f"same documents; about {ENOUGH_QUESTIONS} would be enough to try tuning the encoder too."
        )
    if test_questions is not None and test_questions < ENOUGH_QUESTIONS:
        notes.append(
            f"There are only {test_questions} test questions, so a gain under about {_noise(test_questions)} points "
            f"cannot be told from noise. About {ENOUGH_QUESTIONS} would show one of {_noise(ENOUGH_QUESTIONS)}."
        )
    return notes


def _noise(questions: int) -> int:
    return round(100 * 1.96 * _TYPICAL_SPREAD / math.sqrt(questions))
