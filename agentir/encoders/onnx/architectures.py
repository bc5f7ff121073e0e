"""Each architecture's layers as an ONNX graph over a checkpoint's own weights. The graph reads one text at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from agentir.encoders.onnx.graph import Graph, Value

Config = Mapping[str, Any]  # a checkpoint's config.json
Weights = Callable[[str], np.ndarray]  # by their names in the checkpoint

_ATTENTION = "com.microsoft.MultiHeadAttention"
_BLOCK = 128  # tokens that attend together in a sliding layer


class Architecture(ABC):
    first_weight: str  # a checkpoint without it names its weights in some other way

    def __init__(self, config: Config, weights: Weights, int8: bool) -> None:
        self._config = config
        self._weights = weights
        self._heads = config["num_attention_heads"]
        self._tokens = weights(self.first_weight)
        graph = Graph(int8)
        self._session = graph.session(self._layers(graph, graph.input("embeddings")))

    def __call__(self, token_ids: Sequence[int]) -> np.ndarray:
        """Give each token's vector."""
        return self._session.run(None, self._inputs(self._tokens[token_ids]))[0][0]

    @staticmethod
    @abstractmethod
    def is_usual(config: Config) -> bool:
        """Whether the config asks for nothing that the graph lacks."""

    @abstractmethod
    def _layers(self, graph: Graph, embeddings: Value) -> Value: ...

    @abstractmethod
    def _inputs(self, embeddings: np.ndarray) -> dict[str, np.ndarray]: ...


class Bert(Architecture):
    first_weight = "embeddings.word_embeddings.weight"

    @staticmethod
    def is_usual(config: Config) -> bool:
        has_usual_positions = config.get("position_embedding_type", "absolute") == "absolute"
        return config.get("hidden_act") == "gelu" and has_usual_positions and not config.get("is_decoder")

    def _layers(self, graph: Graph, embeddings: Value) -> Value:
        first_segment = self._weights("embeddings.token_type_embeddings.weight")[0]
        self._positions = self._weights("embeddings.position_embeddings.weight") + first_segment
        epsilon = self._config.get("layer_norm_eps", 1e-12)

        def weight_and_bias(name: str) -> tuple[np.ndarray, np.ndarray]:
            return self._weights(f"{name}.weight"), self._weights(f"{name}.bias")

        def linear(x: Value, name: str) -> Value:
            return graph.linear(x, *weight_and_bias(name))

        def output(x: Value, residual: Value, name: str) -> Value:
            inputs = (linear(x, f"{name}.dense"), residual, *weight_and_bias(f"{name}.LayerNorm"))
            return graph.node("com.microsoft.SkipLayerNormalization", *inputs, epsilon=epsilon)

        hidden = graph.node("LayerNormalization", embeddings, *weight_and_bias("embeddings.LayerNorm"), epsilon=epsilon)
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            projected = [linear(hidden, f"{layer}.attention.self.{part}") for part in ("query", "key", "value")]
            attended = graph.node(_ATTENTION, *projected, num_heads=self._heads)
            hidden = output(attended, hidden, f"{layer}.attention.output")
            expanded = graph.node("com.microsoft.Gelu", linear(hidden, f"{layer}.intermediate.dense"))
            hidden = output(expanded, hidden, f"{layer}.output")
        return hidden

    def _inputs(self, embeddings: np.ndarray) -> dict[str, np.ndarray]:
        return {"embeddings": (embeddings + self._positions[: len(embeddings)])[None]}


class ModernBert(Architecture):
    first_weight = "embeddings.tok_embeddings.weight"

    @staticmethod
    def is_usual(config: Config) -> bool:
        has_biases = any(config.get(name) for name in ("attention_bias", "mlp_bias", "norm_bias"))
        is_scaled = config.get("rope_scaling") or any(
            rope["rope_type"] != "default" for rope in config.get("rope_parameters", {}).values()
        )
        return config.get("hidden_activation") in ("gelu", "silu") and not (has_biases or is_scaled)

    def _layers(self, graph: Graph, embeddings: Value) -> Value:
        def normalized(x: Value, name: str) -> Value:
            weight = self._weights(f"{name}.weight")
            return graph.node("LayerNormalization", x, weight, epsilon=self._config["norm_eps"])

        def linear(x: Value, name: str, outputs: int = 1) -> list[Value]:
            return [graph.linear(x, weight) for weight in np.split(self._weights(f"{name}.weight"), outputs)]

        hidden = normalized(embeddings, "embeddings.norm")
        for number, kind in enumerate(self._layer_kinds()):
            layer = f"layers.{number}"
            x = normalized(hidden, f"{layer}.attn_norm") if number else hidden
            attended = self._attention(graph, kind, *linear(x, f"{layer}.attn.Wqkv", outputs=3))
            hidden = graph.node("Add", hidden, *linear(attended, f"{layer}.attn.Wo"))
            expanded, gate = linear(normalized(hidden, f"{layer}.mlp_norm"), f"{layer}.mlp.Wi", outputs=2)
            gated = graph.node("Mul", self._activated(graph, expanded), gate)
            hidden = graph.node("Add", hidden, *linear(gated, f"{layer}.mlp.Wo"))
        return normalized(hidden, "final_norm")

    def _activated(self, graph: Graph, x: Value) -> Value:
        if self._config["hidden_activation"] == "gelu":
            return graph.node("com.microsoft.Gelu", x)
        return graph.node("com.microsoft.QuickGelu", x, alpha=1.0)  # which is SiLU

    def _attention(self, graph: Graph, kind: str, query: Value, key: Value, value: Value) -> Value:
        rotation = (np.array([0]), graph.input(f"{kind}_cos"), graph.input(f"{kind}_sin"))
        query = graph.node("com.microsoft.RotaryEmbedding", query, *rotation, num_heads=self._heads)
        key = graph.node("com.microsoft.RotaryEmbedding", key, *rotation, num_heads=self._heads)
        if kind == "full_attention":
            return graph.node(_ATTENTION, query, key, value, num_heads=self._heads)

        def tokens_of(x: Value, positions: str) -> Value:
            rows = graph.node("Reshape", x, np.array([-1, self._config["hidden_size"]]))
            return graph.node("Gather", rows, graph.input(positions, "int64"))

        blocks = (tokens_of(query, "attending"), tokens_of(key, "attended"), tokens_of(value, "attended"))
        attended = graph.node(_ATTENTION, *blocks, "", "", graph.input("window"), num_heads=self._heads)
        return tokens_of(attended, "positions")

    def _inputs(self, embeddings: np.ndarray) -> dict[str, np.ndarray]:
        inputs = {"embeddings": embeddings[None]}
        head_width = self._config["hidden_size"] // self._heads
        for kind in set(self._layer_kinds()):
            frequencies = self._rope_theta(kind) ** -(np.arange(0, head_width, 2) / head_width)
            angles = np.outer(np.arange(len(embeddings)), frequencies)
            inputs[f"{kind}_cos"] = np.cos(angles).astype(np.float32)
            inputs[f"{kind}_sin"] = np.sin(angles).astype(np.float32)
            if kind != "full_attention":
                inputs |= _sliding_blocks(len(embeddings), self._config["local_attention"] // 2)
        return inputs

    # transformers 5 names these two settings differently from the published checkpoints.

    def _layer_kinds(self) -> list[str]:
        return self._config.get("layer_types") or [
            "sliding_attention" if number % self._config["global_attn_every_n_layers"] else "full_attention"
            for number in range(self._config["num_hidden_layers"])
        ]

    def _rope_theta(self, kind: str) -> float:
        if "rope_parameters" in self._config:
            return self._config["rope_parameters"][kind]["rope_theta"]
        return self._config["global_rope_theta" if kind == "full_attention" else "local_rope_theta"]


def _sliding_blocks(length: int, reach: int) -> dict[str, np.ndarray]:
    """Cut a text into blocks, each with the tokens in its reach, so that the cost grows only as the length does."""
    starts = np.arange(0, length, _BLOCK)[:, None]
    attending = (starts + np.arange(min(_BLOCK, length))).clip(max=length - 1)
    width = min(_BLOCK + 2 * reach, length)
    attended = (starts - reach).clip(0, length - width) + np.arange(width)
    is_far = np.abs(attending[:, None, :, None] - attended[:, None, None, :]) > reach
    window = np.where(is_far, np.float32(-1e9), np.float32(0))
    return {"attending": attending, "attended": attended, "window": window, "positions": np.arange(length)[None]}


def architecture_of(config: Config) -> type[Architecture] | None:
    kinds: dict[str, type[Architecture]] = {"bert": Bert, "modernbert": ModernBert}
    kind = kinds.get(config.get("model_type", ""))
    return kind if kind and kind.is_usual(config) else None
