"""LoRA adapters, which sit inside the base model so that memory holds its weights once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentir.errors import AgentIRError
from agentir.settings import TrainSettings


def is_adapter_weight(name: str) -> bool:
    return ".lora_" in name


def has_adapter(model: Any) -> bool:
    return bool(getattr(model.transformers_model, "peft_config", None))


def add_adapter(model: Any, config: TrainSettings) -> None:
    """Leave only an adapter trainable: a new one, or the one that the model came with."""
    if hasattr(model[0], "sub_modules"):
        raise AgentIRError("A model with a Router cannot be loaded with an adapter. Leave train.lora_rank out.")
    if not has_adapter(model):
        from peft import LoraConfig

        lora = LoraConfig(
            r=config.lora_rank or 1,
            lora_alpha=config.lora_alpha,  # type: ignore[arg-type]
            lora_dropout=config.lora_dropout,
            target_modules=config.lora_modules or "all-linear",
        )
        try:
            model.add_adapter(lora)
        except ValueError as error:
            raise AgentIRError(f"Cannot add a LoRA adapter: {error} Check train.lora_modules.") from None
        for added in model.transformers_model.peft_config.values():
            base = added.base_model_name_or_path or ""
            if Path(base).is_dir():
                added.base_model_name_or_path = str(Path(base).resolve())
    for name, parameter in model.named_parameters():
        if parameter.requires_grad_(is_adapter_weight(name)).requires_grad:
            parameter.data = parameter.data.float()  # small updates would be rounded away in 16 bits


def merge_adapter(model: Any) -> None:
    """Fold the adapter into the weights, which leaves a plain model."""
    from peft.tuners.lora import LoraLayer

    base = model.float().transformers_model
    for name, layer in list(base.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            base.set_submodule(name, layer.get_base_layer())
    del base.peft_config
    base._hf_peft_config_loaded = False  # or transformers would still save an adapter
    model.requires_grad_(True)


@contextmanager
def without_adapter(model: Any) -> Iterator[None]:
    model.disable_adapters()
    try:
        yield
    finally:
        model.enable_adapters()
