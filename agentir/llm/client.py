"""A chat model behind any OpenAI-compatible endpoint."""

import json
from collections.abc import Sequence
from typing import Any

from agentir.errors import AgentIRError, ServiceError
from agentir.formats.jsonfile import parse_json
from agentir.formats.logs.transcript import scalar, text_of
from agentir.protocols import Message
from agentir.records import Reply, ToolCall, Usage
from agentir.settings import LlmSettings, read_key
from agentir.util.text import shorten

_OVERFLOW = ("context_length_exceeded", "maximum context length", "exceed_context_size_error")
_NO_QUOTA = "insufficient_quota"
# Fields that some models refuse, and what to send in their place.
_REPLACEMENTS = {"max_tokens": "max_completion_tokens", "stop": None, "temperature": None}
_CHARACTERS_PER_TOKEN = 4  # for servers that report no usage


class OpenAIChat:
    """The `openai` client does the retrying: on 408, 409, 429 and 5xx, obeying `Retry-After`."""

    def __init__(self, config: LlmSettings) -> None:
        import openai

        self._config = config
        self._key = read_key(config.api_key_env)
        self._refused: set[str] = set()
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key=self._key or "none",
            timeout=config.timeout,
            max_retries=config.retries,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_mark_permanent_errors]}),
        )

    def complete(self, messages: Sequence[Message], **options: Any) -> Reply:
        import openai

        while True:
            body = self._body(messages, options)
            try:
                return self._parse(self._client.post("/chat/completions", body=body, cast_to=bytes), messages)
            except openai.APIStatusError as error:
                field = _refused_field(error.status_code, error.response.text, body)
                if not field:
                    raise self._explain(error.status_code, error.response.text) from None
                self._refused.add(field)
            except openai.APIError as error:
                raise ServiceError("server_error", f"{self._config.url} did not answer: {error}") from None

    def _body(self, messages: Sequence[Message], options: dict[str, Any]) -> dict[str, Any]:
        sampling = self._config.model_dump(include={"model", "temperature", "max_tokens"}, exclude_none=True)
        body = sampling | self._config.extra | options | {"messages": list(messages)}
        for field in self._refused & body.keys():
            value = body.pop(field)
            replacement = _REPLACEMENTS[field]
            if replacement:
                body[replacement] = value
        return body

    def _explain(self, status: int, text: str) -> AgentIRError:
        """A fault that every later request would share stops the run; any other ends only its episode."""
        said = f"{self._config.url} answered {status}: {shorten(self._redact(text), 300)}"
        if any(sign in text for sign in _OVERFLOW):
            return ServiceError("context_overflow", said)
        if _NO_QUOTA in text:
            return AgentIRError(f"{said} Add credit, then run the same command to resume.")
        if status in (401, 403):
            return AgentIRError(f"{said} Put a valid key in {self._config.api_key_env}.")
        if status == 404:
            return AgentIRError(f"{said} Check the model's name and the URL, which usually ends in /v1.")
        return ServiceError("server_error", said)

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _parse(self, raw: bytes, messages: Sequence[Message]) -> Reply:
        text = raw.decode(errors="replace")
        try:
            body = parse_json(text)
            choice = body["choices"][0]
            message = choice["message"]
            usage = body.get("usage") or {}
            key = next((key for key in ("reasoning_content", "reasoning") if message.get(key)), "")
            calls = tuple(_tool_call(call) for call in message.get("tool_calls") or ())
            read = int(usage.get("prompt_tokens") or len(json.dumps(messages)) // _CHARACTERS_PER_TOKEN)
            written = int(usage.get("completion_tokens") or len(json.dumps(message)) // _CHARACTERS_PER_TOKEN)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._explain(200, text) from None
        cost = self._config.cost(read, written)
        cut_off = choice.get("finish_reason") == "length"
        return Reply(
            text_of(message.get("content")),
            text_of(message.get(key)),
            key,
            calls,
            cut_off,
            Usage(1, read, written, cost),
        )


def _tool_call(call: dict[str, Any]) -> ToolCall:
    function = call.get("function") or {}
    return ToolCall(scalar(call.get("id")), scalar(function.get("name")), function.get("arguments"))


def _refused_field(status: int, text: str, body: dict[str, Any]) -> str | None:
    if status != 400 or not any(sign in text.lower() for sign in ("unsupported", "not supported")):
        return None
    return next(
        (field for field in _REPLACEMENTS if field in body and (f"'{field}'" in text or f'"{field}"' in text)), None
    )


def _mark_permanent_errors(response: Any) -> None:
    """An empty account comes as a 429, and an overflow sometimes as a 500. Sending again mends neither."""
    if response.status_code >= 400:
        response.read()
        if any(sign in response.text for sign in (_NO_QUOTA, *_OVERFLOW)):
            response.headers["x-should-retry"] = "false"
