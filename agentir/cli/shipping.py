"""The commands that put a run to work."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from agentir import api
from agentir.cli import options as o
from agentir.cli.app import app, finish
from agentir.config import load_config
from agentir.errors import import_extra


@app.command()
def serve(
    folder: o.Folder,
    port: o.Port = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1, which only this machine can reach.")] = None,
    stdio: Annotated[bool, Option("--stdio", help="Speak MCP on standard input and output instead.")] = False,
    token_env: Annotated[str | None, Option(metavar="NAME", help="The variable that holds a token to require.")] = None,
    log: Annotated[str | None, Option(help="Add each search to this file, for `agentir import`.")] = None,
    upstream: Annotated[
        str | None,
        Option(metavar="URL", help="Relay the agent's LLM calls to this URL, and search with their context."),
    ] = None,
    store: o.StoreUrl = None,
    collection: o.Collection = None,
    files: Annotated[bool, Option("--files", help="Also offer grep, read and pull over MCP.")] = False,
    mode: o.SearchMode = None,
    context: o.SearchContext = None,
    k: o.K = None,
    skip_seen: o.SkipSeen = False,
    model: o.Model = None,
    config: o.ConfigFile = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Serve an index or a run over HTTP and MCP."""
    given = o.given(port=port, host=host, token_env=token_env, log=log, files=files, upstream=upstream)
    settings = o.settings(
        assignments,
        config=config,
        model=model,
        serve=given,
        store=o.given(url=store, collection=collection),
        search=o.given(skip_seen=skip_seen),
        mode=mode,
        context=context,
        k=k,
    )

    def announce(facts: dict[str, Any]) -> None:
        echo(json.dumps(facts) if as_json else f"Serving at {facts['url']}, with MCP at /mcp.", err=not as_json)

    server = import_extra("agentir.serve.app", "serve")
    server.serve(folder, load_config(None, settings), stdio, announce)


@app.command()
def push_vectors(
    folder: o.Folder,
    to: Annotated[str, Option(metavar="NAME", help="The new column or collection.")],
    store: o.StoreUrl = None,
    collection: o.Collection = None,
    config: o.ConfigFile = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Write a run's tuned document vectors to your vector database, beside your own."""
    settings = o.settings(assignments, config=config, store=o.given(url=store, collection=collection))
    finish(lambda: api.push_vectors(folder, to=to, **settings), as_json)


@app.command()
def promote(
    candidate: Annotated[Path, Argument(help="The new run.")],
    to: Annotated[Path, Option(metavar="DIR", help="The run that is served.")],
    logs: o.Logs = None,
    questions: o.Questions = None,
    qrels: o.Qrels = None,
    force: Annotated[bool, Option("--force", help="Switch even if the candidate is worse.")] = False,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Give the served run the candidate's model, if that is no worse on these logs."""
    settings = o.settings(assignments, logs=logs, questions=questions, qrels=qrels)
    finish(lambda: api.promote(candidate, to=to, force=force, **settings), as_json)


@app.command()
def rollback(
    folder: Annotated[Path, Argument(metavar="DIR", help="The run that is served.")], as_json: o.Json = False
) -> None:
    """Give a run the model that it had before. Deleted documents stay deleted."""
    finish(lambda: api.rollback(folder), as_json)
