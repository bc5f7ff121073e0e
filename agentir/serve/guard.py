"""Refuses, before any work, a request with no token, a body over the limit, or no room in the queue."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentir.settings import ServeSettings

_OPEN_PATHS = ("/", "/health", "/openapi.json", "/docs")


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """`detail` is where FastAPI's clients look, and `error` where OpenAI's do."""
    message = message.encode(errors="replace").decode()
    return JSONResponse({"detail": message, "error": {"message": message}}, status, headers)


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, config: ServeSettings, token: str) -> None:
        self._app = app
        self._config = config
        self._token = token
        self._in_flight = 0
        self._too_large = refusal(413, f"The body is over the limit of {config.body_bytes:,} bytes (serve.body_bytes).")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        refused = self._check(scope, Headers(scope=scope))
        if refused:
            return await refused(scope, receive, send)
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        body = await self._read(receive)
        if body is None:
            return await self._too_large(scope, receive, send)
        if self._in_flight >= self._config.queue:
            return await refusal(503, "The queue is full (serve.queue). Try again.", {"Retry-After": "1"})(
                scope, receive, send
            )
        unread = [{"type": "http.request", "body": body, "more_body": False}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        self._in_flight += 1
        try:
            await self._app(scope, replay, send)
        finally:
            self._in_flight -= 1

    def _check(self, scope: Scope, headers: Headers) -> JSONResponse | None:
        if self._token and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
                return refusal(401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})
        # A web page can point its own name at this machine, and would then be let in as a local client.
        addresses = (f"//{headers.get('host', 'localhost')}", headers.get("origin", "//localhost"))
        if not self._token and is_loopback(self._config.host) and not all(map(_is_local, addresses)):
            return refusal(403, "Without a token, this server answers only as localhost. Set serve.token_env.")
        length = headers.get("content-length", "")
        return self._too_large if length.isdecimal() and int(length) > self._config.body_bytes else None

    async def _read(self, receive: Receive) -> bytes | None:
        body = bytearray()
        while len(body) <= self._config.body_bytes:
            message = await receive()
            body += message.get("body", b"")
            if not message.get("more_body"):
                break
        return bytes(body) if len(body) <= self._config.body_bytes else None


def _is_local(url: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url).hostname)
    return False
