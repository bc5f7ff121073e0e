"""The commands that lead from logs to a tuned retriever."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agentir import api
from agentir.cli import display
from agentir.cli import options as o
from agentir.cli.app import app, finish
from agentir.config import load_config
from agentir.formats.export import ExportFormat


@app.command()
def run(
    config: Annotated[Path | None, Argument(help="A YAML file of settings.")] = None,
    *,
    out: o.OutFolder,
    logs: o.Logs = None,
    corpus: o.Corpus = None,
    questions: o.Questions = None,
    qrels: o.Qrels = None,
    test_logs: o.TestLogs = None,
    test_questions: o.TestQuestions = None,
    test_qrels: Annotated[str | None, Option(help="Judgements for the test questions.")] = None,
    index: o.ReusedIndex = None,
    model: o.Model = None,
    embeddings: o.Embeddings = None,
    llm: o.Llm = None,
    llm_model: o.LlmModel = None,
    feedback: o.Feedback = None,
    judge: Annotated[bool, Option("--judge", help="Have the LLM name the evidence of episodes with no gold.")] = False,
    skip_seen: Annotated[bool, Option("--skip-seen", help="Also report recall when no hit is shown twice.")] = False,
    search_tools: o.SearchTools = None,
    query_argument: o.QueryArgument = None,
    strict: o.Strict = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Label logged or live episodes, tune a retriever, and report how it compares.

    With only a corpus, start cold. With no inputs, run the demo.
    """
    settings = o.settings(
        assignments, search_tools, query_argument, strict,
        logs=logs, corpus=corpus, questions=questions, qrels=qrels, index=index, model=model,
        test_logs=test_logs, test_questions=test_questions, test_qrels=test_qrels,
        config=config, llm=llm, llm_model=llm_model, search=o.given(skip_seen=skip_seen),
        feedback=feedback, hindsight=o.given(judge=judge), encoder=o.given(url=embeddings),
    )  # fmt: skip
    finish(lambda: api.run(out=out, **settings), as_json, lambda report: display.report(report, out))


@app.command()
def ablate(
    config: Annotated[Path, Argument(help="A YAML file of settings with a `grid`. See configs/ablate-*.yaml.")],
    out: o.OutFolder,
    logs: o.Logs = None,
    corpus: o.Corpus = None,
    questions: o.Questions = None,
    test_logs: o.TestLogs = None,
    test_questions: o.TestQuestions = None,
    index: o.ReusedIndex = None,
    model: o.Model = None,
    llm: o.Llm = None,
    llm_model: o.LlmModel = None,
    estimate: Annotated[bool, Option("--estimate", help="Only say how long it would take.")] = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Run a grid of contexts, retrievers, models and tools, as one table. The same command resumes."""
    settings = o.settings(
        assignments, config=config, logs=logs, corpus=corpus, questions=questions, index=index, model=model,
        test_logs=test_logs, test_questions=test_questions, llm=llm, llm_model=llm_model,
    )  # fmt: skip
    show = display.summary if estimate else lambda report: display.report(report, out)
    finish(lambda: api.ablate(out=out, estimate=estimate, **settings), as_json, show)


@app.command("import")
def import_logs(
    logs: Annotated[list[str], Argument(metavar="LOG...", help="Log files, folders or globs.")],
    out: o.OutFile,
    corpus: Annotated[str | None, Option(help="Match the hits to this corpus.")] = None,
    feedback: o.Feedback = None,
    search_tools: o.SearchTools = None,
    query_argument: o.QueryArgument = None,
    strict: o.Strict = False,
    force: o.Force = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Convert agent logs to trajectories. The format is detected."""
    settings = o.settings(
        assignments, search_tools, query_argument, strict, logs=logs, corpus=corpus, feedback=feedback
    )
    finish(lambda: api.import_logs(out=out, force=force, **settings), as_json)


@app.command()
def inspect(
    log: Annotated[str, Argument(help="A log file, folder or glob.")],
    episode: Annotated[str | None, Option(help="An episode's id or number. Default: the first that searches.")] = None,
    index: Annotated[str | None, Option(help="An index or run, to show hits with and without reasoning.")] = None,
    questions: o.Questions = None,
    qrels: o.Qrels = None,
    model: o.Model = None,
    mode: o.SearchMode = None,
    context: o.SearchContext = None,
    k: o.K = None,
    search_tools: o.SearchTools = None,
    query_argument: o.QueryArgument = None,
    strict: o.Strict = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Show what the retriever receives at each step of an episode."""
    from agentir.commands import inspect

    settings = o.settings(
        assignments, search_tools, query_argument, strict,
        logs=log, index=index, questions=questions, qrels=qrels, model=model, mode=mode, context=context, k=k,
    )  # fmt: skip
    config = load_config(None, settings)
    finish(lambda: inspect.inspect(config, episode), as_json, display.inspection)


@app.command()
def synth(
    out: o.OutFile,
    logs: o.Logs = None,
    corpus: o.Corpus = None,
    questions: o.Questions = None,
    qrels: o.Qrels = None,
    index: o.ReusedIndex = None,
    model: o.Model = None,
    llm: o.Llm = None,
    llm_model: o.LlmModel = None,
    feedback: o.Feedback = None,
    search_tools: o.SearchTools = None,
    query_argument: o.QueryArgument = None,
    strict: o.Strict = False,
    force: o.Force = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Label each logged search with positives and hard negatives."""
    settings = o.settings(
        assignments, search_tools, query_argument, strict,
        logs=logs, corpus=corpus, questions=questions, qrels=qrels, index=index, model=model,
        llm=llm, llm_model=llm_model, feedback=feedback,
    )  # fmt: skip
    finish(lambda: api.synthesize(out=out, force=force, **settings), as_json)


@app.command()
def export(
    rows: Annotated[str, Argument(help="Training rows.")],
    out: o.OutFile,
    form: Annotated[ExportFormat, Option("--format", help="The trainer to write for.")],
    corpus: o.Corpus = None,
    index: o.ReusedIndex = None,
    model: Annotated[str | None, Option(help="The model whose token limit the queries must fit.")] = None,
    force: o.Force = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Write training rows for Tevatron or sentence-transformers."""
    settings = o.settings(assignments, corpus=corpus, index=index, model=model)
    finish(lambda: api.export_rows(rows, out=out, format=form, force=force, **settings), as_json)


@app.command()
def train(
    rows: Annotated[str, Option(help="Rows from `agentir synth`, or in a Tevatron form.")],
    out: o.OutFolder,
    corpus: o.Corpus = None,
    index: o.ReusedIndex = None,
    model: o.Model = None,
    config: o.ConfigFile = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Fine-tune a model on training rows, into a run that can be searched."""
    settings = o.settings(assignments, config=config, corpus=corpus, index=index, model=model)
    finish(lambda: api.train(rows, out=out, **settings), as_json, display.training)
