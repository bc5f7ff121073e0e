"""Keeps commands from writing over a user's files, or over each other."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from agentir.errors import AgentIRError

Kind = Literal["index", "run", "rollout", "export", "ablation", "study"]

REPORT_FILES = ("report.json", "report.html", "report.md", "report.csv")

# What each kind of folder may write or remove.
_NAMES: dict[Kind, str] = {
    "index": r"index\.json|(documents|vectors|bm25|catalog|faiss)-(draft|[0-9a-f]{16}).*",
    "run": r"(base-)?index|model|measured|history|candidate|variants|checkpoints|live|replies|reusable|study|"
    r"tensorboard|(rows|questions)\.jsonl|report\.(html|md|csv)|(report|retriever|stages|usage)\.json",
    "rollout": r"episodes|transcripts|replies|trajectories\.jsonl|(setup|summary|usage)\.json",
    "ablation": r"indexes|labels|models|scores|live|replies|usage\.json|report\.(json|html|md|csv)",
    "study": r"(notes|questions|practice\.(logs|questions))\.jsonl|index",
    "export": r"runs|evaluation_summary\.json",
}
_FORMAT_FIELD = re.compile(rb'\{\s*"format": ?"(agentir\.\w+)\.v')


def check_output_file(path: Path, *, own_format: str | None, force: bool) -> None:
    """Refuse to replace a file, unless it is empty or earlier output of the same format."""
    if path.is_dir():
        raise AgentIRError(f"{path} is a folder. Give --out a file name.")
    if not force and path.exists() and path.stat().st_size and not (own_format and format_of(path) == own_format):
        raise AgentIRError(f"{path} exists. Choose another --out, or pass --force to replace it.")


def check_log_file(path: Path, own_formats: Sequence[str]) -> None:
    """Refuse to add to a file that holds something else. A crash may have cut its first line short."""
    if path.is_dir():
        raise AgentIRError(f"{path} is a folder. Give --log a file name.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.readline(100).rstrip(b"\n")
        openings = [f'{{"format":"{name}.v'.encode() for name in own_formats]
        if not (format_of(path) in own_formats or any(opening.startswith(start) for opening in openings)):
            raise AgentIRError(f"{path} exists, and is not a request log. Choose another file.")
    path.parent.mkdir(parents=True, exist_ok=True)


def check_output_folder(path: Path, kind: Kind) -> None:
    """Refuse a folder in which something that agentir did not write would be replaced."""
    if not path.exists() or is_folder_of(path, kind):
        return
    if not path.is_dir():
        raise AgentIRError(f"{path} is a file. Give --out a folder.")
    other = next((other for other in _NAMES if is_folder_of(path, other)), None)
    if other:
        raise AgentIRError(f"{path} already holds an agentir {other}. Choose another --out.")
    for entry in path.iterdir():
        if re.fullmatch(_NAMES[kind], entry.name, re.IGNORECASE) and not (
            is_folder_of(entry, "index") or format_of(entry)
        ):
            raise AgentIRError(f"{entry} would be replaced. Move it, or give --out a new or empty folder.")


def is_folder_of(path: Path, kind: Kind) -> bool:
    """Whether agentir wrote this folder. A run may have been shipped without its hidden files."""
    return marker_of(path, kind).exists() or (kind == "run" and format_of(path / "retriever.json") == "agentir.run")


def marker_of(path: Path, kind: Kind) -> Path:
    return path / f".agentir-{kind}"


def format_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        field = _FORMAT_FIELD.match(file.read(100))
    return field[1].decode() if field else None


@contextmanager
def claim_folder(path: Path, kind: Kind) -> Iterator[None]:
    """Mark a folder as ours, and keep other writers out of it while the block runs."""
    check_output_folder(path, kind)
    path.mkdir(parents=True, exist_ok=True)
    marker = marker_of(path, kind)
    marker.touch()
    lock = FileLock(marker.with_suffix(".lock").resolve(), blocking=False, is_singleton=True)  # a thread may nest it
    try:
        lock.acquire()
    except Timeout:
        raise AgentIRError(f"Another agentir process is writing to {path}. Wait for it to finish.") from None
    try:
        yield
    finally:
        lock.release()
