"""Keeps the best weights, and finds where a killed run can resume."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from transformers import TrainerCallback

from agentir.errors import AgentIRError
from agentir.training.objective import NOT_FINITE
from agentir.training.validation import Score, Validator
from agentir.util.progress import log
from agentir.util.storage import write_json


class KeepBest(TrainerCallback):
    """Validates after each epoch. The untrained weights compete too, as epoch 0."""

    def __init__(self, model: torch.nn.Module, validate: Validator, folder: Path, steps_per_epoch: int) -> None:
        self._model, self._validate, self._folder, self._steps_per_epoch = model, validate, folder, steps_per_epoch
        self._scores_file = folder / "validation.json"
        self.scores: list[Score] = []
        if self._scores_file.exists():
            self.scores = msgspec.json.decode(self._scores_file.read_bytes(), type=list[Score])
        else:
            self._record(0)

    @property
    def best(self) -> Score:
        return max(self.scores, key=lambda score: (score.recall, score.gain, score.epoch))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if (epoch := state.global_step // self._steps_per_epoch) > self.scores[-1].epoch:
            check_finite(self._model)
            self._record(epoch)

    def restore_best(self) -> None:
        load_trained(self._model, self._weights(self.best))

    def _record(self, epoch: int) -> None:
        score = self._validate(epoch)
        log.info("Validation after epoch %d: recall %.3f, gain %.3f.", epoch, score.recall, score.gain)
        self.scores.append(score)
        if self.best is score:
            save_trained(self._model, self._weights(score))
        write_json(self._scores_file, self.scores)
        for other in self.scores:
            if other is not self.best:
                self._weights(other).unlink(missing_ok=True)

    def _weights(self, score: Score) -> Path:
        return self._folder / f"epoch-{score.epoch}.safetensors"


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


def latest_checkpoint(folder: Path) -> str | None:
    """The newest checkpoint that was written to its end. The trainer writes its state last."""
    steps = {}
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            steps[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
    return steps[max(steps)] if steps else None
