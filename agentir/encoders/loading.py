"""Finds the encoder for a model's name, and checks that it fits an index's vectors."""

from functools import lru_cache
from pathlib import Path

import msgspec

from agentir.encoders.base import TextEncoder
from agentir.encoders.card import OWN_ENCODER, DocumentEncoding, document_model, read_card, resolve_model_name
from agentir.encoders.hosted import HostedEncoder, HostedTextEncoder
from agentir.encoders.own import OwnEncoder
from agentir.encoders.query_adapter import with_saved_adapter, without_adapter
from agentir.errors import AgentIRError
from agentir.protocols import Encoder
from agentir.runs.version import published
from agentir.settings import EncoderSettings


def as_text_encoder(encoder: Encoder | TextEncoder) -> TextEncoder:
    if isinstance(encoder, HostedEncoder):
        return HostedTextEncoder(encoder)
    return encoder if isinstance(encoder, TextEncoder) else OwnEncoder(encoder)


def named_encoder(name: str, settings: EncoderSettings) -> TextEncoder:
    """A hosted model if the settings give a URL, or if it was tuned over one. Any other runs in this process."""
    card = read_card(name)
    if not (card.documents.hosting if card else settings.url):
        return with_saved_adapter(local_encoder(name, settings), name)
    if card:
        saved = {"query_prefix": card.query_prefix, "query_tokens": card.query_tokens}
        settings = settings.with_defaults(card.documents.settings | saved)
    hosted = HostedEncoder(model=card.documents.model if card else name, **settings.model_dump(exclude_unset=True))
    encoder = HostedTextEncoder(hosted, name, card)
    if card:
        encoder.recognise(card.documents)
    return with_saved_adapter(encoder, name) if card else encoder


def is_frozen(encoder: TextEncoder) -> bool:
    """Whether its weights are out of reach."""
    return isinstance(without_adapter(encoder), OwnEncoder)


def local_encoder(name: str, settings: EncoderSettings) -> TextEncoder:
    """torch is imported here if the model needs it, and no earlier."""
    source = document_model(name)
    if source.startswith(OWN_ENCODER):
        raise AgentIRError(
            f"These vectors came from your own encoder, {source.removeprefix(OWN_ENCODER)}. Hand it in from Python, "
            "as in agentir.load(folder, encoder=...), or search with --mode bm25."
        )
    from agentir.encoders.onnx.encoder import OnnxEncoder

    if light := OnnxEncoder.open(name, settings):
        return light
    from agentir.encoders.local import LocalEncoder

    return LocalEncoder(name, settings)


@lru_cache(2)
def encoder_in_worker(name: str, settings: str, encoding: bytes) -> TextEncoder:
    encoder = local_encoder(name, EncoderSettings.model_validate_json(settings))
    if not fits(encoder, msgspec.json.decode(encoding, type=DocumentEncoding)):
        raise AgentIRError(f"Its copy of '{name}' differs from this machine's.")
    return encoder


def query_encoder(
    name: str, settings: EncoderSettings, wanted: DocumentEncoding, query_prefix: str
) -> TextEncoder | None:
    """The model, if its requests can be matched with vectors that were made as `wanted` says."""
    card = read_card(name)
    if card and card.documents.fingerprint != wanted.fingerprint:
        return None
    if not card:
        settings = settings.with_defaults(wanted.settings | {"query_prefix": query_prefix})
    encoder = named_encoder(name, settings)
    # An adapter's base model is elsewhere, and may have changed since.
    is_vouched_for = card and not (encoder.adapts_queries_only or is_frozen(encoder))
    return encoder if is_vouched_for or fits(encoder, wanted) else None


def fits(encoder: TextEncoder, wanted: DocumentEncoding) -> bool:
    encoder.recognise(wanted)
    return encoder.document_encoding(wanted.int8).fingerprint == wanted.fingerprint


def document_encoder(encoder: TextEncoder) -> TextEncoder:
    """A tuned query tower does not encode documents; its base model does."""
    encoder = without_adapter(encoder)
    if is_frozen(encoder) or not (encoder.card and encoder.card.tunes_queries_only) or encoder.adapts_queries_only:
        return encoder
    folder = Path(encoder.name)
    base = resolve_model_name(encoder.card.documents.model, folder if folder.is_dir() else published(folder))
    for_documents = local_encoder(base, encoder.settings.with_defaults(encoder.card.documents.settings))
    for_documents.recognise(encoder.card.documents)
    return for_documents
