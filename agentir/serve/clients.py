"""Who a request comes from, and what its token lets it see."""

import hmac
from collections.abc import Mapping
from typing import Any, NamedTuple

from agentir.errors import AgentIRError
from agentir.formats.filters import parse_filter
from agentir.settings import ServeSettings, read_key


class Client(NamedTuple):
    name: str = ""  # that of the variable which holds a bound token
    filter: Mapping[str, Any] | None = None


ANYONE = Client()
CLIENT = "agentir.client"  # its key in a request's scope


class Tokens:
    def __init__(self, settings: ServeSettings, unbound: str) -> None:
        self._clients = {unbound: ANYONE} if unbound else {}
        for variable, conditions in settings.tokens.items():
            token = read_key(variable, required=True)
            if token in self._clients:
                raise AgentIRError(f"serve.tokens: {variable} holds the same token as another. Give each its own.")
            if not conditions:
                raise AgentIRError(f"serve.tokens: {variable} has no filter. Give one, or name it in serve.token_env.")
            self._clients[token] = Client(variable, parse_filter(conditions))

    def __bool__(self) -> bool:
        return bool(self._clients)

    def find(self, given: str) -> Client | None:
        matches = [each for token, each in self._clients.items() if hmac.compare_digest(given.encode(), token.encode())]
        return matches[0] if matches else None


def client_of(request: Any) -> Client:
    """The guard has put it there. Over standard input there is no request, and no token."""
    return ANYONE if request is None else request.scope[CLIENT]
