"""Chooses the device and the precision. The choices are functions of `Hardware`, so they can be tested anywhere."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from agentir.encoders.adapters import is_adapter_weight
from agentir.errors import AgentIRError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Hardware(NamedTuple):
    kind: str
    has_bf16: bool

    @classmethod
    def of(cls, device: torch.device) -> "Hardware":
        if device.type != "cuda":
            return cls(device.type, device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16")))
        with torch.cuda.device(device):
            return cls("cuda", torch.cuda.is_bf16_supported(including_emulation=False))

    def compute_type(self, precision: str) -> torch.dtype:
        """`auto` takes bf16 only where the hardware has it, since emulating it is slower than fp32."""
        return _DTYPES.get(precision, torch.bfloat16 if self.has_bf16 else torch.float32)

    def holds_16_bits(self, precision: str) -> bool:
        return self.kind == "cuda" and self.compute_type(precision) != torch.float32

    @property
    def batch_tokens(self) -> int:
        """Small batches stay in a CPU's cache, and large ones keep a GPU busy."""
        return 1024 if self.kind == "cpu" else 16_384

    @property
    def replays_dropout(self) -> bool:
        """Whether a forward pass that is run again for its gradient drops the same units."""
        return self.kind in ("cpu", "cuda")


def choose_device(name: str | None) -> torch.device:
    from sentence_transformers.util import get_device_name

    try:
        device = torch.device(name or get_device_name())
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise AgentIRError(
            f"encoder.device: '{name}' cannot be used ({cause}). Give cpu, cuda, cuda:1 or mps."
        ) from None
    return device


def narrow_exactly(backbone: Any) -> None:
    """Hold a checkpoint that was published in 16 bits in 16 bits. No weight is rounded, so no fingerprint changes."""
    weights = {name: weight for name, weight in backbone.named_parameters() if not is_adapter_weight(name)}
    used = [weight for name, weight in weights.items() if "pooler." not in name]
    for dtype in (torch.bfloat16, torch.float16):
        if all(torch.equal(weight, weight.to(dtype).float()) for weight in used):
            for weight in weights.values():
                weight.data = weight.data.to(dtype)
            return


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    is_reduced = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_reduced else None, enabled=is_reduced)


def recomputed(forward: Callable[[list[int]], Any], batch: list[int], device: torch.device) -> Any:
    """Keeps no activations. The batch is run again when its gradient is needed."""
    on_device = torch.empty(0, device=device)  # tells `checkpoint` whose random state to replay
    return checkpoint(lambda _: forward(batch), on_device, use_reentrant=False)
