"""Puts the routes and MCP together, and runs them."""

import signal
import socket
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from mcp.server.transport_security import TransportSecuritySettings
from starlette.exceptions import HTTPException
from starlette.responses import Response

from agentir.config import Config
from agentir.errors import AgentIRError, ServiceError
from agentir.serve.guard import Guard, is_loopback, refusal
from agentir.serve.mcp_tools import mcp_server
from agentir.serve.routes import embedding_routes, search_routes
from agentir.serve.service import Service
from agentir.settings import read_key
from agentir.util.progress import log

_SHUTDOWN_SECONDS = 60
_QUERIES_WORTH_A_PRODUCT = 4


def serve(folder: Path, config: Config, stdio: bool, on_ready: Callable[[dict[str, Any]], None]) -> None:
    """Runs until it is interrupted, and then finishes the requests in flight."""
    settings = config.serve
    token = read_key(settings.token_env, required=True) if settings.token_env else ""
    with redirect_stdout(sys.stderr):
        service = Service(folder, config)
    faiss = sys.modules.get("faiss")
    if faiss:
        # Left alone, it scans a flat index once for each query of a batch, unless there are hundreds.
        faiss.cvar.distance_compute_blas_threshold = _QUERIES_WORTH_A_PRODUCT * service.index.parts.dimension
    if stdio:
        return mcp_server(service).run("stdio")
    with _listen(settings.host, settings.port) as listener:
        if not (token or is_loopback(settings.host)):
            log.warning(
                "Anyone who can reach %s can read the corpus. Set serve.token_env to require a token.", settings.host
            )
        app = make_app(service, token)
        options = uvicorn.Config(
            app, log_level="warning", access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        # uvicorn raises the signal again once it has stopped. As an interrupt, that lets temporary files be removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            on_ready({"url": f"http://{host}:{listener.getsockname()[1]}", "documents": len(service.index)})
            uvicorn.Server(options).run([listener])


def make_app(service: Service, token: str = "") -> FastAPI:
    settings = service.config.serve
    mcp = mcp_server(service).streamable_http_app(
        json_response=True,
        stateless_http=True,
        max_request_body_size=settings.body_bytes,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),  # the guard does this
    )
    app = FastAPI(
        title="agentir", version=metadata.version("agentir"), redoc_url=None, lifespan=mcp.router.lifespan_context
    )
    app.include_router(search_routes(service))
    app.include_router(embedding_routes(service))
    app.router.routes.extend(mcp.routes)
    app.add_middleware(Guard, config=settings, token=token)
    for kind in (RequestValidationError, HTTPException, AgentIRError, OSError):
        app.add_exception_handler(kind, _refuse)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    """Names the field, and does not echo the input, which may be huge or not valid as JSON."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        field = "" if first["type"] == "json_invalid" else ".".join(map(str, first["loc"][1:]))[:200]
        remedy = "" if field else " Send a JSON object, with Content-Type: application/json."
        return refusal(422, f"{field or 'body'}: {first['msg'].removeprefix('Value error, ')}.{remedy}")
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, OSError):
        return refusal(503, f"The index cannot be read ({error.strerror}). If it was rebuilt, restart the server.")
    return refusal(502 if isinstance(error, ServiceError) else 422, str(error))


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise AgentIRError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an acknowledgement
    return listener
