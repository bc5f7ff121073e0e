"""The chat models of one command, and what they have spent."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from agentir.config import Config
from agentir.errors import AgentIRError, ServiceError
from agentir.llm.client import OpenAIChat
from agentir.protocols import ChatModel, Message
from agentir.records import Reply, Usage
from agentir.util.storage import read_stored, value_digest, write_json

Role = Literal["llm", "helper", "judge"]
T = TypeVar("T")


class _Spent(msgspec.Struct, tag_field="format", tag="agentir.usage.v1"):
    roles: dict[str, Usage]


class _Answer(msgspec.Struct, tag_field="format", tag="agentir.reply.v1"):
    text: str


class Account:
    """With a folder, it keeps the totals and cached replies there, so both outlast a restart."""

    def __init__(self, config: Config, folder: Path | None = None) -> None:
        self.config, self.folder = config, folder
        self._lock = threading.Lock()
        self._spent = _Spent({})
        if folder and (folder / "usage.json").exists():
            self._spent = read_stored(folder / "usage.json", _Spent)

    def model(self, role: Role) -> ChatModel:
        return _Metered(OpenAIChat(self.config.chat_settings(role)), self, role)

    @property
    def total(self) -> Usage:
        with self._lock:
            return sum(self._spent.roles.values(), Usage())

    @property
    def is_spent(self) -> bool:
        budget = self.config.agent.token_budget
        return budget is not None and self.total.tokens >= budget

    def charge(self, role: Role, usage: Usage) -> None:
        with self._lock:
            self._spent.roles[role] = self._spent.roles.get(role, Usage()) + usage
            if self.folder:
                write_json(self.folder / "usage.json", self._spent)

    def summary(self) -> dict[str, Any]:
        return msgspec.to_builtins(self.total) | {"roles": msgspec.to_builtins(self._spent.roles)}


class Asker:
    """Asks single questions whose replies must parse. Only replies that did are cached."""

    def __init__(self, account: Account, role: Role) -> None:
        self._model, self._attempts = account.model(role), account.config.rank.attempts
        self._settings = account.config.chat_settings(role).identity
        self._cache = account.folder / "replies" if account.folder else None

    def ask(self, prompt: str, parse: Callable[[str], T | None], reminder: str) -> T | None:
        """Give None if no attempt parses. A retry adds `reminder`, or a greedy model would repeat itself."""
        path = self._cache / f"{value_digest([self._settings, prompt])[:32]}.json" if self._cache else None
        with suppress(AgentIRError):
            if path and (cached := parse(read_stored(path, _Answer).text)) is not None:
                return cached
        for attempt in range(self._attempts):
            reply = self._model.complete([{"role": "user", "content": prompt + f"\n\n{reminder}" * attempt}])
            text = reply.without_thinking
            if (answer := parse(text)) is not None:
                if path:
                    write_json(path, _Answer(text))
                return answer
        return None


class _Metered:
    def __init__(self, model: ChatModel, account: Account, role: Role) -> None:
        self._model, self._account, self._role = model, account, role

    def complete(self, messages: Sequence[Message], **options: Any) -> Reply:
        # The judge is exempt, so that what the budget has paid for still gets scored.
        if self._role != "judge" and self._account.is_spent:
            raise ServiceError("out_of_budget", "The token budget is spent. Raise agent.token_budget to go on.")
        reply = self._model.complete(messages, **options)
        self._account.charge(self._role, reply.usage)
        return reply
