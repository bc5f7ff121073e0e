"""Says how long training will take, and stops it when its time is up or a probe finds no promise."""

import math
import time
from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback

from agentir.util.progress import log

_TIMED_STEPS = 3
_PROBED_SHARE = 0.25  # of the steps, or of the time if that is less


class Pacing(TrainerCallback):
    def __init__(self, minutes: float | None, probe: Callable[[], bool] | None) -> None:
        self._seconds = 60 * (minutes or math.inf)
        self._probe = probe
        self.was_abandoned = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._started = time.monotonic()
        self._first_step = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        spent = time.monotonic() - self._started
        if state.global_step - self._first_step == _TIMED_STEPS:
            left = min(spent / _TIMED_STEPS * (state.max_steps - state.global_step), self._seconds - spent)
            log.info("Tuning the encoder will take about %d more minute(s).", max(1, round(left / 60)))
        if self._probe and max(state.global_step / state.max_steps, spent / self._seconds) >= _PROBED_SHARE:
            self.was_abandoned = not self._probe()
            self._probe = None
        if self.was_abandoned:
            log.info("A probe on the held-out questions predicts no gain, so tuning stops here.")
            control.should_training_stop = True
        elif spent >= self._seconds and state.global_step < state.max_steps:
            log.info("Tuning has used its train.minutes, after %d of %d steps.", state.global_step, state.max_steps)
            control.should_training_stop = True
