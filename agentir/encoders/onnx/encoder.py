"""An encoder that starts quickly and in little memory. It loads torch only for what ONNX Runtime cannot do."""

import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from agentir.encoders.base import Task, normalized
from agentir.encoders.card import DocumentEncoding
from agentir.encoders.onnx.architectures import Architecture
from agentir.encoders.onnx.checkpoint import Checkpoint
from agentir.encoders.onnx.model import pooled_vectors
from agentir.encoders.pretrained import PretrainedEncoder, own_prefixes, weights_digest
from agentir.errors import AgentIRError
from agentir.settings import Context, EncoderSettings

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

_WORTH_LOADING_TORCH = 500  # documents, on a CPU that has bf16


class OnnxEncoder(PretrainedEncoder):
    def __init__(self, name: str, settings: EncoderSettings, checkpoint: Checkpoint) -> None:
        super().__init__(name, settings)
        self._checkpoint = checkpoint
        self._tokenizer = checkpoint.tokenizer()
        self._models: dict[bool, Architecture] = {}  # by whether they are in int8
        self._loading = threading.Lock()
        self.lock = nullcontext()  # neither its tokenizer nor its graph keeps any state
        options = checkpoint.options
        self._set_inputs(own_prefixes(name, options.get("prompts") or {}, options.get("default_prompt_name")))

    @classmethod
    def open(cls, name: str, settings: EncoderSettings) -> "OnnxEncoder | None":
        """None where the model, the settings or a GPU call for torch."""
        is_for_cpu = settings.device == "cpu" or not (settings.device or shutil.which("nvidia-smi"))
        is_in_16_bits = {settings.precision, settings.request_precision} & {"bf16", "fp16"}
        checkpoint = Checkpoint.open(name) if is_for_cpu and not is_in_16_bits else None
        if checkpoint is None or settings.pooling not in (None, checkpoint.pooling):
            return None
        encoder = cls(name, settings, checkpoint)
        return encoder if checkpoint.pools_the_prompt or not any(encoder.prefixes.values()) else None

    @property
    def dimension(self) -> int:
        return self._checkpoint.config["hidden_size"]

    @property
    def can_use_int8(self) -> bool:
        return True

    def trainable_copy(self) -> "LocalEncoder":
        from agentir.encoders.local import LocalEncoder

        # A model on the hub may have changed since this copy of it was downloaded.
        loaded = LocalEncoder(self.name, self.settings)
        if loaded.weights_fingerprint() != self.weights_fingerprint():
            raise AgentIRError(f"The model '{self.name}' changed while it was in use. Run the command again.")
        return loaded

    def count_tokens(self, texts: Sequence[str], task: Task) -> list[int]:
        return [len(self._tokenizer.encode(self.prefixes[task] + text)) for text in texts]

    def save(self, folder: Path, context: Context, documents: DocumentEncoding) -> None:
        if self._checkpoint.can_be_copied(max(self.max_tokens.values())):
            self._checkpoint.copy_to(folder, {str(task): prefix for task, prefix in self.prefixes.items()})
        else:
            self._in_torch.save_weights(folder)
        super().save(folder, context, documents)

    def _encode_documents(self, texts: Sequence[str], on_batch: Callable[[int], object] | None) -> np.ndarray:
        if self.settings.precision == "auto" and not self._int8 and len(texts) >= _WORTH_LOADING_TORCH and _has_bf16():
            return self._in_torch._encode_documents(texts, on_batch)
        return self._encode(texts, "document", self._int8, on_batch)

    def _encode_requests(self, texts: Sequence[str], precision: str) -> np.ndarray:
        return self._encode(texts, "query", precision == "int8")

    def _encode(
        self, texts: Sequence[str], task: Task, int8: bool, on_batch: Callable[[int], object] | None = None
    ) -> np.ndarray:
        vectors = np.empty((len(texts), self.dimension), dtype=np.float32)
        token_ids = [self._token_ids(text, task) for text in texts]
        for row, vector in enumerate(pooled_vectors(self._model(int8), self._checkpoint.pooling, token_ids)):
            vectors[row] = vector
            if on_batch:
                on_batch(1)
        return normalized(vectors)

    def _token_ids(self, text: str, task: Task) -> list[int]:
        encoding = self._tokenizer.encode(self.prefixes[task] + text, add_special_tokens=False)
        encoding.truncate(self.max_tokens[task] - self._tokenizer.num_special_tokens_to_add(False))
        return self._tokenizer.post_process(encoding).ids

    def _model(self, int8: bool) -> Architecture:
        checkpoint = self._checkpoint
        assert checkpoint.architecture
        with self._loading:
            if int8 not in self._models:
                self._models[int8] = checkpoint.architecture(checkpoint.config, checkpoint.weight, int8)
            return self._models[int8]

    @cached_property
    def _in_torch(self) -> "LocalEncoder":
        return self.trainable_copy()

    def _vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def _lengths(self, task: Task) -> tuple[int | None, int | None]:
        return self._checkpoint.own_length, self._checkpoint.config.get("max_position_embeddings")

    def _weights_digest(self) -> str:
        checkpoint = self._checkpoint
        pooling = [(checkpoint.pooling, checkpoint.pools_the_prompt)]
        return weights_digest(checkpoint.weight, checkpoint.weight_names(), pooling, self._vocabulary())


def _has_bf16() -> bool:
    """ONNX Runtime does not use it, and torch does."""
    details = Path("/proc/cpuinfo")
    return details.is_file() and "avx512_bf16" in details.read_text()
