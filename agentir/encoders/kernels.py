"""Linear layers for inference on a CPU, each in the library that runs its type fastest."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as functional
from torch import Tensor

Product = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 512


def fused_linear(layers: Sequence[torch.nn.Linear], dtype: torch.dtype, gelu: bool = False) -> Product:
    """One product that gives the outputs of `layers` side by side."""
    weight, bias = (torch.cat([getattr(layer, name).detach() for layer in layers]) for name in ("weight", "bias"))
    if dtype == torch.int8:
        product = _int8_product(weight, bias)
    elif has_onednn() and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        # Left to itself, torch would use MKL, which is slow on AMD, and lay the weights out again for every batch.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), _TYPICAL_ROWS)
        bias = bias.to(dtype)
        after: tuple[str, list, str] = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, *after)
    else:
        product = _plain_product(weight.to(dtype), bias.to(dtype))
    return (lambda x: torch.ops.aten.gelu_(product(x))) if gelu else product


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _plain_product(weight: Tensor, bias: Tensor) -> Product:
    return lambda x: functional.linear(x, weight, bias)


def _int8_product(weight: Tensor, bias: Tensor) -> Product:
    """Each token has its own scale, so an outlier harms no other token, and a vector does not vary with its batch.

    Weights get 7 bits, because without VNNI the CPU adds pairs of products in 16 bits, which 8 would overflow.
    """
    scales = weight.abs().amax(1).clamp_min(1e-12) / 63
    rounded = (weight / scales[:, None]).round()
    packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
    sums = rounded.sum(1) * scales
    unscaled = (1.0, 0, packed, scales, torch.zeros(len(weight), dtype=torch.long), None, 1.0, 0, torch.float32)

    def product(x: Tensor) -> Tensor:
        low = x.amin(1, keepdim=True)
        step = (x.amax(1, keepdim=True) - low).div_(255.9).clamp_min_(1e-12)
        codes = (x - low).mul_(1 / step).to(torch.uint8)  # x is about low + (code + 0.5) * step
        out = torch.ops.onednn.qlinear_pointwise(codes, *unscaled, "none", [], "")
        return torch.addcmul(bias, out, step, out=out).addcmul_(low + step / 2, sums)

    return product
