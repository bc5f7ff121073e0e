"""Train retrievers for search agents from their logs. The names below are the public API; all else is private."""

from agentir.api import (
    ablate,
    build_index,
    compare_runs,
    evaluate,
    export_files,
    export_rows,
    export_run,
    export_vectors,
    import_logs,
    load,
    run,
    run_agent,
    search_messages,
    synthesize,
    train,
)
from agentir.errors import AgentIRError
from agentir.protocols import Retriever
from agentir.records import Hit, SearchRequest, Step

__all__ = [
    "AgentIRError",
    "Hit",
    "Retriever",
    "SearchRequest",
    "Step",
    "ablate",
    "build_index",
    "compare_runs",
    "evaluate",
    "export_files",
    "export_rows",
    "export_run",
    "export_vectors",
    "import_logs",
    "load",
    "run",
    "run_agent",
    "search_messages",
    "synthesize",
    "train",
]
