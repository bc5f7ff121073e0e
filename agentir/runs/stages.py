"""Lets a rerun skip the stages whose inputs and outputs have not changed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from agentir.errors import AgentIRError
from agentir.runs.version import STAGES_FILE
from agentir.util.progress import log
from agentir.util.storage import read_stored, tree_digest, value_digest, write_json

# Raise this when a change to the code alters what a stage produces.
_METHOD_VERSION = 8


class _Stage(Struct):
    inputs: str
    output: str | None
    result: dict[str, Any]


class _Ledger(Struct, tag_field="format", tag="agentir.stages.v1"):
    stages: dict[str, _Stage]


class Stages:
    def __init__(self, folder: Path) -> None:
        self._path = folder / STAGES_FILE
        self._ledger = _Ledger({})
        self.skipped: list[str] = []
        with suppress(AgentIRError):  # with no ledger, everything is simply done again
            self._ledger = read_stored(self._path, _Ledger)

    def run(
        self, name: str, key: Any, outputs: Sequence[Path], work: Callable[[], Any], is_listed: bool = True
    ) -> dict[str, Any]:
        """Do the work unless its key and outputs are as they were, and give its result as JSON would hold it."""
        done = self._ledger.stages.get(name)
        if done and done.inputs == key_digest(key) and done.output == _digest(outputs):
            log.info("Skipping %s: nothing that it depends on has changed.", name)
            self.skipped += [name] if is_listed else []
            return done.result
        result = msgspec.to_builtins(work())
        self._ledger.stages[name] = _Stage(key_digest(key), _digest(outputs), result)
        write_json(self._path, self._ledger)
        return result


def key_digest(key: Any) -> str:
    return value_digest([_METHOD_VERSION, key])


def _digest(outputs: Sequence[Path]) -> str:
    return value_digest([tree_digest(output) if output.exists() else None for output in outputs])
