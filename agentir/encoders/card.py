"""What a tuned model and an index record about how their text is encoded."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentir.runs.version import published
from agentir.settings import Context
from agentir.util.storage import read_stored

CARD_FILE = "agentir.json"
OWN_ENCODER = "python:"  # starts the name of an encoder that a user handed in


class Hosting(Struct, frozen=True, omit_defaults=True):
    """Where a hosted model is. `probe` starts its vector of a fixed text, which shows if the model is ever changed."""

    url: str
    api_key_env: str
    dimensions: int | None
    probe: tuple[float, ...]
    input_types: list[str] | None = None


class DocumentEncoding(Struct, frozen=True):
    """How document vectors are made. Equal fingerprints mean interchangeable vectors."""

    model: str
    prefix: str
    max_tokens: int
    fingerprint: str
    pooling: str | None = None  # only where the user overrode the model's own
    int8: bool = False
    hosting: Hosting | None = None
    unwrapped: bool = False  # True where sentence-transformers, left to itself, would add a chat template

    @property
    def settings(self) -> dict[str, Any]:
        """The `encoder` settings that give these vectors again."""
        settings = {"document_prefix": self.prefix, "document_tokens": self.max_tokens, "pooling": self.pooling}
        if self.hosting:
            settings |= {
                name: getattr(self.hosting, name) for name in ("url", "api_key_env", "dimensions", "input_types")
            }
        return settings | ({"precision": "int8"} if self.int8 else {})


class ModelCard(Struct, frozen=True, tag_field="format", tag="agentir.model.v1"):
    context: Context
    template: str
    query_prefix: str
    query_tokens: int
    documents: DocumentEncoding
    fusion: dict[str, Any] | None = None  # only where the model has no recipe of its own
    request_precision: str = "fp32"  # the one that the ranker was fitted and measured with

    @property
    def tunes_queries_only(self) -> bool:
        return self.documents.model != "./"


def read_card(model: str) -> ModelCard | None:
    """The card of a model that agentir tuned. Other models have none."""
    path = Path(model, CARD_FILE)
    return read_stored(path, ModelCard) if path.is_file() else None


def store_model_name(model: str, folder: Path) -> str:
    """How `folder` refers to a model: a neighbour by relative path, so that the two can move together."""
    if not Path(model).is_dir():
        return model
    path = published(Path(model).resolve())
    folder = published(folder.resolve())
    return f"./{Path(os.path.relpath(path, folder)).as_posix()}" if path.is_relative_to(folder.parent) else str(path)


def resolve_model_name(stored: str, folder: Path) -> str:
    """Undo `store_model_name`."""
    if not stored.startswith("./"):
        return stored
    origin = published(folder.resolve()) if stored.startswith("./..") else folder
    return str((origin / stored).resolve())


def document_model(model: str) -> str:
    """The model that encodes documents for `model`. For a tuned query tower, that is its base."""
    card = read_card(model)
    return resolve_model_name(card.documents.model, Path(model)) if card else model
