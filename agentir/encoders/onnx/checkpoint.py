"""Reads a sentence-transformers folder, if it is one of the plain kind that `architectures` can run."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from agentir.encoders.onnx.architectures import architecture_of
from agentir.encoders.onnx.model import POOLINGS
from agentir.util.storage import write_json

_MODEL_FILES = ("model.safetensors", "config.json", "modules.json", "sentence_bert_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_PLAIN_MODULES = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
_PLAIN_INPUT_KEYS = {"max_seq_length", "transformer_task", "modality_config", "module_output_name"}
_OLDER_POOLING_KEYS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class Checkpoint:
    """The file of weights stays open, so a server goes on if its run is replaced."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.config = self._read("config.json")
        self.architecture = architecture_of(self.config)
        self.options = self._read("config_sentence_transformers.json")
        self._modules = self._read("modules.json")
        self._input = self._read("sentence_bert_config.json")
        self._tokenizer = self._read("tokenizer_config.json")
        pooling = self._read(f"{self._modules[1]['path']}/config.json")
        older = [_OLDER_POOLING_KEYS.get(key, key) for key in pooling if "pooling_mode_" in key and pooling[key]]
        self.pooling: str = pooling.get("pooling_mode") or "+".join(older)
        self.pools_the_prompt: bool = pooling.get("include_prompt", True)
        self._weights = safe_open(folder / "model.safetensors", "numpy", backend="pread")

    @classmethod
    def open(cls, name: str) -> "Checkpoint | None":
        """None for any other model, or a damaged one. sentence-transformers then loads it, or says what is wrong."""
        with suppress(OSError, ValueError, LookupError, SafetensorError):
            checkpoint = cls(Path(name) if Path(name).is_dir() else _downloaded(name))
            return checkpoint if checkpoint._is_plain() else None
        return None

    @property
    def own_length(self) -> int | None:
        return self._input.get("max_seq_length") or self._tokenizer.get("model_max_length")

    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def weight(self, name: str) -> np.ndarray:
        if self._weights.get_slice(name).get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401  teaches numpy the type
        return self._weights.get_tensor(name).astype(np.float32, copy=False)

    def weight_names(self) -> list[str]:
        """Those that make the vectors."""
        names = self._weights.keys()
        return [name for name in names if name.endswith((".weight", ".bias")) and not name.startswith("pooler.")]

    def can_be_copied(self, tokens: int) -> bool:
        """Whether, as it is, it gives unit vectors in fp32 for texts of this length."""
        is_fp32 = all(self._weights.get_slice(name).get_dtype() == "F32" for name in self.weight_names())
        has_usual_modules = [module["path"] for module in self._modules] == ["", "1_Pooling", "2_Normalize"]
        return is_fp32 and has_usual_modules and tokens <= (self.own_length or 0) and self._folder.is_dir()

    def copy_to(self, folder: Path, prompts: Mapping[str, str]) -> None:
        for name in (*_MODEL_FILES, *_TOKENIZER_FILES, "1_Pooling/config.json", "2_Normalize/config.json"):
            if (self._folder / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._folder / name, folder / name)
        own = {"prompts": prompts, "default_prompt_name": None, "similarity_fn_name": "cosine"}
        write_json(folder / "config_sentence_transformers.json", self.options | own)

    def _is_plain(self) -> bool:
        return bool(
            self.architecture
            and self.architecture.first_weight in self.weight_names()
            and [module["type"].rpartition(".")[2] for module in self._modules] in _PLAIN_MODULES
            and self.pooling in POOLINGS
            and {key for key, value in self._input.items() if value} <= _PLAIN_INPUT_KEYS
            and "message" not in self._input.get("modality_config", ())
            and self._tokenizer.get("truncation_side", "right") == "right"
            and (self._folder / "tokenizer.json").is_file()
            and not (self.options.get("truncate_dim") or "auto_map" in self.config)
        )

    def _read(self, name: str) -> Any:
        path = self._folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}


def _downloaded(name: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(name, "modules.json")
    if not isinstance(path, str):
        raise FileNotFoundError(name)
    return Path(path).parent
