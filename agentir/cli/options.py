"""The flags that stand for settings, and the arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from agentir.settings import CONTEXTS, Level, Mode, ToolSet

Folder = Annotated[Path, Argument(metavar="DIR", help="An index or a run.")]
OutFile = Annotated[Path, Option("--out", help="The file to write.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write.")]
Force = Annotated[bool, Option("--force", help="Replace the output file, whatever it holds.")]
Traffic = Annotated[list[str] | None, Option("--traffic", metavar="LOG", help="The log of a live trial.")]
Split = Annotated[str, Option("--split", help="Which of the BEIR folder's qrels to use.")]


class Flag(NamedTuple):
    name: str
    setting: str | None
    help: str
    kind: Any = str
    metavar: str | None = None


JSON = Flag("--json", None, "Print only JSON on stdout.", bool)
SET = Flag("--set", None, "Any setting, such as train.epochs=2.", list[str], "KEY=VALUE")
CONFIG = Flag("--config", None, "A YAML file of settings.", Path)

LOGS = Flag("--logs", "logs", "A log file, folder or quoted glob. Can be repeated.", list[str])
CORPUS = Flag("--corpus", "corpus", "A table of documents, a folder, or hf:NAME.")
QUESTIONS = Flag("--questions", "questions", "Questions, with answers and gold ids where known.")
QRELS = Flag("--qrels", "qrels", "Gold documents as BEIR or TREC judgements.")
INDEX = Flag("--index", "index", "An index to reuse. It is not changed.")
MODEL = Flag("--model", "model", "A sentence-transformers name or folder.")
EMBEDDINGS = Flag("--embeddings", "encoder.url", "An OpenAI-compatible endpoint that hosts --model.", metavar="URL")
FEEDBACK = Flag("--feedback", "read.feedback", "A table of ratings of the logs' answers and hits.")
SKIP_SEEN = Flag("--skip-seen", "search.skip_seen", "Leave out what an episode has already been shown.", bool)
PORT = Flag("--port", "serve.port", "Default: 8000. 0 takes a free one.", int)
JUDGE = Flag("--judge", "hindsight.judge", "Have the LLM name the evidence of episodes with no gold.", bool)
PRACTICE = Flag("--practice", "practice", "Also train on the practice cases in this folder of `study`.", metavar="DIR")
CURRENT = Flag("--current", "current", "The search endpoint that you use now, to compare with.", metavar="URL")
TEST_QRELS = Flag("--test-qrels", "test_qrels", "Judgements for the test questions.")

TESTING = (
    Flag("--test-logs", "test_logs", "Logs to score on. Default: a share of the questions.", list[str]),
    Flag("--test-questions", "test_questions", "The questions to score on."),
)
READING = (
    Flag("--search-tool", "read.search_tools", "A tool that searches. Can be repeated.", list[str]),
    Flag("--query-argument", "read.query_argument", "The tool argument that holds the query."),
    Flag("--strict", "read.strict", "Stop at a broken episode instead of skipping it.", bool),
)
LLM = (
    Flag("--llm", "llm.url", "An OpenAI-compatible endpoint.", metavar="URL"),
    Flag("--llm-model", "llm.model", "The chat model's name there.", metavar="NAME"),
)
BUDGET = (
    Flag("--tokens", "study.tokens", "The most tokens that the teacher may use. Default: 5,000,000.", int),
    Flag("--money", "study.money", "The most that it may cost, at llm.input_price and llm.output_price.", float),
)
SEARCHING = (
    Flag("--mode", "search.mode", "Default: what the run saved, or hybrid.", Mode),
    Flag("--context", "encoder.context", f"What of a request to use: {', '.join(CONTEXTS)}, or a template."),
    Flag("-k", "eval.k", "Hits per search. Default: 5.", int),
    MODEL,
)
STORE = (
    Flag("--store", "store.url", "PostgreSQL, or Qdrant's URL or folder.", metavar="URL"),
    Flag("--collection", "store.collection", "The store's table or collection.", metavar="NAME"),
)
VECTORS = (
    Flag("--kind", "vectors.kind", "flat, hnsw, ivf-sq, ivf-pq or a FAISS factory string."),
    Flag("--vectors", "vectors.file", "Take the vectors from this file.", metavar="NPY"),
    Flag("--ray", "vectors.ray", "Share the work out to this Ray cluster.", metavar="ADDRESS"),
)
SERVING = (
    Flag("--host", "serve.host", "Default: 127.0.0.1, which only this machine can reach."),
    Flag("--token-env", "serve.token_env", "The variable that holds a token to require.", metavar="NAME"),
    Flag("--log", "serve.log", "Add each search to this file, for `agentir import`."),
    Flag(
        "--upstream", "serve.upstream", "Relay the agent's LLM calls here, and search with their context.", str, "URL"
    ),
    Flag("--candidate", "serve.candidate", "Try this run on live traffic.", metavar="RUN"),
    Flag("--share", "serve.share", "The share of episodes that it answers. Default: 0, for a shadow.", float),
    Flag("--redis", "serve.redis", "Share the relay's notes and ratings' ids with other replicas.", metavar="URL"),
    Flag("--files", "serve.files", "Also offer grep, read and pull over MCP.", bool),
)
AGENT = (
    Flag("--tools", "agent.tools", "The agent's tool set. Default: search.", ToolSet),
    Flag("--level", "agent.level", "How old results are cut. Default: L0 for search, else L3.", Level),
    Flag("--unsandboxed", "shell.unsandboxed", "Allow the shell where no sandbox can start.", bool),
    Flag("--command", "agent.command", "Run this coding agent in the corpus folder, in place of --llm."),
    Flag("--concurrency", "agent.concurrency", "Episodes at a time. Default: 8.", int),
    Flag("--limit", "agent.limit", "Run only the first so many questions.", int),
)
