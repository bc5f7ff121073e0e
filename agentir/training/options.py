"""What one fit is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agentir.protocols import Loss, Scorer
from agentir.settings import Context, LastStageSettings, TrainSettings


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
    tokens: Path | None = None  # a folder that may hold documents' token vectors already
    with_variants: bool = False  # also fit the retrievers that show what each part adds
