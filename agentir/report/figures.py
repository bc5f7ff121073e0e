"""Reads figures out of a report, and writes them as text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agentir.util.text import percent

Report = dict[str, Any]  # as report.json holds it
Result = dict[str, Any]  # one retriever's entry in its `results`

NONE, NOISE = "-", "≈"


class Leading(NamedTuple):
    """A result by the measure that its report leads with."""

    name: str
    value: float
    interval: list[float]
    gain: float
    gain_interval: list[float]


def leading(report: Report, result: Result) -> Leading:
    if report["metric"] == "step_recall":
        return Leading(
            "Step recall", *(result[f"step_{key}"] for key in ("recall", "interval", "gain", "gain_interval"))
        )
    return Leading("Episode recall", *(result[key] for key in ("recall", "interval", "gain", "gain_interval")))


def comparable(report: Report) -> dict[str, Result]:
    """The whole retrievers that cover every test episode. Logged hits may cover only some agents'."""
    episodes = report["results"][report["baseline"]]["episodes"]
    return {name: result for name, result in whole_retrievers(report).items() if result["episodes"] == episodes}


def whole_retrievers(report: Report) -> dict[str, Result]:
    return {name: result for name, result in report["results"].items() if result.get("kind") != "variant"}


def name_of(result: Result) -> str:
    return f"{result['retriever']} ({result['input']})"


def marked(report: Report, name: str) -> str:
    label = report["results"][name]["retriever"]
    return f"{label} (saved)" if name == report.get("saved") else label


def share(fraction: float | None) -> str:
    return NONE if fraction is None else percent(fraction)


def interval(bounds: Sequence[float], signed: bool = False) -> str:
    low, high = bounds
    if high == 1 and low == (-1 if signed else 0):
        return "too few questions"
    return f"{percent(low, signed)} to {percent(high, signed)}"


def gain_cells(gain: float, bounds: Sequence[float]) -> list[str]:
    mark = f" {NOISE}" if bounds[0] <= 0 <= bounds[1] else ""
    return [percent(gain, signed=True) + mark, interval(bounds, signed=True)]
