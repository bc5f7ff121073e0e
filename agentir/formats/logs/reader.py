"""Streams trajectories from files, folders and globs, and keeps count of what could not be read."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from agentir.errors import AgentIRError
from agentir.formats.logs.detect import Found, episodes_in, find_episodes, too_deep
from agentir.formats.logs.steps import to_trajectory
from agentir.formats.logs.transcript import Transcript
from agentir.formats.tables import name_of
from agentir.formats.textfile import TextFile, data_suffix, files_under
from agentir.records import Trajectory
from agentir.settings import ReadSettings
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
        self._files = list({file.resolve(): file for path in paths for file in _expand(path)}.values())
        if ignore and len(self._files) > 1:
            self._files = [file for file in self._files if file.resolve() != ignore.resolve()]
        self._config = config
        self._other_tools: Counter[str] = Counter()
        self._problems: list[str] = []
        self._file_reads = 0
        self._episodes = self._skipped = self._queries = self._with_reasoning = self._no_query = self._hits = 0

    def __iter__(self) -> Iterator[Trajectory]:
        for path in self._files:
            yield from self._read(find_episodes(TextFile(path)), path)
        yield from self._read(episodes_in(self._records), Path("logs"))
        _refuse_if_mostly_unreadable(self.name, self._episodes, self._skipped, self._problems)
        if not self._episodes:
            raise AgentIRError(f"{self.name}: no episodes. Give a log that has some.")
        if not (self._queries or self._file_reads):
            raise AgentIRError(f"{self.name}: no searches found. {self._why_no_searches()}")
        for problem in self._problems:
            log.warning("Skipped %s", problem)
        if self._skipped > len(self._problems):
            log.warning("Skipped %d more unreadable episode(s).", self._skipped - len(self._problems))

    def summary(self) -> dict[str, Any]:
        return {
            "episodes": self._episodes,
            "queries": self._queries,
            "with_reasoning": self._with_reasoning,
            "hits": self._hits,
            "searches_without_query": self._no_query,
            "other_tools": dict(self._other_tools),
            "skipped": self._skipped,
            "problems": self._problems,
        }

    def _read(self, found: Iterator[Found], path: Path) -> Iterator[Trajectory]:
        readable = unreadable = 0
        first_problem = ""
        name = replace_surrogates(path.name)[0]
        for line, episode in found:
            if isinstance(episode, Transcript):
                try:
                    episode = to_trajectory(episode, f"{name}:{line}", self._config)
                except RecursionError:
                    episode = too_deep()
            if isinstance(episode, AgentIRError):
                problem = f"{path}:{line}: {episode}"
                self._skip(problem)
                unreadable += 1
                first_problem = first_problem or problem
                if unreadable >= _GIVE_UP_AFTER and not readable:
                    break
                continue
            if episode.steps or episode.question or episode.conclusion:
                readable += 1
                self._count(episode)
                yield episode
        # Where each episode has a file of its own, one bad file is only one broken episode.
        if unreadable > 1:
            _refuse_if_mostly_unreadable(str(path), readable, unreadable, [first_problem])

    def _skip(self, problem: str) -> None:
        if self._config.strict:
            raise AgentIRError(problem)
        self._skipped += 1
        if len(self._problems) < _PROBLEMS_SHOWN:
            self._problems.append(problem)

    def _count(self, trajectory: Trajectory) -> None:
        self._episodes += 1
        for step in trajectory.steps:
            self._file_reads += bool(step.arguments and step.opened)
            if step.kind != "search":
                self._other_tools[step.tool] += 1
            elif step.query:
                self._queries += 1
                self._with_reasoning += bool(step.reasoning)
                self._hits += len(step.hits)
            else:
                self._no_query += 1

    def _why_no_searches(self) -> str:
        if self._no_query:
            return f"{self._no_query} search call(s) had no readable query. Name its argument with --query-argument."
        if not self._other_tools:
            return "The episodes call no tools. See docs/logs.md for the formats."
        tools = ", ".join(f"{name} ({calls})" for name, calls in self._other_tools.most_common(20))
        return f"Tools seen: {tools}. Name the one that searches with --search-tool."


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


def _expand(source: str) -> list[Path]:
    path = Path(source)
    if is_folder_of(path, "rollout"):
        path /= TRAJECTORIES_FILE
    if path.exists() and not path.is_dir():
        return [path]
    matches = [path] if path.is_dir() else sorted(map(Path, glob.glob(source, recursive=True)))  # noqa: PTH207
    if not matches:
        raise AgentIRError(f"{source}: no such file. Check the path.")
    files = []
    for match in matches:
        files += [f for f in files_under(match) if data_suffix(f) in _LOG_SUFFIXES] if match.is_dir() else [match]
    if not files:
        raise AgentIRError(f"{source}: no log files here. Logs end in {', '.join(_LOG_SUFFIXES)}, or that and .gz.")
    return files
