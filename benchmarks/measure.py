"""Times contenders in turns, each in a process of its own so that its peak memory is its own."""

import multiprocessing
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

Work = Callable[[], Any]

_work: Work


class Timing(NamedTuple):
    seconds: list[float]
    peak_gb: float
    result: Any


def race(setups: Mapping[str, Callable[[], Work]], rounds: int) -> dict[str, Timing]:
    """Each setup runs once and is not timed. It returns the work, which is timed once in every round."""
    spawn = multiprocessing.get_context("spawn")
    pools = {name: ProcessPoolExecutor(1, spawn) for name in setups}
    for ready in [pool.submit(_set_up, setups[name]) for name, pool in pools.items()]:
        ready.result()
    runs = [{name: pool.submit(_timed).result() for name, pool in pools.items()} for _ in range(rounds)]
    for pool in pools.values():
        pool.shutdown()
    return {name: Timing([run[name][0] for run in runs], *runs[-1][name][1:]) for name in setups}


def run_process(command: Sequence[Any], **environment: str) -> tuple[float, float]:
    """The seconds and peak GB of a whole process."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)
    peak = 0.0
    while process.poll() is None:  # `wait4` would also count what the parent held when it forked
        peak = max(peak, peak_gb(process.pid))
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - started, peak


def peak_gb(pid: int | str = "self") -> float:
    """The most resident memory that a process has had. Linux only."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1e6 for line in lines if line.startswith("VmHWM")), 0.0)


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def speedup(ours: Timing, peer: Timing) -> str:
    """Round by round, which takes out the machine's drift."""
    return spread([theirs / own for own, theirs in zip(ours.seconds, peer.seconds, strict=True)])


def _set_up(setup: Callable[[], Work]) -> None:
    global _work
    _work = setup()


def _timed() -> tuple[float, float, Any]:
    import sys

    time.sleep(0.3)  # the last contender's threads spin for a moment
    torch = sys.modules.get("torch")
    started, result = time.perf_counter(), _work()
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
        return time.perf_counter() - started, torch.cuda.max_memory_allocated() / 1e9, result
    return time.perf_counter() - started, peak_gb(), result
