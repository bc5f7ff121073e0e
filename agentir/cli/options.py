"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from agentir.api import search_settings
from agentir.config import load_config, merge, parse_assignments
from agentir.settings import CONTEXTS, Mode

Folder = Annotated[Path, Argument(metavar="DIR", help="An index or a run.")]
OutFile = Annotated[Path, Option("--out", help="The file to write.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write.")]
Force = Annotated[bool, Option("--force", help="Replace the output file, whatever it holds.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, such as train.epochs=2.")]

Logs = Annotated[list[str] | None, Option("--logs", help="A log file, folder or quoted glob. Can be repeated.")]
Corpus = Annotated[str | None, Option("--corpus", help="A table of documents, a folder, or hf:NAME.")]
Questions = Annotated[str | None, Option("--questions", help="Questions, with answers and gold ids where known.")]
Qrels = Annotated[str | None, Option("--qrels", help="Gold documents as BEIR or TREC judgements.")]
ReusedIndex = Annotated[str | None, Option("--index", help="An index to reuse. It is not changed.")]
Model = Annotated[str | None, Option("--model", help="A sentence-transformers name or folder.")]
Embeddings = Annotated[
    str | None, Option("--embeddings", metavar="URL", help="An OpenAI-compatible endpoint that hosts --model.")
]
StoreUrl = Annotated[str | None, Option("--store", metavar="URL", help="PostgreSQL, or Qdrant's URL or folder.")]
Collection = Annotated[str | None, Option("--collection", metavar="NAME", help="The store's table or collection.")]

SearchTools = Annotated[list[str] | None, Option("--search-tool", help="A tool that searches. Can be repeated.")]
QueryArgument = Annotated[str | None, Option("--query-argument", help="The tool argument that holds the query.")]
Feedback = Annotated[str | None, Option("--feedback", help="A table of ratings of the logs' answers and hits.")]
Port = Annotated[int | None, Option("--port", help="Default: 8000. 0 takes a free one.")]
Strict = Annotated[bool, Option("--strict", help="Stop at a broken episode instead of skipping it.")]

Llm = Annotated[str | None, Option("--llm", metavar="URL", help="An OpenAI-compatible endpoint.")]
LlmModel = Annotated[str | None, Option("--llm-model", metavar="NAME", help="The chat model's name there.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A YAML file of settings.")]

SearchMode = Annotated[Mode | None, Option("--mode", help="Default: what the run saved, or hybrid.")]
SearchContext = Annotated[
    str | None, Option("--context", help=f"What of a request to use: {', '.join(CONTEXTS)}, or a template.")
]
SkipSeen = Annotated[bool, Option("--skip-seen", help="Leave out what an episode has already been shown.")]
Split = Annotated[str, Option("--split", help="Which of the BEIR folder's qrels to use.")]
TestLogs = Annotated[list[str] | None, Option(help="Logs to score on. Default: a share of the questions.")]
TestQuestions = Annotated[str | None, Option(help="The questions to score on.")]
K = Annotated[int | None, Option("-k", min=1, help="Hits per search. Default: 5.")]


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def settings(
    assignments: list[str] | None,
    search_tools: list[str] | None = None,
    query_argument: str | None = None,
    strict: bool = False,
    *,
    config: Path | None = None,
    feedback: str | None = None,
    llm: str | None = None,
    llm_model: str | None = None,
    mode: Mode | None = None,
    context: str | None = None,
    k: int | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Lay the flags that were given over the config file, and `--set` over both."""
    read = {"search_tools": search_tools, "query_argument": query_argument, "strict": strict, "feedback": feedback}
    flags["read"] = {key: value for key, value in read.items() if value}
    flags["llm"] = {key: value for key, value in {"url": llm, "model": llm_model}.items() if value}
    from_flags = search_settings({key: value for key, value in flags.items() if value}, mode, context, k)
    chosen = merge(from_flags, parse_assignments(assignments or []))
    return load_config(config, chosen).model_dump(exclude_unset=True)
