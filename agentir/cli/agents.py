"""The commands for live agents."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agentir import api
from agentir.cli import display
from agentir.cli import options as o
from agentir.cli.app import app, finish
from agentir.errors import AgentIRError
from agentir.formats.questions import beir_qrels
from agentir.settings import Level, ToolSet


@app.command()
def agent(
    folder: Annotated[Path, Argument(metavar="DIR", help="An index or a run. For shell and grep, any corpus too.")],
    out: o.OutFolder,
    questions: o.Questions = None,
    qrels: o.Qrels = None,
    beir: Annotated[Path | None, Option(help="Rank documents for this BEIR folder's queries instead.")] = None,
    split: o.Split = "test",
    llm: o.Llm = None,
    llm_model: o.LlmModel = None,
    tools: Annotated[ToolSet | None, Option(help="The agent's tool set. Default: search.")] = None,
    level: Annotated[Level | None, Option(help="How old results are cut. Default: L0 for search, else L3.")] = None,
    unsandboxed: Annotated[bool, Option("--unsandboxed", help="Allow the shell where no sandbox can start.")] = False,
    command: Annotated[
        str | None, Option(help="Run this coding agent in the corpus folder, in place of --llm.")
    ] = None,
    concurrency: Annotated[int | None, Option(min=1, help="Episodes at a time. Default: 8.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Run only the first so many questions.")] = None,
    mode: o.SearchMode = None,
    context: o.SearchContext = None,
    k: o.K = None,
    skip_seen: o.SkipSeen = False,
    model: o.Model = None,
    config: o.ConfigFile = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Run a live agent on questions and score it. The same command resumes. The key is read from OPENAI_API_KEY."""
    if beir and (questions or qrels):
        raise AgentIRError("Give either --beir or --questions.")
    if beir:
        questions = str(beir)
        qrels = beir_qrels(beir, split)
    given = o.given(
        tools=tools, level=level, command=command, concurrency=concurrency, limit=limit, task=beir and "rank"
    )
    settings = o.settings(
        assignments, config=config, llm=llm, llm_model=llm_model, questions=questions, qrels=qrels, model=model,
        agent=given, shell=o.given(unsandboxed=unsandboxed), search=o.given(skip_seen=skip_seen),
        mode=mode, context=context, k=k,
    )  # fmt: skip
    finish(lambda: api.run_agent(folder, out=out, **settings), as_json, display.agent)


@app.command()
def compare(
    first: Annotated[Path, Argument(help="The --out folder of `agentir agent`.")],
    others: Annotated[list[Path], Argument(help="One or more on the same questions.")],
    as_json: o.Json = False,
) -> None:
    """Put live runs in one table, with paired intervals for the second against the first."""
    finish(lambda: api.compare_runs(first, *others), as_json, display.comparison)


@app.command()
def export_files(
    source: Annotated[str, Argument(help="A corpus, an index or a run.")], out: o.OutFolder, as_json: o.Json = False
) -> None:
    """Write a corpus as a folder of text files, for agents that grep."""
    finish(lambda: api.export_files(source, out=out), as_json)


@app.command()
def export_run(
    folder: Annotated[Path, Argument(help="The --out folder of `agentir agent`.")],
    out: o.OutFolder,
    as_json: o.Json = False,
) -> None:
    """Write a live run in BrowseComp-Plus's run and summary formats."""
    finish(lambda: api.export_run(folder, out=out), as_json)
