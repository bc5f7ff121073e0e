"""The folder of a live run: a file for each episode, written as it ends."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from agentir.errors import AgentIRError
from agentir.protocols import Message
from agentir.records import Label, Question, Trajectory, Usage
from agentir.util.storage import read_stored, value_digest, write_json

# These say nothing about the agent, so a resumed run tries such episodes again.
_UNFINISHED = ("server_error", "out_of_budget")


class Rollout(Struct, frozen=True, tag_field="format", tag="agentir.rollout.v1"):
    question: Question
    trajectory: Trajectory
    messages: list[Message] = []
    usage: Usage = Usage()
    error: str = ""
    labels: list[Label] = []
    skipped_labels: list[str] = []
    tool_calls: int | None = None
    seconds: float | None = None
    ranking: list[str] | None = None


class _Setup(Struct, tag_field="format", tag="agentir.setup.v1"):
    settings: dict[str, str]


class RolloutStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def check_setup(self, settings: dict[str, Any]) -> None:
        """Refuse to mix episodes from two set-ups in one folder."""
        path = self._folder / "setup.json"
        setup = _Setup({name: value_digest(v) for name, v in settings.items()})
        statuses = (read_stored(file, Rollout).trajectory.status for file in self._folder.glob("episodes/*.json"))
        if path.exists() and any(status not in _UNFINISHED for status in statuses):
            earlier = read_stored(path, _Setup).settings
            changed = [name for name, digest in earlier.items() if setup.settings.get(name, digest) != digest]
            if changed:
                raise AgentIRError(
                    f"{self._folder} holds episodes from another set-up (changed: {', '.join(changed)}). "
                    "Choose another --out, or put the settings back to resume."
                )
        write_json(path, setup)

    def load(self, question: Question) -> Rollout | None:
        path = self._path(question)
        return read_stored(path, Rollout) if path.exists() else None

    def has_finished(self, question: Question) -> bool:
        """An oracle's labels depend on the gold, so an episode with labels is played again if that changes."""
        rollout = self.load(question)
        if rollout is None or (rollout.labels and rollout.question != question):
            return False
        return rollout.trajectory.status not in _UNFINISHED

    def save(self, rollout: Rollout) -> None:
        write_json(self._path(rollout.question), rollout)

    def transcript_path(self, question: Question) -> Path:
        return self._folder / "transcripts" / f"{self._path(question).stem}.jsonl"

    def _path(self, question: Question) -> Path:
        """Named by a hash, because an id may hold any character and a question may be reworded."""
        return self._folder / "episodes" / f"{value_digest([question.id, question.text])[:20]}.json"
