"""The application that the commands join. Each gathers its settings, calls the API and shows the result."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from typer import Typer, echo

from agentir.cli import display

app = Typer(
    help="Train retrievers for search agents from their logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def finish(
    work: Callable[[], dict[str, Any]], as_json: bool, show: Callable[[dict[str, Any]], None] = display.summary
) -> None:
    with redirect_stdout(sys.stderr):  # libraries print, and stdout is for the result
        result = work()
    if not result:  # a process that only helped to train
        return
    if as_json:
        echo(json.dumps(result))
    else:
        show(result)
