"""Runs a BERT in torch on a CPU with no padding: a batch is one long row of tokens, split only for attention."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby
from typing import Any, TypeVar

import torch
import torch.nn.functional as functional
from torch import Tensor
from transformers import BertModel

from agentir.encoders.models import plain_pooling
from agentir.encoders.onnx.architectures import Bert

_ROW_STEP = 16  # oneDNN compiles a kernel for each shape that it meets, so batches are filled up to a multiple
T = TypeVar("T")
R = TypeVar("R")

_SMALLEST_BATCH = 256  # tokens; smaller products are slow


def can_pack(model: Any) -> bool:
    """Whether `PackedBert` computes just what this sentence-transformers model does."""
    if model.device.type != "cpu" or not plain_pooling(model):
        return False
    bert = model[0].auto_model
    return (
        type(bert) is BertModel
        and Bert.is_usual(vars(bert.config))
        and not any(getattr(layer, "gradient_checkpointing", False) for layer in bert.encoder.layer)
    )


class PackedBert:
    """It calls the model's own modules, so it can be trained."""

    def __init__(self, model: Any, few_shapes: bool = False) -> None:
        self._model = model
        self._few_shapes = few_shapes

    def __call__(self, token_ids: Sequence[Sequence[int]]) -> Tensor:
        """Texts of equal length should be neighbours, since they then share an attention call."""
        bert = self._model[0].auto_model
        count = len(token_ids)
        if self._few_shapes and (spare := -sum(map(len, token_ids)) % _ROW_STEP):
            token_ids = [*token_ids, [0] * spare]
        lengths = [len(ids) for ids in token_ids]
        groups = [(len(list(group)), length) for length, group in groupby(lengths)]
        tokens = torch.tensor([token for ids in token_ids for token in ids])[None]
        positions = torch.cat([torch.arange(length) for length in lengths])[None]
        hidden = bert.embeddings(tokens, torch.zeros_like(tokens), positions)[0]
        for layer in bert.encoder.layer:
            own = layer.attention.self
            projected = torch.cat([own.query(hidden), own.key(hidden), own.value(hidden)], dim=1)
            hidden = layer.attention.output(_attend(projected, groups, own), hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        texts = hidden.float().split(lengths)[:count]
        is_mean = self._model[1].pooling_mode == "mean"
        return after_pooling(self._model, torch.stack([text.mean(0) if is_mean else text[0] for text in texts]))


def after_pooling(model: Any, pooled: Tensor) -> Tensor:
    features = {"sentence_embedding": pooled}
    for module in list(model)[2:]:
        features = module(features)
    return features["sentence_embedding"]


def _attend(projected: Tensor, groups: Sequence[tuple[int, int]], attention: Any) -> Tensor:
    if projected.requires_grad:  # in bf16, the backward pass would compile new kernels for each length
        projected = projected.float()
    dropout = attention.dropout.p if attention.training else 0.0
    outputs = []
    for (count, length), part in zip(groups, projected.split([n * length for n, length in groups]), strict=True):
        query, key, value = part.view(count, length, 3, attention.num_attention_heads, -1).permute(2, 0, 3, 1, 4)
        with torch.autocast("cpu", enabled=False):
            mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        outputs.append(mixed.transpose(1, 2).reshape(count * length, -1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def fair_share(tokens: int) -> int:
    """A batch size that gives every core several batches, so that they finish together."""
    return max(_SMALLEST_BATCH, tokens // (4 * torch.get_num_threads()))


def on_each_core(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    cores = torch.get_num_threads()
    return _pool(cores).map(work, items) if 1 < cores <= len(items) else map(work, items)


@cache
def _pool(cores: int) -> ThreadPoolExecutor:
    all_started = threading.Barrier(cores)

    def take_one_core(_: int) -> None:
        torch.get_num_threads()  # a thread's first call copies the process's setting, which would undo the next
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(cores, thread_name_prefix="agentir-core")
    list(pool.map(take_one_core, range(cores)))
    torch.set_num_threads(cores)  # the workers also changed what new threads start with
    return pool
