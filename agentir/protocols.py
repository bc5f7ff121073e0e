"""The seams between the parts."""

from collections.abc import Sequence
from typing import Any, Protocol

from agentir.records import Hit, Pool, Reply, SearchRequest, ToolResult

Message = dict[str, Any]


class Retriever(Protocol):
    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        """Return at most `k` hits for each request, best first."""
        ...


class Oracle(Protocol):
    name: str

    def score(self, pools: Sequence[Pool]) -> list[list[float] | None]:
        """Score each pool's candidates for its step, or give None. The softmax of the scores weighs the positives."""
        ...


class Library(Protocol):
    """A corpus, as scoring needs it."""

    def source_id(self, key: str) -> str | None:
        """The whole document that an id stands for, if there is one."""
        ...

    def text(self, source_id: str) -> str: ...


class ChatModel(Protocol):
    def complete(self, messages: Sequence[Message], **options: Any) -> Reply:
        """Get the next turn. `options` are fields of the request, such as `tools` and `stop`."""
        ...


class Tool(Protocol):
    name: str
    description: str
    parameters: dict[str, Any]

    def __call__(self, arguments: dict[str, Any], context: SearchRequest) -> ToolResult:
        """`context` is a request that lacks only its query. Bad arguments raise `ToolError`."""
        ...
