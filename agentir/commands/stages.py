"""Lets a rerun skip the stages whose inputs and outputs have not changed."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentir.errors import AgentIRError
from agentir.util.progress import log
from agentir.util.storage import read_stored, tree_digest, value_digest, write_json

# Raise this when a change to the code alters what a stage produces.
_METHOD_VERSION = 2


class _Stage(Struct):
    inputs: str
    output: str | None
    result: dict[str, Any]


class _Ledger(Struct, tag_field="format", tag="agentir.stages.v1"):
    stages: dict[str, _Stage]


def stage_key(inputs: Any) -> str:
    return value_digest([_METHOD_VERSION, inputs])


class Stages:
    def __init__(self, folder: Path) -> None:
        self._path, self._ledger = folder / "stages.json", _Ledger({})
        self.skipped: list[str] = []
        with suppress(AgentIRError):  # with no ledger, everything is simply done again
            self._ledger = read_stored(self._path, _Ledger)

    def run(self, name: str, inputs: Any, output: Path | None, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        key, done = stage_key(inputs), self._ledger.stages.get(name)
        if done and done.inputs == key and done.output == _digest(output):
            log.info("Skipping %s: nothing that it depends on has changed.", name)
            self.skipped.append(name)
            return done.result
        result = work()
        self._ledger.stages[name] = _Stage(key, _digest(output), result)
        write_json(self._path, self._ledger)
        return result


def _digest(output: Path | None) -> str | None:
    return tree_digest(output) if output and output.exists() else None
