"""Fits the few smooth parameters that sit beside the encoder."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from agentir.errors import AgentIRError


def minimize(start: np.ndarray, terms: Callable[[Tensor], Iterable[Tensor]], penalty: float, steps: int) -> np.ndarray:
    """L-BFGS on the sum of `terms`, plus `penalty` times the squared distance from `start`.

    Each term's gradient is taken before the next term is made, so memory holds one at a time.
    """
    origin = torch.tensor(start, dtype=torch.float32)
    parameters = origin.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([parameters], max_iter=steps, history_size=8, line_search_fn="strong_wolfe")

    def total() -> float:
        optimizer.zero_grad()
        distance = penalty * (parameters - origin).square().sum()
        distance.backward()
        value = distance.item()
        for term in terms(parameters):
            term.backward()
            value += term.item()
        if not np.isfinite(value):
            raise AgentIRError("The loss is not finite. Check the `loss` that was handed in.")
        return value

    optimizer.step(total)
    return parameters.detach().numpy()
