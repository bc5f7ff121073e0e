"""Runs an `Objective` in the transformers trainer, which brings the optimiser, loggers and multi-process training."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from agentir.encoders.adapters import add_adapter, has_adapter, merge_adapter
from agentir.encoders.devices import Hardware
from agentir.encoders.local import LocalEncoder
from agentir.encoders.models import memory_advice
from agentir.encoders.reader import Reader
from agentir.errors import AgentIRError
from agentir.finetune import processes
from agentir.finetune.checkpoints import check_finite, latest_checkpoint, load_trained, save_trained
from agentir.fitting.options import FitOptions
from agentir.settings import TrainSettings
from agentir.util.progress import log, progress_bar
from agentir.util.storage import disk_advice

_TRAINED_FILE = "trained.safetensors"
_STEPS_BETWEEN_LOGS = 5
_LARGEST_TRAINED_VOCABULARY = 10_000


def prepare(encoder: LocalEncoder, settings: TrainSettings, seed: int) -> None:
    """Decide which weights are trained, and how."""
    model = encoder.model
    torch.manual_seed(seed)
    if settings.lora_rank:
        add_adapter(model, settings)
    elif has_adapter(model):
        merge_adapter(model)
    else:
        model.float()
        _freeze_large_vocabulary(model)
    encoder.adapts_queries_only = bool(settings.lora_rank) and settings.towers == "query"
    for name, parameter in model.named_parameters():
        if ".pooler." in name:  # it gets no gradient, and the other processes would wait for one
            parameter.requires_grad_(False)
    if settings.checkpoint_layers:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if not keeps_dropout(settings, Hardware.of(encoder.device)):
        switch_dropout_off(model)


def _freeze_large_vocabulary(model: Any) -> None:
    """Few of its rows ever get a gradient, yet the optimiser would go through all of them at each step."""
    table = model.transformers_model and model.transformers_model.get_input_embeddings()
    if isinstance(table, torch.nn.Embedding) and table.num_embeddings > _LARGEST_TRAINED_VOCABULARY:
        table.requires_grad_(False)


def keeps_dropout(settings: TrainSettings, hardware: Hardware) -> bool:
    """Frozen vectors were made without it, and queries match them better so."""
    recomputes = settings.cache_gradients or settings.checkpoint_layers
    return settings.towers == "both" and (hardware.replays_dropout or not recomputes)


def switch_dropout_off(model: torch.nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def optimize(
    objective: Any, encoder: LocalEncoder | Reader, options: FitOptions, callbacks: Sequence[TrainerCallback] = ()
) -> None:
    """Train to the end, from the newest checkpoint if there is one. `objective` is a module with a `schedule`."""
    settings = options.train
    steps_per_epoch = objective.schedule.steps_per_epoch
    try:
        trainer = _Trainer(
            model=objective,
            args=_arguments(options, encoder, steps_per_epoch * settings.epochs),
            train_dataset=range(objective.schedule.batches_per_epoch * settings.epochs),
            callbacks=[*callbacks, _Steps(steps_per_epoch, saves=options.checkpoints is not None)],
        )
    except (RuntimeError, ValueError) as error:
        if not settings.loggers:
            raise
        raise AgentIRError(f"Cannot start train.loggers: {error}") from None
    trainer.remove_callback(PrinterCallback)
    resume = options.checkpoints and latest_checkpoint(options.checkpoints)
    if resume:
        log.info("Resuming from %s.", resume)
    logging.getLogger("transformers.trainer_utils").addFilter(_is_news)
    with memory_advice(_memory_remedy(settings)), disk_advice(options.checkpoints):
        trainer.train(resume_from_checkpoint=resume)
    encoder.model.eval()
    encoder.weights_changed()


def _is_news(record: logging.LogRecord) -> bool:
    """The trainer distrusts the file system whenever two checkpoints come within a second."""
    return "mtime" not in record.getMessage()


def _memory_remedy(settings: TrainSettings) -> str:
    unused = {
        "train.cache_gradients=true": not settings.cache_gradients,
        "train.checkpoint_layers=true": not settings.checkpoint_layers,
        "train.lora_rank=16": not settings.lora_rank,
    }
    first = "".join(f"Set {setting}. " for setting, helps in unused.items() if helps)
    return f"Try one of these. {first}Lower train.batch_size, encoder.batch_tokens or encoder.query_tokens."


def _arguments(options: FitOptions, encoder: LocalEncoder | Reader, steps: int) -> TrainingArguments:
    settings = options.train
    arguments = _Arguments(
        output_dir=str(options.checkpoints or "."),  # nothing is written there unless checkpoints are saved
        save_strategy="steps" if options.checkpoints else "no",
        max_steps=steps,
        per_device_train_batch_size=settings.rows_per_batch,
        gradient_accumulation_steps=settings.accumulation,
        learning_rate=settings.learning_rate,
        warmup_steps=settings.warmup_share,
        seed=options.seed,
        use_cpu=encoder.device.type == "cpu",
        fp16=encoder.dtype == torch.float16 and encoder.device.type == "cuda",  # for its loss scaling
        save_steps=settings.checkpoint_steps,
        save_total_limit=2,
        logging_steps=_STEPS_BETWEEN_LOGS,
        report_to=settings.loggers or "none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
        ddp_timeout=int(processes.PATIENCE.total_seconds()),
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # or one process would copy the model to every GPU
    arguments.own_device = encoder.device
    return arguments


class _Arguments(TrainingArguments):
    """Left to itself, the trainer would move the model to the first GPU."""

    own_device: torch.device | None = None

    @property
    def device(self) -> torch.device:
        return self.own_device or super().device


class _Trainer(Trainer):
    """Its data is batch numbers, the same on every process, and its checkpoints are sentence-transformers folders."""

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        self.accelerator.device_placement = False

    def get_train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_dataset, collate_fn=lambda numbers: {"number": numbers[0]})

    def _save(self, output_dir: str, state_dict: Any = None) -> None:
        check_finite(self.model)
        self.model.model.save(output_dir, create_model_card=False)
        save_trained(self.model, Path(output_dir, _TRAINED_FILE))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        load_trained(self.model, Path(resume_from_checkpoint, _TRAINED_FILE))

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Each batch seeds itself."""


class _Steps(TrainerCallback):
    def __init__(self, steps_per_epoch: int, saves: bool) -> None:
        self._steps_per_epoch = steps_per_epoch
        self._saves = saves

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = progress_bar("Training", state.max_steps - state.global_step, "steps")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()
        control.should_save |= self._saves and state.global_step % self._steps_per_epoch == 0

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
