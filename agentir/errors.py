"""The errors that users, and agents, are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Literal


class AgentIRError(ValueError):
    """A mistake the user can mend. The message says where it is and what to do."""


class ServiceError(AgentIRError):
    """A server could not answer one request. In a live run this ends the episode, with this status."""

    def __init__(self, status: Literal["context_overflow", "server_error", "out_of_budget"], message: str) -> None:
        super().__init__(message)
        self.status = status


class ToolError(Exception):
    """A malformed tool call. The message goes back to the model."""


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f"In agentir's folder, run: pip install '.[{extra}]'"
        raise AgentIRError(f"This needs {error.name or module}, from the `{extra}` extra. {remedy}") from None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    names = list(known)
    in_a_group = [each for each in names if each.endswith(f".{name}")]
    nearest = in_a_group or get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
