"""What the chat models of one command have spent."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from agentir.errors import ServiceError
from agentir.protocols import ChatModel, Message
from agentir.records import Reply, Usage
from agentir.util.storage import read_stored, write_json

Role = Literal["llm", "helper", "judge"]


class _Spent(msgspec.Struct, tag_field="format", tag="agentir.usage.v1"):
    roles: dict[str, Usage]


class UsageMeter:
    """With a file, the totals outlast a restart."""

    def __init__(self, token_budget: int | None, file: Path | None) -> None:
        self._token_budget = token_budget
        self._file = file
        self._lock = threading.Lock()
        self._spent = read_stored(file, _Spent) if file and file.exists() else _Spent({})

    @property
    def total(self) -> Usage:
        with self._lock:
            return sum(self._spent.roles.values(), Usage())

    @property
    def is_spent(self) -> bool:
        return self._token_budget is not None and self.total.tokens >= self._token_budget

    def charge(self, role: Role, usage: Usage) -> None:
        with self._lock:
            self._spent.roles[role] = self._spent.roles.get(role, Usage()) + usage
            if self._file:
                write_json(self._file, self._spent)

    def summary(self) -> dict[str, Any]:
        return msgspec.to_builtins(self.total) | {"roles": msgspec.to_builtins(self._spent.roles)}


class MeteredModel:
    def __init__(self, model: ChatModel, meter: UsageMeter, role: Role) -> None:
        self._model = model
        self._meter = meter
        self._role = role

    def complete(self, messages: Sequence[Message], **options: Any) -> Reply:
        # The judge is exempt, so that what the budget has paid for still gets scored.
        if self._role != "judge" and self._meter.is_spent:
            raise ServiceError("out_of_budget", "The token budget is spent. Raise agent.token_budget to go on.")
        reply = self._model.complete(messages, **options)
        self._meter.charge(self._role, reply.usage)
        return reply
