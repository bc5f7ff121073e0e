"""Opens an index or a run as a retriever."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from agentir.config import Config
from agentir.encoders.card import Fusion, ModelCard, document_model, read_card
from agentir.errors import AgentIRError
from agentir.index.index import Index
from agentir.llm.account import Account
from agentir.protocols import Retriever
from agentir.retrievers.baselines import with_baselines
from agentir.retrievers.remote import RemoteRetriever
from agentir.retrievers.retrievers import Bm25Retriever, DenseRetriever, HybridRetriever, SkipSeen
from agentir.settings import DEFAULT_MODEL, Context, Mode
from agentir.util.storage import read_stored, tree_digest

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

RUN_FILE = "retriever.json"


class RunManifest(Struct, frozen=True, tag_field="format", tag="agentir.run.v1"):
    """Ties a run's model and index together, by paths relative to the run."""

    model: str
    index: str
    mode: Mode
    bm25_weight: float
    fusion: Literal["auto", "fixed", "learned"] = "auto"


def open_folder(path: Path, config: Config) -> tuple[Index, Config]:
    """The index of an index or run folder, and `config` filled in with what the folder saved."""
    if not (path / RUN_FILE).is_file():
        return Index(path), config
    run = read_stored(path / RUN_FILE, RunManifest)
    search = {"mode": run.mode, "bm25_weight": run.bm25_weight, "fusion": run.fusion}
    return Index(path / run.index), config.with_defaults(
        {"model": str((path / run.model).absolute()), "search": search}
    )


def load_encoder(config: Config) -> "LocalEncoder":
    """Load `config.model`, or the default model."""
    from agentir.encoders.local import LocalEncoder

    return LocalEncoder(model_folder(config.model or DEFAULT_MODEL), config.encoder)


def load_query_encoder(index: Index, config: Config) -> "LocalEncoder":
    """Load `config.model`, or the index's own, and refuse one that does not fit the index's vectors."""
    name, wanted = _query_model(index, config), index.manifest.encoding
    card = read_card(name)
    if card is None or card.documents.fingerprint == wanted.fingerprint:
        from agentir.encoders.local import LocalEncoder

        encoder = LocalEncoder(name, (config if card else config.with_defaults(index.settings)).encoder)
        # An adapter's base model is stored elsewhere, and may have changed since.
        is_vouched_for = card and not encoder.adapts_queries_only
        if is_vouched_for or encoder.document_encoding(wanted.int8).fingerprint == wanted.fingerprint:
            return encoder
    raise AgentIRError(
        f"The model '{name}' does not match the vectors in {index.path}, which came from '{index.model}' as it was "
        "then: the weights, prefix or length differ. Use that model or one tuned against it, or index again."
    )


def document_encoder(encoder: "LocalEncoder", config: Config) -> "LocalEncoder":
    """A tuned query tower does not encode documents; its base model does."""
    from agentir.encoders.local import LocalEncoder

    if not (encoder.card and encoder.card.tunes_queries_only) or encoder.adapts_queries_only:
        return encoder
    return LocalEncoder(
        document_model(encoder.name), config.with_defaults({"encoder": encoder.card.documents.settings}).encoder
    )


def open_retriever(
    index: Index, config: Config, encoder: "LocalEncoder | None" = None, account: Account | None = None
) -> Retriever:
    """The retriever that `config.search` describes. `account` pays for any LLM that it uses."""
    first_stage = RemoteRetriever(index, config) if config.search.remote else _local_retriever(index, config, encoder)
    retriever = with_baselines(first_stage, account or Account(config))
    return SkipSeen(retriever) if config.search.skip_seen else retriever


def describe_retriever(index: Index, config: Config) -> tuple[str, list[Any]]:
    """A short name for what `open_retriever` gives, and all that decides its hits."""
    search, model = config.search, _query_model(index, config)
    name = search.remote or ("BM25" if search.mode == "bm25" else f"{model} ({search.mode})")
    name = " + ".join([name, *search.extras])
    weights = tree_digest(Path(model)) if read_card(model) else None
    encoder = [weights, _context(index, config), config.encoder.query_prefix, config.encoder.query_tokens]
    documents: list[Any] = [index.manifest.documents, index.manifest.encoding.fingerprint, index.manifest.settings]
    documents += [index.manifest.tuning] * bool(index.manifest.tuning)
    return name, [documents, encoder, search.model_dump(exclude_defaults=True), config.helper_identity()]


def _local_retriever(index: Index, config: Config, encoder: "LocalEncoder | None") -> Retriever:
    """With no context given or saved, an untrained model gets the query alone, and BM25 the reasoning too."""
    context = _context(index, config)
    bm25 = Bm25Retriever(index, context or "reasoning")
    if config.search.mode == "bm25":
        return bm25
    dense = DenseRetriever(index, encoder or load_query_encoder(index, config), context or "query")
    if config.search.mode == "dense":
        return dense
    return HybridRetriever(dense, bm25, config.search.bm25_weight, saved_fusion(dense.encoder.card, config))


def saved_fusion(card: ModelCard | None, config: Config) -> Fusion | None:
    """The learned fusion to search with, or None for the fixed one."""
    fusion, wanted = card and card.fusion, config.search.fusion
    if wanted == "learned" and not fusion:
        raise AgentIRError("This model has no learned fusion. Tune it with `agentir run`, or set search.fusion=fixed.")
    return fusion if fusion and (wanted == "learned" or (wanted == "auto" and fusion.chosen)) else None


def encoder_context(encoder: "LocalEncoder", config: Config) -> Context:
    """The context that was given, or else the model's own, or else the paper's."""
    if config.encoder.context != "auto":
        return config.encoder.context
    return encoder.card.context if encoder.card else "reasoning"


def _context(index: Index, config: Config) -> Context | None:
    if config.encoder.context != "auto":
        return config.encoder.context
    card = read_card(_query_model(index, config))
    return card.context if card else None


def _query_model(index: Index, config: Config) -> str:
    return model_folder(config.model) if config.model else index.model


def model_folder(model: str) -> str:
    """Let a run folder stand for its model."""
    manifest = Path(model, RUN_FILE)
    return str(Path(model, read_stored(manifest, RunManifest).model).absolute()) if manifest.is_file() else model
