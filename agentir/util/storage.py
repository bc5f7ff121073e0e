"""Writing files so that a crash loses nothing, and reading back our versioned ones."""

import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from agentir.errors import AgentIRError

_NO_ROOM = re.compile("No space left|quota exceeded|File too large|file write failed|unexpected pos")

StrPath = str | os.PathLike[str]
Stored = TypeVar("Stored", bound=msgspec.Struct)

_LARGE_BYTES = 1_000_000
_SETTLED_SECONDS = 2
_digests: dict[tuple[int, ...], str] = {}


@contextmanager
def disk_advice(path: Path | None) -> Iterator[None]:
    """Name what was being written when the disk filled up. safetensors, torch and FAISS each raise their own type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, AgentIRError) or not _NO_ROOM.search(str(error)):
            raise
        raise AgentIRError(f"{path}: there is no room to write it. Free some, and run the command again.") from None


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.draft")
    try:
        with disk_advice(path), draft.open("wb", buffering=1 << 20) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder that takes the place of `path` only once the block has finished."""
    draft = path.with_name(f".{path.name}.draft")
    previous = path.with_name(f".{path.name}.previous")
    remove(draft)
    draft.mkdir(parents=True)
    try:
        with disk_advice(path):
            yield draft
        if path.exists():
            remove(previous)
            path.rename(previous)
        draft.rename(path)
        remove(previous)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Remove a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def share(path: Path, folder: Path) -> Path:
    """Put a file or folder that never changes into `folder` too, by hard link where the file system allows."""
    target = folder / path.name
    if target.parent.resolve() == path.parent.resolve():
        return target
    if path.is_dir():
        target.mkdir(exist_ok=True)
        for child in path.iterdir():
            share(child, target)
    elif not (target.exists() and target.samefile(path)):
        draft = target.with_name(f".{target.name}.draft")
        remove(draft)
        try:
            os.link(path, draft if target.exists() else target)
        except OSError:
            shutil.copyfile(path, draft)
        if draft.exists():
            draft.replace(target)
    return target


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def read_stored(path: Path, kind: type[Stored]) -> Stored:
    """Read a JSON file that agentir wrote."""
    try:
        record = msgspec.json.decode(path.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise AgentIRError(f"{path}: missing or damaged ({error}). Restore it or build it again.") from None
    try:
        return convert_stored(record, kind)
    except AgentIRError as error:
        raise AgentIRError(f"{path}: {error}") from None


def convert_stored(record: Any, kind: type[Stored]) -> Stored:
    """Check a parsed record's format version and shape. Fields that an earlier version lacks take their defaults."""
    expected = str(kind.__struct_config__.tag)
    found = record.get("format") if isinstance(record, dict) else None
    name, _, version = expected.rpartition(".v")
    if found not in [f"{name}.v{number}" for number in range(1, int(version) + 1)]:
        raise AgentIRError(
            f"the format is {found!r}, and this release reads {expected!r}. "
            "Check the path, or upgrade agentir if a newer release wrote it."
        )
    try:
        return msgspec.convert(record | {"format": expected}, kind)
    except msgspec.ValidationError as error:
        raise AgentIRError(f"not a valid {expected} record ({error}). Mend it or build it again.") from None


def file_digest(path: Path) -> str:
    """A large file is read once in a process, unless it was written so lately that a change might not show."""
    facts = path.stat()
    if facts.st_size < _LARGE_BYTES or time.time() - facts.st_mtime < _SETTLED_SECONDS:
        return _digest_of(path)
    identity = (facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns)
    if identity not in _digests:
        _digests[identity] = _digest_of(path)
    return _digests[identity]


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_digest(path: Path) -> str:
    """A checksum of a file, or of the names and contents of a folder's files."""
    if not path.is_dir():
        return file_digest(path)
    files = sorted(file for file in path.rglob("*") if file.is_file())
    return value_digest([(file.relative_to(path).as_posix(), file_digest(file)) for file in files])


def stream_digest(records: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for record in records:
        digest.update(msgspec.json.encode(record))
    return digest.hexdigest()


def value_digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()
