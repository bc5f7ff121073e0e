"""What each stored result depends on. A result is reused only while its key is the same."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentir.commands.assembly import model_folder, query_model
from agentir.config import Config
from agentir.encoders.base import TextEncoder
from agentir.encoders.card import read_card
from agentir.formats.rows import labelled_episodes
from agentir.index.index import Index
from agentir.records import Example
from agentir.settings import Section
from agentir.util.storage import stream_digest, tree_digest

_CHANGE_NO_WEIGHT = {"loggers", "checkpoint_steps", "cache_gradients", "checkpoint_layers", "keep_better"}
_CHANGE_NO_VECTOR = {
    "context",
    "device",
    "attention",
    "batch_tokens",
    "trust_remote_code",
    "allow_pickle",
    "url",
    "api_key_env",
}


def model_key(model: str) -> str | None:
    """A model that agentir tuned can change under one name, and in more than its weights."""
    return tree_digest(Path(model)) if read_card(model) else None


def encoder_key(encoder: TextEncoder) -> list[Any]:
    """Name an encoder by its weights and settings, with the prefixes and lengths that it has resolved."""
    resolved = {"query_prefix", "document_prefix", "query_tokens", "document_tokens"}
    settings = encoder.settings.model_dump(exclude=_CHANGE_NO_VECTOR | resolved)
    return [encoder.weights_fingerprint(), encoder.prefixes, encoder.max_tokens, settings, model_key(encoder.name)]


def base_key(index: Index) -> list[Any]:
    """Name the retriever that training starts from."""
    return [index.stored.identity, encoder_key(index.encoder)]


def labels_key(base: Any, episodes: Any, config: Config) -> list[Any]:
    teacher = model_key(model_folder(config.rank.cross_encoder)) if config.synth.oracle == "cross-encoder" else None
    return [base, episodes, config.synth.model_dump(), config.helper_identity(), teacher]


def rows_key(rows: Iterable[Example]) -> str:
    return stream_digest(labelled_episodes(rows))


def training_key(base: Any, rows: Any, config: Config, processes: int = 1) -> list[Any]:
    written_out = config.train.parse(config.train.model_dump())  # a default of 64 is read back as 64.0
    train = written_out.model_dump(exclude=_CHANGE_NO_WEIGHT)
    return [base, rows, train, config.encoder.context, config.seed, config.eval.k, processes, *_last_stages(config)]


def scoring_key(retriever: Any, episodes: Any, config: Config) -> list[Any]:
    groups = config.model_dump(include={"search", "eval", "seed", "current"})
    return [retriever, episodes, groups, config.encoder.context, config.helper_identity(), *_last_stages(config)]


# The two below name the set-up of live episodes. A change to either makes users pay for their episodes again.


def live_retriever_key(index: Index, config: Config) -> list[Any]:
    model = query_model(index, config)
    card = read_card(model)
    saved_context = card.context if card else None
    context = saved_context if config.encoder.context == "auto" else config.encoder.context
    encoder = [model_key(model), context, config.encoder.query_prefix, config.encoder.query_tokens]
    settings = [_without_defaults(config.search), config.helper_identity(), *_last_stages(config)]
    return [index.stored.identity, encoder, *settings]


def live_oracle_key(index: Index, config: Config) -> list[Any]:
    encoder = index.encoder
    manifest = index.stored.manifest
    settings = [encoder.prefixes, encoder.max_tokens, config.encoder.precision, manifest.settings]
    base = [manifest.documents, manifest.encoding.fingerprint, encoder.weights_fingerprint(), settings]
    if manifest.tuning:
        base.append(manifest.tuning)
    if manifest.edits:
        base.append(manifest.edits)
    return [base, _without_defaults(config.synth, "correct_only", "aim", "cap_positives"), config.helper_identity()]


def _last_stages(config: Config) -> list[Any]:
    given = {kind: _without_defaults(settings) for kind, settings in config.last_stages.items()}
    return [[kind, settings] for kind, settings in given.items() if settings]


def _without_defaults(settings: Section, *left_out: str) -> dict[str, Any]:
    return settings.model_dump(exclude=set(left_out), exclude_defaults=True)
