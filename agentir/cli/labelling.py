"""The commands that give episodes their gold."""

import json
from typing import Annotated, Any

from typer import Option, echo

from agentir import api
from agentir.cli import options as o
from agentir.cli.app import app, finish
from agentir.config import load_config
from agentir.errors import import_extra


@app.command()
def judge(
    out: o.OutFile,
    logs: o.Logs = None,
    corpus: o.Corpus = None,
    index: o.ReusedIndex = None,
    model: o.Model = None,
    feedback: o.Feedback = None,
    llm: o.Llm = None,
    llm_model: o.LlmModel = None,
    estimate: Annotated[bool, Option("--estimate", help="Only say how many tokens it would take.")] = False,
    force: o.Force = False,
    config: o.ConfigFile = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Have an LLM name the documents that each episode needed, as a file for --questions. The same command resumes."""
    settings = o.settings(
        assignments, config=config, logs=logs, corpus=corpus, index=index, model=model, feedback=feedback,
        llm=llm, llm_model=llm_model,
    )  # fmt: skip
    finish(lambda: api.judge_logs(out=out, force=force, estimate=estimate, **settings), as_json)


@app.command()
def review(
    out: o.OutFile,
    logs: o.Logs = None,
    corpus: o.Corpus = None,
    index: o.ReusedIndex = None,
    model: o.Model = None,
    feedback: o.Feedback = None,
    questions: Annotated[str | None, Option(help="Labels to check, such as those of `agentir judge`.")] = None,
    port: o.Port = None,
    config: o.ConfigFile = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Confirm each episode's documents on a local page. Each decision is saved at once, as a file for --questions."""
    settings = o.settings(
        assignments, config=config, logs=logs, corpus=corpus, index=index, model=model, feedback=feedback,
        questions=questions, serve=o.given(port=port),
    )  # fmt: skip

    def announce(facts: dict[str, Any]) -> None:
        echo(json.dumps(facts) if as_json else f"Open {facts['url']} to review. Ctrl-C stops.", err=not as_json)

    import_extra("agentir.serve.review", "serve").serve_review(load_config(None, settings), out, announce)
