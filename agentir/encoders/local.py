"""A sentence-transformers model, run in this process."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from sentence_transformers.sentence_transformer.modules import Normalize
from sentence_transformers.util import batch_to_device
from tokenizers import Tokenizer

from agentir.encoders.adapters import has_adapter, without_adapter
from agentir.encoders.base import Task, TextEncoder, packed_batches, token_batches
from agentir.encoders.card import DocumentEncoding
from agentir.encoders.devices import Hardware, autocast, recomputed
from agentir.encoders.models import (
    guessed_chat_template,
    input_module,
    load_model,
    memory_advice,
    model_digest,
    most_tokens,
    plain_pooling,
)
from agentir.encoders.onnx.architectures import Architecture, architecture_of
from agentir.encoders.onnx.model import pooled_vectors
from agentir.encoders.packed import PackedBert, after_pooling, can_pack, fair_share, on_each_core
from agentir.encoders.pretrained import PretrainedEncoder, own_prefixes
from agentir.encoders.remembered import RememberedVectors
from agentir.errors import AgentIRError
from agentir.settings import Context, EncoderSettings


class LocalEncoder(PretrainedEncoder):
    def __init__(self, name: str, settings: EncoderSettings) -> None:
        super().__init__(name, settings)
        self.model = load_model(name, settings)
        self.dtype = Hardware.of(self.device).compute_type(settings.precision)
        self.adapts_queries_only = bool(self.card and self.card.tunes_queries_only and has_adapter(self.model))
        self._batch_tokens = settings.batch_tokens or Hardware.of(self.device).batch_tokens
        self._chat_template = guessed_chat_template(name, self.model)
        if self._chat_template:
            self._unwrap(True)
        self._set_inputs(own_prefixes(name, self.model.prompts, self.model.default_prompt_name))

    @property
    def device(self) -> torch.device:
        """Asked each time, since the trainer may move the model."""
        return self.model.device

    @property
    def dimension(self) -> int:
        return self.model.get_embedding_dimension()

    @property
    def can_use_int8(self) -> bool:
        return bool(self._architecture()) and not has_adapter(self.model)

    def trainable_copy(self) -> "LocalEncoder":
        twin = self._twin()
        TextEncoder.__init__(twin, self.name, self.card)
        twin.model = copy.deepcopy(self.model)
        twin.weights_changed()
        return twin

    def _encode_requests(self, texts: Sequence[str], precision: str) -> np.ndarray:
        """On a CPU, `precision` decides. On a GPU, requests are encoded as documents are."""
        if precision == "int8" and self.can_use_int8:
            return self._encode_in_int8(texts, "query")
        on_cpu = torch.bfloat16 if precision == "bf16" else torch.float32
        return self._encode(texts, "query", on_cpu if self.device.type == "cpu" else self.dtype)

    def _encode_documents(self, texts: Sequence[str], on_batch: Callable[[int], object] | None) -> np.ndarray:
        if not self._int8:
            with without_adapter(self.model) if self.adapts_queries_only else nullcontext():
                return self._encode(texts, "document", self.dtype, on_batch)
        if not (self.can_use_int8 or (self._architecture() and self.adapts_queries_only)):
            raise AgentIRError(
                "int8 needs a BERT or ModernBERT model, such as MiniLM or E5, on a CPU. Set encoder.precision=auto."
            )
        vectors = self._encode_in_int8(texts, "document")
        if on_batch:
            on_batch(len(texts))
        return vectors

    def embed(self, texts: Sequence[str], task: Task, *, recompute: bool = False) -> torch.Tensor:
        """Unit vectors to take gradients through.

        With `recompute`, this is gradient caching: no batch keeps its activations, and each is run again,
        with the same dropout, once the gradient of its vectors is known.
        """
        batches, forward = self._plan(texts, task, self.dtype, training=True)
        parts = [recomputed(forward, batch, self.device) if recompute else forward(batch) for batch in batches]
        return _in_text_order(parts, batches)

    def recognise(self, earlier: DocumentEncoding) -> None:
        """An earlier release wrapped this model's texts in its chat template, and its vectors go on needing that."""
        if self._chat_template and not earlier.unwrapped:
            self._unwrap(False)
            self._unwrap(self.document_encoding(earlier.int8).fingerprint != earlier.fingerprint)

    def _unwrap(self, unwrapped: bool) -> None:
        modalities = self.model[0].modality_config
        modalities.pop("message", None)
        if not unwrapped:
            modalities["message"] = self._chat_template
        self._unwrapped = unwrapped
        vars(self).pop("_template_tokens", None)

    def weights_fingerprint(self) -> str:
        """Unlike the documents' fingerprint, this always takes in the adapter."""
        return model_digest(self.model) if self.adapts_queries_only else self.document_encoding().fingerprint

    def weights_changed(self) -> None:
        self._digest = ""
        self.can_travel = False
        self.remembered = RememberedVectors()
        vars(self).pop("_int8_model", None)

    def save(self, folder: Path, context: Context, documents: DocumentEncoding) -> None:
        self.save_weights(folder)
        super().save(folder, context, documents)

    def save_weights(self, folder: Path) -> None:
        """Save a model whose plain `encode_query` gives the vectors that we do."""
        if not isinstance(self.model[-1], Normalize):
            self.model.append(Normalize())
        self.model.prompts = dict(self.prefixes)
        self.model.default_prompt_name = None
        self.model.similarity_fn_name = "cosine"
        for task, needed in self.max_tokens.items():
            module = input_module(self.model, task)
            if needed > module.max_seq_length:
                module.max_seq_length = needed
        self.model.save(str(folder), create_model_card=False)

    def _encode(
        self, texts: Sequence[str], task: Task, dtype: torch.dtype, on_batch: Callable[[int], object] | None = None
    ) -> np.ndarray:
        batches, forward = self._plan(texts, task, dtype)
        parts = []
        run = on_each_core if can_pack(self.model) else map
        with memory_advice(f"Lower encoder.batch_tokens or encoder.{task}_tokens."):
            for part in run(torch.inference_mode()(forward), batches):
                parts.append(part)
                if on_batch:
                    on_batch(len(part))
        return _in_text_order(parts, batches).cpu().numpy()

    @torch.inference_mode()
    def _encode_in_int8(self, texts: Sequence[str], task: Task) -> np.ndarray:
        pooled = pooled_vectors(self._int8_model, self.model[1].pooling_mode, self._token_ids(texts, task))
        vectors = after_pooling(self.model, torch.from_numpy(np.stack(list(pooled))))
        return torch.nn.functional.normalize(vectors[:, : self.model.truncate_dim]).numpy()

    @cached_property
    def _int8_model(self) -> Architecture:
        """A copy of the weights, without any adapter, in ONNX Runtime."""
        backbone = self.model.transformers_model
        weights = {name.replace(".base_layer", ""): weight for name, weight in backbone.state_dict().items()}
        architecture = self._architecture()
        assert architecture
        return architecture(backbone.config.to_dict(), lambda name: weights[name].float().numpy(), int8=True)

    def _architecture(self) -> type[Architecture] | None:
        is_plain = self.device.type == "cpu" and plain_pooling(self.model, self.prefixes.values())
        return architecture_of(self.model.transformers_model.config.to_dict()) if is_plain else None

    def _token_ids(self, texts: Sequence[str], task: Task) -> list[list[int]]:
        inputs = [self.prefixes[task] + text for text in texts]
        return self.model.tokenizer(inputs, truncation=True, max_length=self.max_tokens[task]).input_ids

    def _plan(
        self, texts: Sequence[str], task: Task, dtype: torch.dtype, training: bool = False
    ) -> tuple[list[list[int]], Callable[[list[int]], torch.Tensor]]:
        """Length-sorted batches of positions in `texts`, and the function that encodes one."""
        limit = self.max_tokens[task]
        prefix = self.prefixes[task]
        if can_pack(self.model):
            ids = self._token_ids(texts, task)
            budget = self._batch_tokens if training else min(self._batch_tokens, fair_share(sum(map(len, ids))))
            batches = packed_batches(list(map(len, ids)), budget)
            packed = PackedBert(self.model, few_shapes=dtype != torch.float32 and not training)

            def run(batch: list[int]) -> torch.Tensor:
                return packed([ids[position] for position in batch])
        else:
            batches = token_batches([min(n, limit) for n in self.count_tokens(texts, task)], self._batch_tokens)

            def run(batch: list[int]) -> torch.Tensor:
                features = self.model.preprocess([texts[i] for i in batch], prefix, task=task, max_length=limit)
                return self.model(batch_to_device(features, self.device), task=task)["sentence_embedding"]

        def forward(batch: list[int]) -> torch.Tensor:
            with autocast(self.device, dtype):
                return run(batch)[:, : self.model.truncate_dim].float()

        return batches, forward

    def count_tokens(self, texts: Sequence[str], task: Task) -> list[int]:
        tokenizer = input_module(self.model, task).tokenizer
        inputs = [self.prefixes[task] + text for text in texts]
        if isinstance(tokenizer, Tokenizer):  # static embedding models
            return [len(encoding) for encoding in tokenizer.encode_batch(inputs)]
        added = self._template_tokens[task]
        return [len(ids) + added for ids in tokenizer(inputs, truncation=False, verbose=False)["input_ids"]]

    @cached_property
    def _template_tokens(self) -> dict[Task, int]:
        """What sentence-transformers adds to each text of a model that has a chat template."""
        if "message" not in getattr(self.model[0], "modality_config", ()):
            return dict.fromkeys(self.prefixes, 0)
        return {
            task: self.model.preprocess(["a"], prefix, task=task)["input_ids"].numel()
            - len(self.model.tokenizer(f"{prefix}a").input_ids)
            for task, prefix in self.prefixes.items()
        }

    def _lengths(self, task: Task) -> tuple[int | None, int | None]:
        module = input_module(self.model, task)
        return module.max_seq_length, most_tokens(module)

    def _vocabulary(self) -> dict[str, int]:
        return input_module(self.model, "document").tokenizer.get_vocab()

    def _weights_digest(self) -> str:
        return model_digest(self.model, with_adapter=not self.adapts_queries_only)


def _in_text_order(parts: Sequence[torch.Tensor], batches: Sequence[Sequence[int]]) -> torch.Tensor:
    order = torch.tensor([position for batch in batches for position in batch], device=parts[0].device)
    return torch.nn.functional.normalize(torch.cat(list(parts)))[order.argsort()]
