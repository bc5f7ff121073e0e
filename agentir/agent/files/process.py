"""Runs a program within limits of time and output, and leaves none of its processes behind."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_POLL_SECONDS = 0.05


class Outcome(NamedTuple):
    code: int
    stopped_by: str  # the limit that ended it, if one did


def run_limited(
    command: Sequence[str],
    take: Callable[[bytes], bool],
    seconds: float,
    over_limit: Callable[[int], str] = lambda _: "",
    **options: Any,
) -> Outcome:
    """`take` gets the output, and returns False when it has had enough. `over_limit` is asked about the process id."""
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT} | options
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, start_new_session=True, **options) as process:
        finished = threading.Event()
        reasons: list[str] = []

        def watch() -> None:
            deadline = time.monotonic() + seconds
            while not finished.wait(_POLL_SECONDS):
                reason = f"the limit of {seconds:g} seconds" if time.monotonic() > deadline else over_limit(process.pid)
                if reason:
                    reasons.append(reason)
                    return _kill(process)

        threading.Thread(target=watch, daemon=True).start()
        try:
            while process.stdout and (data := process.stdout.read(1 << 16)):
                if not take(data):
                    reasons.append("the limit on output")
                    _kill(process)
                    break
            process.wait()
        finally:
            finished.set()
            _kill(process)
    return Outcome(process.returncode, reasons[0] if reasons else "")


def _kill(process: subprocess.Popen) -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
