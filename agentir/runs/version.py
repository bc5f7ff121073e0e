"""What a version of a run holds, and how a reader finds the current one.

`retriever.json` names a folder in `.versions/`, whose files never change. The run's top level has hard links to them,
for people and other programs. A run from an earlier release, or a copy of the top level, is its own only version.
"""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from agentir.settings import Mode
from agentir.util.outputs import REPORT_FILES
from agentir.util.storage import read_stored

RUN_FILE = "retriever.json"
VERSIONS, HISTORY, CANDIDATE, CHECKPOINTS = ".versions", "history", "candidate", "checkpoints"
STUDY = "study"
REUSABLE = "reusable"  # what spares the next run work; it can be deleted at any time
MODEL, INDEX, BASE_INDEX, VARIANTS = "model", "index", "base-index", "variants"
MEASURED = "measured"  # the model that the report scored, where `model/` was then fitted to the test episodes too
ROWS_FILE, STAGES_FILE = "rows.jsonl", "stages.json"
ABOUT_THE_MODEL = (*REPORT_FILES, ROWS_FILE, STAGES_FILE, VARIANTS, MEASURED)
SAVED_SETTINGS = {"mode", "bm25_weight", "fusion", "skip_seen", "repeat_documents", "characters"}


class Manifest(Struct, frozen=True, tag_field="format", tag="agentir.run.v3"):
    model: str
    index: str
    mode: Mode
    bm25_weight: float
    fusion: Literal["auto", "fixed", "learned"] = "auto"
    skip_seen: bool = False
    repeat_documents: bool = False
    characters: int = 0
    request_text_in: list[str] = []  # the run's files that quote users' requests; searching needs none of them
    version: int = 0
    history: list[int] | None = None  # the folders in `history/` that a rollback goes through; None means all
    rolled_back: int | None = None  # the one there that holds the model which the last rollback took out
    made_by: str = ""  # tells a repeated command that its work is done


class Version(Struct, frozen=True):
    folder: Path
    manifest: Manifest

    @property
    def model(self) -> Path:
        return self.folder / self.manifest.model

    @property
    def index(self) -> Path:
        return self.folder / self.manifest.index

    @property
    def as_measured(self) -> "Version":
        has_measured = (self.folder / MEASURED).is_dir()
        return Version(self.folder, replace(self.manifest, model=MEASURED)) if has_measured else self

    @property
    def search_settings(self) -> dict[str, Any]:
        return {name: getattr(self.manifest, name) for name in sorted(SAVED_SETTINGS)}


def current_version(run: Path) -> Version | None:
    """Find the version that `run` searches with. A folder that is not a finished run has none."""
    if not (run / RUN_FILE).is_file():
        return None
    manifest = read_stored(run / RUN_FILE, Manifest)
    folder = run / VERSIONS / str(manifest.version)
    return Version(folder if folder.is_dir() else run, manifest)


def published(path: Path) -> Path:
    """Map a path inside a version to its link at the run's top level, which outlasts the version."""
    for folder in path.parents:
        if folder.parent.name == VERSIONS:
            return folder.parent.parent / path.relative_to(folder)
    return path
