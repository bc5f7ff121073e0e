"""Keeps the best weights, and finds where a killed run can resume."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from transformers import TrainerCallback

from agentir.errors import AgentIRError
from agentir.finetune.objective import NOT_FINITE
from agentir.finetune.validation import Validator
from agentir.fitting.summary import Score
from agentir.util.progress import log
from agentir.util.storage import write_json

_SCORES_FILE = "validation.json"


class KeepBest(TrainerCallback):
    """Validates before training and after each epoch, and keeps the best epoch: in `folder`, or else in memory.

    What is validated and kept is moved back towards the first weights by `base_share`, and so forgets less of them.
    """

    def __init__(
        self, model: torch.nn.Module, validate: Validator, folder: Path | None, steps_per_epoch: int, base_share: float
    ) -> None:
        self._base_share = base_share
        self._first_weights = _copied(model) if base_share else {}
        self._model = model
        self._validate = validate
        self._folder = folder
        self._steps_per_epoch = steps_per_epoch
        self._best_weights: dict[str, torch.Tensor] = {}
        self.scores: list[Score] = []
        if folder and (folder / _SCORES_FILE).exists():
            self.scores = msgspec.json.decode((folder / _SCORES_FILE).read_bytes(), type=list[Score])
        else:
            with self.as_kept():
                self._record(0)

    @property
    def best(self) -> Score:
        """The latest epoch that is within noise of the highest. The untrained weights compete later."""
        trained = self.scores[1:] or self.scores
        floor = max(score.step_recall for score in trained) - self._validate.noise
        return [score for score in trained if score.step_recall >= floor][-1]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        rounded = math.ceil if control.should_training_stop else math.floor  # the last epoch may be cut short
        epoch = rounded(state.global_step / self._steps_per_epoch)
        if epoch > self.scores[-1].epoch:
            check_finite(self._model)
            with self.as_kept():
                self._record(epoch)

    @contextmanager
    def as_kept(self) -> Iterator[None]:
        """Put the model as it would be saved, and then back as training left it."""
        was_training = self._model.training
        in_training = _copied(self._model) if self._base_share else {}
        weights = _trained(self._model)
        for name, first in self._first_weights.items():
            weights[name].lerp_(first.to(weights[name].device), self._base_share)
        self._model.eval()
        yield
        self._model.train(was_training)
        self._model.load_state_dict(in_training, strict=False)

    def restore_best(self) -> None:
        if self._folder:
            load_trained(self._model, _weights_file(self._folder, self.best))
        else:
            self._model.load_state_dict(self._best_weights, strict=False)

    def _record(self, epoch: int) -> None:
        score = self._validate(epoch)
        log.info("Validation after epoch %d: step recall %.3f, gain %.3f.", epoch, score.step_recall, score.gain)
        self.scores.append(score)
        if self._folder:
            self._store(self._folder, score)
        elif self.best is score:
            self._best_weights = _copied(self._model)

    def _store(self, folder: Path, score: Score) -> None:
        if self.best is score and score.epoch:
            save_trained(self._model, _weights_file(folder, score))
        write_json(folder / _SCORES_FILE, self.scores)
        for other in self.scores:
            if other is not self.best:
                _weights_file(folder, other).unlink(missing_ok=True)


def _weights_file(folder: Path, score: Score) -> Path:
    return folder / f"epoch-{score.epoch}.safetensors"


def check_finite(model: torch.nn.Module) -> None:
    if not all(weight.isfinite().all() for weight in _trained(model).values()):
        raise AgentIRError(NOT_FINITE)


def save_trained(model: torch.nn.Module, path: Path) -> None:
    """Only the weights that training changes, which under LoRA are few."""
    safetensors.torch.save_file({name: weight.contiguous() for name, weight in _trained(model).items()}, path)


def load_trained(model: torch.nn.Module, path: Path) -> None:
    try:
        stored = safetensors.torch.load_file(path)
        for name, weight in _trained(model).items():
            weight.copy_(stored[name])
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise AgentIRError(f"{path} is damaged ({error}). Remove {path.parent}, and run the command again.") from None


def _trained(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}


def _copied(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight.to("cpu", copy=True) for name, weight in _trained(model).items()}


def latest_checkpoint(folder: Path) -> str | None:
    """The newest checkpoint that was written to its end. The trainer writes its state last."""
    steps = {}
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            steps[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
    return steps[max(steps)] if steps else None
