"""What a fit reports: each choice with its scores, and what was learned."""

from msgspec import Struct

from agentir.context import InputCounts
from agentir.records import Choice


class Score(Struct, frozen=True):
    """The encoder on the held-out questions, after an epoch."""

    epoch: int
    recall: float
    gain: float  # breaks ties, which are common on few questions
    step_recall: float = 0.0


class BoostedDocument(Struct, frozen=True):
    id: str
    title: str
    episodes: int  # that needed it
    rise: float  # in cosine, on average over the searches that still lacked it
    words: list[str]  # that mark those searches' queries


class FitSummary(Struct):
    towers: str
    rows: int
    processes: int
    validation_rows: int
    validation_questions: int
    negatives_per_query: float
    validation: list[Score]
    best_epoch: int  # 0 where the encoder's weights are as they were
    context: str
    context_scores: dict[str, float]
    inputs: InputCounts
    fusion: str
    fusion_scores: dict[str, float]
    choices: dict[str, Choice]
    mix: dict[str, float]
    risen: list[BoostedDocument]
    has_learned_ranker: bool  # False where an untrained recipe won validation
    kept_recipe: bool = False  # True where the choices are an earlier fit's

    @property
    def tuned_the_encoder(self) -> bool:
        has_adapter = "query_adapter" in self.choices and self.choices["query_adapter"].chosen != "none"
        return self.best_epoch > 0 or has_adapter
