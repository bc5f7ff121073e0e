"""From token ids to one vector a text."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import psutil

from agentir.encoders.onnx.architectures import Architecture
from agentir.util.progress import in_threads

POOLINGS = ("mean", "cls")

_TOKENS_FOR_A_THREAD = 200  # for fewer, starting the threads costs more than it saves


def pooled_vectors(model: Architecture, pooling: str, token_ids: Sequence[Sequence[int]]) -> Iterator[np.ndarray]:
    """Texts go through one by one, a thread to a core. So nothing is padded, and no vector depends on its batch."""

    def pooled(ids: Sequence[int]) -> np.ndarray:
        tokens = model(ids)
        return tokens.mean(axis=0) if pooling == "mean" else tokens[0].copy()

    return in_threads(pooled, token_ids, min(usable_cores(), sum(map(len, token_ids)) // _TOKENS_FOR_A_THREAD + 1))


def usable_cores() -> int:
    """As torch and FAISS count them."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else psutil.cpu_count(logical=False) or 1
