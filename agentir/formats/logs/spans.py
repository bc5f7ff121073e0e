"""Tracing spans, grouped by trace and read in order of their start."""

import math
from datetime import UTC, datetime
from typing import Any

from agentir.errors import AgentIRError
from agentir.formats.logs import openinference, otel
from agentir.formats.logs.transcript import Transcript, objects
from agentir.util.text import normalize

_SPAN_ID = ("span_id", "spanId")


def unwrap(record: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The spans in an export such as `{"spans": [...]}` or OTLP's `resourceSpans`."""
    for key in ("spans", "resourceSpans", "scopeSpans"):
        if isinstance(record.get(key), list):
            return [span for item in objects(record[key], key) for span in unwrap(item) or [item]]
    return None


def group_key(span: dict[str, Any]) -> str | None:
    context = span.get("context")
    trace = context.get("trace_id") if isinstance(context, dict) else None
    trace = trace or span.get("trace_id") or span.get("traceId") or span.get("context.trace_id")
    if trace is None or not any(key.startswith("attributes") or key in _SPAN_ID for key in span):
        return None
    return f"{trace:032x}" if isinstance(trace, int) else str(trace)


def read_group(spans: list[dict[str, Any]], transcript: Transcript) -> None:
    for span in sorted(spans, key=_start_time):
        attributes = _attributes(span)
        kind = attributes.get("openinference.span.kind") or span.get("span_kind")
        if kind:
            openinference.read_span(normalize(str(kind)).upper(), str(span.get("name", "")), attributes, transcript)
        else:
            otel.read_span(attributes, transcript)


def _start_time(span: dict[str, Any]) -> float:
    start = span.get("start_time") or span.get("startTimeUnixNano") or span.get("startTime") or 0
    try:
        if isinstance(start, str) and not start.isdigit():
            moment = datetime.fromisoformat(start)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return float(start) if isinstance(start, float) and math.isfinite(start) else int(start)
    except (TypeError, ValueError, OverflowError):
        raise AgentIRError(f"the start time {start!r} is neither a number nor an ISO date. Mend it.") from None


def _attributes(span: dict[str, Any]) -> dict[str, Any]:
    """Attributes under dotted names, whether they were saved flat, nested, as columns or as OTLP pairs."""
    given = span.get("attributes")
    if isinstance(given, list):
        given = {str(pair.get("key")): _otlp_value(pair.get("value")) for pair in objects(given, "attributes")}
    if not isinstance(given, dict):
        given = {key.removeprefix("attributes."): v for key, v in span.items() if key.startswith("attributes.")}
    flat: dict[str, Any] = {}
    for key, value in given.items():
        _flatten(key, value, flat)
    return flat


def _otlp_value(typed: Any) -> Any:
    return next(iter(typed.values()), None) if isinstance(typed, dict) else typed


def _flatten(name: str, value: Any, flat: dict[str, Any]) -> None:
    flat[name] = value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            _flatten(f"{name}.{key}", child, flat)
