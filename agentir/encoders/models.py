"""Loads a sentence-transformers model, and finds the device, precision and prefixes that suit it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from sentence_transformers.util import is_sentence_transformer_model

from agentir.encoders.adapters import is_adapter_weight
from agentir.encoders.devices import Hardware, choose_device, narrow_exactly
from agentir.encoders.onnx.model import POOLINGS
from agentir.encoders.pretrained import weights_digest
from agentir.errors import AgentIRError
from agentir.settings import EncoderSettings


def load_model(name: str, config: EncoderSettings, kind: Any = SentenceTransformer) -> Any:
    """`kind` is a model class of sentence-transformers.

    Weights are read in fp32, since reading in 16 bits would round an adapter or a head that was saved in 32.
    """
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise AgentIRError(f"{name}: no such model folder. Give --model a folder or a Hugging Face name.")
    transformers.logging.disable_progress_bar()
    device = choose_device(config.device)
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and texts come in hundreds
    loading: dict[str, Any] = {"dtype": torch.float32, "use_safetensors": None if config.allow_pickle else True}
    loading |= {"attn_implementation": config.attention} if config.attention else {}
    try:
        with memory_advice("Choose a smaller model, or another encoder.device."):
            model = kind(
                name,
                device="cpu",
                trust_remote_code=config.trust_remote_code,
                model_kwargs=loading,
            )
            if Hardware.of(device).holds_16_bits(config.precision) and model.transformers_model is not None:
                narrow_exactly(model.transformers_model)
            model.to(device)
    except AgentIRError:
        raise
    except Exception as error:  # the hub, transformers and safetensors each raise their own types
        cause = str(error).strip().partition("\n")[0]
        raise AgentIRError(
            f"Cannot load the model '{name}': {cause} Check the name. A model with its own "
            "code needs encoder.trust_remote_code, and one with no safetensors file needs encoder.allow_pickle."
        ) from None
    for module in model if config.pooling else ():
        if hasattr(module, "pooling_mode"):
            module.pooling_mode = config.pooling
    _prepare_decoder(model)
    return model.eval()


def _prepare_decoder(model: Any) -> None:
    tokenizer = model.tokenizer
    if getattr(tokenizer, "pad_token", "") is None:
        tokenizer.pad_token = tokenizer.eos_token
    if _pooling(model)[:1] == [("lasttoken", True)] and _is_causal(model.transformers_model):
        # No token sees the padding after it, so no mask is needed. Any mask would rule out flash attention.
        tokenizer.padding_side = "right"
        backbone = model.transformers_model
        backbone.forward = partial(_without_mask, backbone.forward)  # sentence-transformers would go round a hook


def _is_causal(backbone: Any) -> bool:
    if backbone is None or not getattr(backbone.config, "is_causal", True):
        return False
    has_own_code = not type(backbone).__module__.startswith("transformers.")
    layers = [module.is_causal for module in backbone.modules() if hasattr(module, "is_causal")]
    return bool(layers) and all(layers) and not has_own_code


def _without_mask(forward: Callable[..., Any], *inputs: Any, attention_mask: Any = None, **options: Any) -> Any:
    is_padded_at_the_end = attention_mask is not None and attention_mask.ndim == 2 and attention_mask[:, 0].all()
    return forward(*inputs, attention_mask=None if is_padded_at_the_end else attention_mask, **options)


def guessed_chat_template(name: str, model: SentenceTransformer) -> Any:
    """How sentence-transformers would wrap texts in a chat template that the model's makers never asked for."""
    modalities = getattr(model[0], "modality_config", {})
    is_guessed = {"text", "message"} <= set(modalities) and not is_sentence_transformer_model(name)
    return modalities["message"] if is_guessed else None


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turn a failed allocation into an error that names the settings to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        failed = re.search("out of memory|can't allocate memory|not enough memory", str(error))
        if not (failed or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise AgentIRError(f"Out of memory. {remedy}") from None


def input_module(model: Any, task: str) -> Any:
    """The module that tokenizes a task's texts. A Router has one for each."""
    routes = getattr(model[0], "sub_modules", None)
    if not routes:
        return model[0]
    return (routes[task] if task in routes else next(iter(routes.values())))[0]


def most_tokens(module: Any) -> int | None:
    """RoBERTa and its kin count positions from just after the padding id."""
    backbone = getattr(module, "auto_model", None)
    positions = getattr(getattr(backbone, "config", None), "max_position_embeddings", None)
    if not positions:
        return None
    tables = (each for name, each in module.named_modules() if name.endswith(".position_embeddings"))
    padding = getattr(next(tables, None), "padding_idx", None)
    return positions if padding is None else positions - padding - 1


def plain_pooling(model: Any, prefixes: Iterable[str] = ("any",)) -> bool:
    """Whether the model tokenizes a text as it is, and then takes its first token or the mean of them all."""
    if len(model) < 2 or (type(model[0]), type(model[1])) != (Transformer, Pooling):
        return False
    changes_text = model[0].processing_kwargs or "message" in model[0].modality_config
    return model[1].pooling_mode in POOLINGS and (model[1].include_prompt or not any(prefixes)) and not changes_text


def model_digest(model: SentenceTransformer, with_adapter: bool = True) -> str:
    """BERT's pooler is left out. It plays no part in the vectors, and is made up when a checkpoint has none."""
    weights = dict(model.named_parameters())
    names = [name for name in weights if ".pooler." not in name and (with_adapter or not is_adapter_weight(name))]
    truncation = [model.truncate_dim] if model.truncate_dim else []
    others = (_pooling(model), model.tokenizer.get_vocab(), *truncation)
    return weights_digest(lambda name: weights[name].detach().cpu().float().contiguous().numpy(), names, *others)


def _pooling(model: SentenceTransformer) -> list[tuple[str, bool]]:
    return [(module.pooling_mode, module.include_prompt) for module in model if hasattr(module, "pooling_mode")]
