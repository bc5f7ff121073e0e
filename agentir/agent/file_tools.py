"""The tools of an agent that works on files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agentir.agent.files.folder import Folder
from agentir.agent.files.grep import grep, read_lines
from agentir.agent.files.observe import observe
from agentir.agent.files.sandbox import CORPUS, Shell
from agentir.errors import ToolError
from agentir.index.index import Index
from agentir.protocols import Retriever
from agentir.records import Hit, SearchRequest, Step, ToolResult
from agentir.settings import ShellSettings
from agentir.util.text import replace_surrogates, shorten

_PREVIEWS, _PREVIEW_CHARACTERS = 10, 160
_LAST_LINE = 10**9


class FileTool:
    """`visible` is how much of an output the model is shown. Only that part can surface a document."""

    def __init__(
        self,
        name: str,
        description: str,
        parameters: dict[str, tuple[str, str]],
        folder: Folder,
        visible: int | None,
        run: Callable[[dict[str, Any]], str],
    ) -> None:
        self.name = name
        self.description = description
        self.parameters = schema(parameters)
        self._folder = folder
        self._visible = visible
        self._run = run

    def __call__(self, arguments: dict[str, Any], context: SearchRequest) -> ToolResult:
        known = {key: value for key, value in arguments.items() if key in self.parameters["properties"]}
        output = self._run(known)
        return ToolResult(
            output, (observe(self._folder, self.name, known, output[: self._visible], context.reasoning),)
        )


def grep_tool(folder: Folder, config: ShellSettings, visible: int | None = None) -> FileTool:
    def run(arguments: dict[str, Any]) -> str:
        ignore_case = str(arguments.get("ignore_case")).lower() != "false"
        return grep(folder, _text(arguments, "pattern"), _text(arguments, "path", "."), ignore_case, config)

    parameters = {
        "pattern": ("string", "A regular expression."),
        "path": ("string", "A file or folder to search. Default: all."),
        "ignore_case": ("boolean", "Default: true."),
    }
    return FileTool("grep", "Find the lines that match, as path:line:text.", parameters, folder, visible, run)


def read_tool(folder: Folder, config: ShellSettings, visible: int | None = None) -> FileTool:
    def run(arguments: dict[str, Any]) -> str:
        path = _text(arguments, "path").removeprefix(f"{CORPUS}/")
        return read_lines(folder, path, _line(arguments, "offset", 1), _line(arguments, "limit", _LAST_LINE), config)

    parameters = {
        "path": ("string", "The file."),
        "offset": ("integer", "The first line to show, from 1."),
        "limit": ("integer", "How many lines."),
    }
    return FileTool("read", "Read lines of a file.", parameters, folder, visible, run)


def bash_tool(folder: Folder, shell: Shell, scratch: Path, visible: int | None) -> FileTool:
    def run(arguments: dict[str, Any]) -> str:
        return shell.run(_text(arguments, "command"), folder.root, scratch)

    description = "Run a bash command in the corpus folder, which is read-only. $TMPDIR is yours. There is no network."
    return FileTool("bash", description, {"command": ("string", "The command.")}, folder, visible, run)


class PullTool:
    """The retriever gets the model's reasoning with its query, as in a search."""

    name = "pull"

    def __init__(self, retriever: Retriever, index: Index, workspace: Folder, documents: int) -> None:
        self.description = f"Copy the {documents} documents that best match a query into your folder, to grep and read."
        self.parameters = schema({"query": ("string", "What to search for.")})
        self._retriever = retriever
        self._index = index
        self._workspace = workspace
        self._documents = documents

    def __call__(self, arguments: dict[str, Any], context: SearchRequest) -> ToolResult:
        query = _text(arguments, "query").strip()
        (hits,) = self._retriever.search([replace(context, query=query)], k=self._documents)
        text, shown = fill_workspace(self._workspace, self._index, hits)
        return ToolResult(text, (Step(query, context.reasoning, shown, tool=self.name),))


def fill_workspace(workspace: Folder, index: Index, hits: Sequence[Hit]) -> tuple[str, tuple[Hit, ...]]:
    """Write the hits' whole documents. Returns a preview of the best, as text and as hits."""
    best: dict[str, Hit] = {}
    for hit in hits:
        best.setdefault(hit.source_id or "", hit)
    best.pop("", None)  # a remote retriever's hit that is not in the corpus
    added = workspace.add(index.whole_document(index.source_rows[key][0]) for key in best if key not in workspace.paths)
    shown = tuple(Hit(key, hit.score, text=shorten(hit.text, _PREVIEW_CHARACTERS)) for key, hit in best.items())[
        :_PREVIEWS
    ]
    lines = [f"{workspace.paths[str(hit.id)]}: {hit.text}" for hit in shown]
    return "\n".join([f"Pulled {added} new files; the folder holds {len(workspace.ids)}. The best:", *lines]), shown


def schema(parameters: dict[str, tuple[str, str]]) -> dict[str, Any]:
    """Each parameter's type and description. The first is required."""
    properties = {name: {"type": kind, "description": text} for name, (kind, text) in parameters.items()}
    return {"type": "object", "properties": properties, "required": list(parameters)[:1]}


def _text(arguments: dict[str, Any], name: str, default: str = "") -> str:
    value = arguments.get(name) or default
    if not (isinstance(value, str) and value.strip()):
        raise ToolError(f"'{name}' must be some text.")
    return replace_surrogates(value)[0]


def _line(arguments: dict[str, Any], name: str, default: int) -> int:
    value = str(arguments.get(name) or default).removesuffix(".0")
    if not (value.isascii() and value.isdigit() and len(value) < 20):
        raise ToolError(f"'{name}' must be a whole number, from 1.")
    return min(max(int(value), 1), _LAST_LINE)
