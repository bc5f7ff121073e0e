"""Grep on the whole corpus against a pull and a grep in its workspace, at 26k and 260k documents. It needs no LLM.

python benchmarks/grep_and_pull.py HOTPOT_RUN WORK_FOLDER
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from inputs import hotpot_episodes, hotpot_requests, write_padded
from measure import spread

import agentir
from agentir.agent.file_tools import PullTool, grep_tool
from agentir.agent.files.folder import Folder
from agentir.evaluation.replay import replay
from agentir.index.index import Index
from agentir.settings import ShellSettings

PULLED, SEARCHES = 100, 20


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started, result = time.perf_counter(), work()
    return 1000 * (time.perf_counter() - started), result


def measure(index: Index, files: Path, model: Path, requests: list) -> None:
    retriever, corpus, rows = agentir.load(index.stored.path, model=model), Folder(files), []
    retriever.search(requests[:1])
    for request in requests[:: len(requests) // SEARCHES][:SEARCHES]:
        # An agent greps for something rare: here, the query's rarest word that the corpus has.
        word = max(
            re.findall(r"\w+", request.query), key=lambda word: sum(map(index.lexicon.idf, index.lexicon.analyze(word)))
        )
        bare, _ = timed(partial(subprocess.run, ["rg", "-in", word, "."], cwd=files, capture_output=True))
        whole, found = timed(partial(grep_tool(corpus, ShellSettings()), {"pattern": word}, request))
        with tempfile.TemporaryDirectory() as scratch:
            workspace = Folder(Path(scratch))
            pull, _ = timed(partial(PullTool(retriever, index, workspace, PULLED), {"query": request.query}, request))
            near, pulled = timed(partial(grep_tool(workspace, ShellSettings()), {"pattern": word}, request))
        rows.append((bare, whole, len(found.text), pull, near, len(pulled.text), pull + near))
    names = (
        "bare rg, ms",
        "grep tool, ms",
        "its characters",
        "pull, ms",
        "workspace grep, ms",
        "its characters",
        "both, ms",
    )
    print(f"{len(index):,} documents, {index.summary['faiss']}: median (least to most) of {SEARCHES} searches")
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        print(f"  {name:<20} {spread(column, 0)}")
    print(f"  grep tool / bare rg  {median(row[1] / row[0] for row in rows):.2f}", flush=True)


def main(run: str, work_folder: str) -> None:
    base, folder = Index.open(Path(run, "index")), Path(work_folder)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "files-260k").exists():
        corpus, vectors = write_padded(base, 10 * base.stored.manifest.count, folder, words_each=30)
        agentir.build_index(corpus, out=folder / "index", vectors={"file": vectors})
        agentir.export_files(base.stored.path, out=folder / "files-26k")
        agentir.export_files(corpus, out=folder / "files-260k")
    for index, files in ((base, "files-26k"), (Index.open(folder / "index"), "files-260k")):
        measure(index, folder / files, Path(run, "model"), hotpot_requests(base))
    held = fmean(score.recall for score in replay(agentir.load(run), hotpot_episodes(base), PULLED))
    print(f"At 26k, an episode's workspace holds {held:.3f} of its gold.")


if __name__ == "__main__":
    main(*sys.argv[1:])
