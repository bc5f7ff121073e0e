"""The MCP tools."""

import asyncio
import json
import shutil
import tempfile
import threading
from collections.abc import Sequence
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError as RefusedCall
from mcp.types import ToolAnnotations
from pydantic import Field

from agentir.agent.file_tools import fill_workspace, grep_tool, read_tool
from agentir.agent.files.folder import Folder
from agentir.errors import AgentIRError, ToolError
from agentir.records import Hit, SearchRequest
from agentir.serve.bodies import MOST_ITEMS, Filter, Id, Query, Text
from agentir.serve.service import Service

_MOST_WORKSPACES = 64
_READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)

Sought = Annotated[Query, Field(description="What to search for, in a few words.")]
Reasoning = Annotated[
    Text,
    Field(
        description="Always fill this in; results are much better with it. Two to five sentences of your current "
        "thinking: what you have found so far, with its names, what is still missing, and why you search for this."
    ),
]
Question = Annotated[Text, Field(description="The user's overall question, word for word. Send it with every call.")]
Workspace = Annotated[Text, Field(description="A workspace that `pull` filled. Default: the whole corpus.")]


def mcp_server(service: Service) -> MCPServer:
    server = MCPServer("agentir", version=metadata.version("agentir"), log_level=None)
    config = service.config

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def search(
        query: Sought,
        reasoning: Reasoning = "",
        question: Question = "",
        exclude: Annotated[Sequence[Id], Field(description="Docids to leave out.", max_length=MOST_ITEMS)] = (),
        filter: Filter = None,
    ) -> str:
        """Search the corpus. The retriever reads your reasoning as well as your query. Returns docids and snippets."""
        request = SearchRequest(query, reasoning, question, (), frozenset(exclude), filter)
        shown = [
            {"docid": hit.id, "score": hit.score, "title": hit.title, "snippet": service.snippet(hit)}
            | ({"metadata": hit.metadata} if hit.metadata else {})
            for hit in await _search(service, request, config.eval.k)
        ]
        return json.dumps(shown, ensure_ascii=False)

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    def get_document(docid: Annotated[Id, Field(description="A docid from a search.")]) -> str:
        """Read a whole document. Returns null if there is none with this docid."""
        found = service.document(service.index.source_id(docid) or docid)
        if not found:
            return "null"
        limit = config.agent.document_characters
        text = found.text if len(found.text) <= limit else f"{found.text[:limit]} [...]"
        return json.dumps({"docid": docid, "title": found.title, "text": text}, ensure_ascii=False)

    if config.serve.files:
        _add_file_tools(server, service)
    return server


def _add_file_tools(server: MCPServer, service: Service) -> None:
    folders = _Folders(service)
    config = service.config

    def call(tool: Any, workspace: str, **arguments: Any) -> str:
        try:
            return str(tool(folders.get(workspace), config.shell)(arguments, SearchRequest("")).text)
        except ToolError as error:
            raise RefusedCall(str(error)) from None

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    def grep(pattern: Text, path: Text = ".", ignore_case: bool = True, workspace: Workspace = "") -> str:
        """Find the lines that match a regular expression, as path:line:text."""
        return call(grep_tool, workspace, pattern=pattern, path=path, ignore_case=ignore_case)

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    def read(path: Text, offset: int = 1, limit: int | None = None, workspace: Workspace = "") -> str:
        """Read `limit` lines of a file, from line `offset`."""
        return call(read_tool, workspace, path=path, offset=offset, limit=limit)

    @server.tool(structured_output=False)
    async def pull(
        query: Sought,
        reasoning: Reasoning = "",
        question: Question = "",
        workspace: Annotated[Query, Field(description="A name of your choice, the same for one task.")] = "default",
    ) -> str:
        """Copy the documents that best match into a workspace. Then give `grep` and `read` the workspace's name."""
        hits = await _search(service, SearchRequest(query, reasoning, question), config.agent.pull_documents)
        return f"Workspace: {workspace}\n{await asyncio.to_thread(folders.pull, workspace, hits)}"


async def _search(service: Service, request: SearchRequest, k: int) -> list[Hit]:
    try:
        return (await service.search([request], k))[0]
    except AgentIRError as error:
        raise RefusedCall(str(error)) from None


class _Folders:
    """The corpus as files, written on first use, and the workspaces that were pulled into last."""

    def __init__(self, service: Service) -> None:
        self._index = service.index
        self._lock = threading.Lock()
        self._workspaces: dict[str, Folder] = {}
        self._temporary = tempfile.TemporaryDirectory(prefix="agentir-")

    def get(self, name: str) -> Folder:
        with self._lock:
            if name and name not in self._workspaces:
                raise ToolError(f"There is no workspace '{name[:100]}'. Fill one with pull.")
            return self._workspaces[name] if name else self._corpus

    def pull(self, name: str, hits: Sequence[Hit]) -> str:
        with self._lock:
            self._workspaces[name] = self._workspaces.pop(name) if name in self._workspaces else self._new_folder()
            if len(self._workspaces) > _MOST_WORKSPACES:
                shutil.rmtree(self._workspaces.pop(next(iter(self._workspaces))).root, ignore_errors=True)
            return fill_workspace(self._workspaces[name], self._index, hits)[0]

    @cached_property
    def _corpus(self) -> Folder:
        folder = self._new_folder()
        folder.add(self._index.whole_documents())
        return folder

    def _new_folder(self) -> Folder:
        return Folder(Path(tempfile.mkdtemp(dir=self._temporary.name)))
