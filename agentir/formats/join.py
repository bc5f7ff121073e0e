"""Joins logged episodes to their questions."""

from collections.abc import Sequence

from msgspec.structs import replace

from agentir.records import Episode, Question, Trajectory
from agentir.util.text import normalize


class QuestionBook:
    """Finds an episode's question by `question_id`, else by its normalised text."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self._by_id = {question.id: question for question in questions}
        self._by_text = {normalize(question.text): question for question in reversed(questions)}

    def find(self, trajectory: Trajectory) -> Question | None:
        by_id = self._by_id.get(trajectory.question_id or "")
        return by_id or (self._by_text.get(text) if (text := normalize(trajectory.question)) else None)

    def join(self, trajectory: Trajectory) -> Episode:
        """An episode whose question is not in the book keeps what its log says about it."""
        question = self.find(trajectory)
        if question is None:
            question_id = trajectory.question_id or trajectory.id
            return Episode(trajectory, Question(question_id, trajectory.question, trajectory.expected_answers))
        question = replace(question, answers=question.answers or trajectory.expected_answers)
        trajectory = replace(trajectory, question=question.text, question_id=question.id)
        return Episode(trajectory, question, dict.fromkeys(question.gold_ids, 1.0))
