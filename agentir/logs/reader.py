"""Streams trajectories from files, folders and globs, and keeps count of what could not be read."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from agentir.errors import AgentIRError
from agentir.formats.tables import name_of
from agentir.formats.textfile import TextFile, data_suffix, files_under
from agentir.logs.detect import Found, episodes_in, episodes_of_log, too_deep
from agentir.logs.exchanges import to_trajectories
from agentir.logs.feedback import FeedbackFile
from agentir.logs.rotation import current_name, with_rotated
from agentir.logs.tally import Tally, listed
from agentir.logs.transcript import Transcript
from agentir.records import Trajectory
from agentir.settings import ReadSettings
from agentir.util.cluster import is_on_cluster, spread
from agentir.util.outputs import is_folder_of
from agentir.util.progress import log
from agentir.util.storage import atomic_file
from agentir.util.text import replace_surrogates

TRAJECTORY_FORMAT = "agentir.trajectory"
TRAJECTORIES_FILE = "trajectories.jsonl"  # in the folder of a live run

_LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".txt", ".log")
_PROBLEMS_SHOWN = 20
_GIVE_UP_AFTER = 1_000  # unreadable records in a file that has given no episode


class LogReader:
    """Iterate once for the trajectories, then ask for the `summary`."""

    def __init__(self, sources: Sequence[Any], config: ReadSettings, ignore: Path | None = None) -> None:
        """`sources` are paths, or records as a file holds them.

        `ignore` keeps an earlier output file from being read along with the folder that it is in.
        """
        paths = [str(source) for source in sources if isinstance(source, str | os.PathLike)]
        self._records = [source for source in sources if not isinstance(source, str | os.PathLike)]
        self.name = ", ".join(paths) or name_of(sources)
        self._files = list({file.resolve(): file for file in log_files(paths)}.values())
        others = [Path(path).resolve() for path in (ignore, config.feedback) if path]
        self._files = [file for file in self._files if file.resolve() not in others] or self._files
        self._config = config
        self._feedback = FeedbackFile(config.feedback, config.rating_max) if config.feedback else None
        self._tally = Tally()
        self._problems: list[str] = []
        self._skipped = 0

    def __iter__(self) -> Iterator[Trajectory]:
        logs = files_by_log(self._files)
        is_shared_out = is_on_cluster() and len(logs) > 1 and all(file.is_file() for file in self._files)
        found = spread(_parsed, map(_absolute, logs.values())) if is_shared_out else map(episodes_of_log, logs.values())
        for (path, files), records in zip(logs.items(), found, strict=True):
            yield from self._read(records, files[0].path if len(files) == 1 else path)
        yield from self._read(episodes_in(self._records), Path("logs"))
        counts = self._tally.counts
        _refuse_if_mostly_unreadable(self.name, counts["episodes"], self._skipped, self._problems)
        if not counts["episodes"]:
            raise AgentIRError(f"{self.name}: no episodes. Give a log that has some.")
        if not (counts["queries"] or self._tally.file_reads):
            raise AgentIRError(f"{self.name}: no searches found. {self._why_no_searches()}")
        self._warn()

    def summary(self) -> dict[str, Any]:
        return self._tally.summary() | {"skipped": self._skipped, "problems": self._problems}

    def _read(self, found: Iterable[Found], path: Path) -> Iterator[Trajectory]:
        readable = unreadable = 0
        first_problem = ""
        name = replace_surrogates(path.name)[0]
        for line, record in found:
            episodes = self._episodes_of(record, f"{name}:{line}")
            if isinstance(episodes, AgentIRError):
                problem = f"{path}:{line}: {episodes}"
                self._skip(problem)
                unreadable += 1
                first_problem = first_problem or problem
                if unreadable >= _GIVE_UP_AFTER and not readable:
                    break
                continue
            readable += bool(episodes)
            for episode in map(self._feedback.apply, episodes) if self._feedback else episodes:
                self._tally.add(episode)
                yield episode
        # Where each episode has a file of its own, one bad file is only one broken episode.
        if unreadable > 1:
            _refuse_if_mostly_unreadable(str(path), readable, unreadable, [first_problem])

    def _episodes_of(
        self, record: Transcript | Trajectory | AgentIRError, name: str
    ) -> list[Trajectory] | AgentIRError:
        if not isinstance(record, Transcript):
            return record if isinstance(record, AgentIRError) else [record]
        try:
            episodes = to_trajectories(record, name, self._config)
        except RecursionError:
            return too_deep()
        if record.unread and (self._config.strict or not any(episode.steps for episode in episodes)):
            return AgentIRError(f"it holds what no reader understands ({record.unread[0]}). See docs/logs.md.")
        episodes = [episode for episode in episodes if episode.steps or episode.question or episode.conclusion]
        if not (episodes or record.unused_feedback):
            record.unread.append("record with no request, call or reply")
        self._tally.add_transcript(record)
        return episodes

    def _skip(self, problem: str) -> None:
        if self._config.strict:
            raise AgentIRError(problem)
        self._skipped += 1
        if len(self._problems) < _PROBLEMS_SHOWN:
            self._problems.append(problem)

    def _warn(self) -> None:
        for problem in self._problems:
            log.warning("Skipped %s", problem)
        if self._skipped > len(self._problems):
            log.warning("Skipped %d more unreadable episode(s).", self._skipped - len(self._problems))
        if self._feedback:
            self._tally.rating_numbers |= self._feedback.numbers
            unused = self._feedback.unused
            if unused:
                self._tally.unused_feedback[f"rows that name no episode here, from {unused[0]}"] = len(unused)
            if unreadable := self._feedback.unreadable:
                self._tally.unused_feedback[f"rows with no rating, from {unreadable[0]}"] = len(unreadable)
        self._tally.warn(self.name, self._config.rating_max)

    def _why_no_searches(self) -> str:
        no_query = self._tally.counts["searches_without_query"]
        if no_query:
            return f"{no_query} search call(s) had no readable query. Name its argument with --query-argument."
        if not self._tally.other_tools:
            return "The episodes call no tools. See docs/logs.md for the formats."
        return f"Tools seen: {listed(self._tally.other_tools)}. Name the one that searches with --search-tool."


def _absolute(files: Sequence[TextFile]) -> list[Path]:
    return [file.path.absolute() for file in files]


def _parsed(paths: Sequence[Path]) -> list[Found]:
    return list(episodes_of_log(list(map(TextFile, paths))))


def _refuse_if_mostly_unreadable(name: str, readable: int, unreadable: int, problems: Sequence[str]) -> None:
    if unreadable > readable:
        share = f"{unreadable} of {unreadable + readable} records"
        raise AgentIRError(f"{problems[0]} Most of {name} is unreadable ({share}).")


def write_trajectories(path: Path, trajectories: Iterable[Trajectory]) -> None:
    encoder = msgspec.json.Encoder()
    remaining = iter(trajectories)
    with atomic_file(path) as file:
        while batch := list(islice(remaining, 16)):
            file.write(encoder.encode_lines(batch))


def log_files(sources: Iterable[str]) -> list[Path]:
    return list(dict.fromkeys(file for source in sources for file in _expand(source)))


def files_by_log(paths: Iterable[Path]) -> dict[Path, list[TextFile]]:
    """Group files under the name of the log that each is, or was rotated out of."""
    logs: dict[Path, list[TextFile]] = {}
    for path in paths:
        logs.setdefault(current_name(path), []).append(TextFile(path))
    return logs


def _expand(source: str) -> list[Path]:
    path = Path(source)
    if is_folder_of(path, "rollout"):
        path /= TRAJECTORIES_FILE
    if path.exists() and not path.is_dir():
        return with_rotated(path) if path.is_file() else [path]
    matches = [path] if path.is_dir() else sorted(map(Path, glob.glob(source, recursive=True)))  # noqa: PTH207
    if not matches:
        raise AgentIRError(f"{source}: no such file. Check the path.")
    files = []
    for match in matches:
        files += [f for f in files_under(match) if data_suffix(f) in _LOG_SUFFIXES] if match.is_dir() else [match]
    if not files:
        raise AgentIRError(f"{source}: no log files here. Logs end in {', '.join(_LOG_SUFFIXES)}, or that and .gz.")
    return files
