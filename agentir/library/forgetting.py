"""Takes one user's requests out of logs, and out of the rows, reports and caches that were made from them."""

import codecs
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec

from agentir.encoders.card import CARD_FILE
from agentir.errors import AgentIRError
from agentir.library.erasure import write_report_again
from agentir.library.held_out import question_hash, training_questions
from agentir.logs.detect import episodes_of_log
from agentir.logs.exchanges import to_trajectories
from agentir.logs.join import episode_label_id
from agentir.logs.reader import files_by_log, log_files
from agentir.logs.rotation import RotatingLog, current_name
from agentir.logs.served import SERVED_FORMATS, hashed_id
from agentir.logs.transcript import Transcript, user_of
from agentir.records import Trajectory
from agentir.runs.owner import RunFolder
from agentir.runs.version import CHECKPOINTS, MODEL, REUSABLE, STAGES_FILE, VERSIONS, published
from agentir.settings import ReadSettings
from agentir.teacher.notes import NOTES_FILE, Notes
from agentir.teacher.practice import case_id
from agentir.teacher.research import request_key
from agentir.util.outputs import REPORT_FILES, format_of, is_folder_of, marker_of
from agentir.util.storage import atomic_file, convert_stored, remove

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log")
_QUOTING_FORMATS = (*SERVED_FORMATS, "agentir.trajectory", "agentir.rows", "agentir.questions")


def forget(user: str, logs: Sequence[str], folders: Sequence[Path]) -> dict[str, Any]:
    """The logs are cleaned last, since they say what is the user's. So a command that was stopped can be repeated."""
    if not user.strip():
        raise AgentIRError("--user is empty. Give the id that the requests were sent with.")
    own_logs = log_files(logs)
    for folder in folders:
        if not folder.is_dir():
            raise AgentIRError(f"{folder} is not a folder. Give --in the folders that hold your runs and studies.")
    searched = list(dict.fromkeys(path.resolve() for path in [*folders, *(log.parent for log in own_logs)]))
    files = list(dict.fromkeys(file for folder in searched for file in _our_files(folder)))
    trace = _Trace(user, own_logs, files)
    theirs = list(filter(trace.is_in, files))
    runs = [
        path for path in dict.fromkeys(published(file).parent for file in theirs) if marker_of(path, "run").exists()
    ]
    models = [file.parent for file in files if file.name == CARD_FILE and file.parent.name == MODEL]
    models = [model for model in models if VERSIONS not in model.parts]
    to_refit = [str(model) for model in models if training_questions(model) & trace.questions]

    changed = [path for run in runs for path in trace.remove_from_run(run)]
    kept_for_last = {log.resolve() for log in own_logs}
    others = [file for file in theirs if VERSIONS not in file.parts and file.exists()]
    changed += trace.remove_from(file for file in others if file not in kept_for_last)
    changed += [log for log in own_logs if trace.remove_lines(log)]
    if left := trace.in_logs(own_logs):
        raise AgentIRError(f"{left[0][0]} still has episodes of this user. Only plain JSON lines can be rewritten.")
    found = {"episodes": len(trace.episodes), "changed": list(map(str, changed)), "fit_again": to_refit}
    return found | {"searched": list(map(str, searched))}


def _our_files(folder: Path) -> Iterator[Path]:
    for root, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in sorted(subfolders) if not _holds_no_request(Path(root, name))]
        for path in (Path(root, name) for name in sorted(names)):
            is_readable = path.suffix in _SUFFIXES and not path.is_symlink() and os.access(path, os.R_OK)
            if is_readable and format_of(path):
                yield path


def _holds_no_request(folder: Path) -> bool:
    return folder.name in (".git", "node_modules", "site-packages", "replies") or is_folder_of(folder, "index")


class _Trace:
    """All the names under which a user's episodes are filed."""

    def __init__(self, user: str, logs: Sequence[Path], files: Sequence[Path]) -> None:
        self._user = {user, hashed_id(user)}
        self._in_reports = set(map(hashed_id, self._user))
        stored = [each for file in files for each in _stored_episodes(file) if each.user in self._user]
        self.episodes = {each.id: each for each in [*stored, *(each for _, each in self.in_logs(logs))]}
        own = self.episodes.values()
        self.questions = set(map(question_hash, own))
        self._requests = set(map(request_key, own))
        self._ids = {*self.episodes, *map(episode_label_id, own)}
        self._log_keys = {name for each in own for name in (each.id, each.id.rpartition("#")[0])}
        for notes in (Notes(file.parent) for file in files if file.name == NOTES_FILE):
            modelled_on_them = (lesson for lesson in notes.lessons if self._requests.intersection(lesson.examples))
            self._ids.update(case_id(case) for lesson in modelled_on_them for case in lesson.cases)

    def in_logs(self, logs: Sequence[Path]) -> list[tuple[Path, Trajectory]]:
        found = []
        for log, files in files_by_log(logs).items():
            for line, read in episodes_of_log(files):
                if isinstance(read, Transcript) and read.user_id in self._user:
                    found += [(log, each) for each in to_trajectories(read, f"{log.name}:{line}", ReadSettings())]
                elif isinstance(read, Trajectory) and read.user in self._user:
                    found.append((log, read))
        return found

    def is_in(self, file: Path) -> bool:
        if file.name == REPORT_FILES[0]:
            report = msgspec.json.decode(file.read_bytes())
            users = set(report.get("users", []))  # a report from an earlier release has none
            return bool(users & self._in_reports if users else self._ids.intersection(report.get("episode_ids", [])))
        if file.name == NOTES_FILE:
            return Notes(file.parent).draws_on(self._requests)
        with file.open("rb") as lines:
            return format_of(file) in _QUOTING_FORMATS and any(map(self._is_their_line, lines))

    def remove_from_run(self, path: Path) -> list[Path]:
        """A version never changes, so the run gets a new one. What a stopped command left is thrown away."""
        run = RunFolder(path)
        with run.locked("forget"):
            for cache in (CHECKPOINTS, REUSABLE, "replies"):
                remove(path / cache)
            run.start_from(run.current, with_index=True)
            changed = self.remove_from(_our_files(run.draft))
            if changed and run.current:
                run.switch(run.drafted(run.current.manifest), run.current.manifest.made_by)
        return [path / file.name for file in changed]

    def remove_from(self, files: Iterable[Path]) -> list[Path]:
        theirs = list(filter(self.is_in, files))
        for file in theirs:
            remove(file.with_name(f"{file.name}.llm"))  # a model's cached replies, which may quote them
            if file.name == REPORT_FILES[0]:
                self._remove_examples(file)
            elif file.name == NOTES_FILE:
                Notes(file.parent).forget(self._requests)
            else:
                self.remove_lines(file)
        return theirs

    def remove_lines(self, path: Path) -> bool:
        """A server that is writing to the file waits meanwhile."""
        with path.open("rb") as lines:
            if not any(map(self._is_their_line, lines)):
                return False
        is_a_servers = format_of(path) in (None, *SERVED_FORMATS)
        with RotatingLog(current_name(path)).locked() if is_a_servers else nullcontext():
            before = path.stat()
            with path.open("rb") as lines, atomic_file(path.resolve()) as file:
                shutil.copymode(path, file.name)
                file.writelines(line for line in lines if not self._is_their_line(line))
            os.utime(path, (before.st_atime, before.st_mtime))  # by which it rotates and expires
        return True

    def _is_their_line(self, line: bytes) -> bool:
        try:
            return self._is_theirs(msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8)))
        except (msgspec.DecodeError, ValueError, RecursionError):  # such as a line of ours that a crash cut short
            names = (b'"%s"' % name.encode() for name in (*self._user, *self._log_keys) if name)
            return line.startswith(b'{"format":"agentir.') and any(name in line for name in names)

    def _is_theirs(self, record: Any) -> bool:
        if not isinstance(record, dict):
            return False
        kind = str(record.get("format")).rpartition(".")[0]
        if kind == "agentir.rows":
            return self._is_theirs(record.get("episode"))
        if user := user_of(record):
            return user in self._user
        if kind in SERVED_FORMATS:
            return record.get("episode") in self._log_keys
        return kind in _QUOTING_FORMATS and record.get("id") in self._ids

    def _remove_examples(self, path: Path) -> None:
        """A report does not say whose each example is, so one that has seen this user loses them all."""
        report = msgspec.json.decode(path.read_bytes())
        report["users"] = sorted(set(report.get("users", [])) - self._in_reports)
        report["episode_ids"] = ["(forgotten)" if key in self._ids else key for key in report.get("episode_ids", [])]
        report["changes"] = report.get("changes") and report["changes"] | {"gained": [], "lost": []}
        report.get("data", {}).get("study", {}).pop("gaps", None)
        for document in report.get("training", {}).get("risen", []):
            document["words"] = []
        remove(path.with_name(STAGES_FILE))
        write_report_again(path.parent, report)


def _stored_episodes(path: Path) -> Iterator[Trajectory]:
    """Rows may outlast the log that they came from."""
    if format_of(path) in ("agentir.rows", "agentir.trajectory"):
        with path.open("rb") as lines:
            for line in (line for line in lines if b'"user":' in line):
                with suppress(msgspec.DecodeError, AgentIRError):
                    record = msgspec.json.decode(line)
                    yield convert_stored(record.get("episode", record), Trajectory)
