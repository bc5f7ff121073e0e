"""The report's tables as plain strings, for the terminal and the page alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

SKIPPING_TITLE = "Skipping documents that the episode was already shown"

_NONE, _NOISE = "-", "≈"
_STEPS_SHOWN = 6


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 2  # the rest are numbers
    note: str = ""


def percent(fraction: float, signed: bool = False) -> str:
    return f"{100 * fraction:+.1f}" if signed else f"{100 * fraction:.1f}"


def interval(bounds: Sequence[float], signed: bool = False) -> str:
    return f"{percent(bounds[0], signed)} to {percent(bounds[1], signed)}"


def completion(result: dict[str, Any]) -> list[str]:
    searches = result["searches_to_complete"]
    return [percent(result["complete"]), f"{searches:.2f}" if searches else _NONE]


def comparable(report: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The results that cover every test episode. Logged hits may cover only some agents'."""
    episodes = report["results"][report["baseline"]]["episodes"]
    return {name: result for name, result in report["results"].items() if result["episodes"] == episodes}


def report_tables(report: dict[str, Any]) -> list[Table]:
    tables = [overall_table(report), agent_table(report), step_table(report)]
    if report["skip_seen"]:
        skipping = overall_table(report | {"results": report["skip_seen"]})
        tables.append(skipping._replace(title=SKIPPING_TITLE, note="Every retriever here skips, the baseline too."))
    if "cost" in report["results"][report["baseline"]]:
        runs = {f"{result['retriever']} ({result['input']})": result["cost"] for result in report["results"].values()}
        tables[1:2] = [episode_table(runs), accuracy_table(report)]
    if report.get("live"):
        tables.append(live_table(report["live"]))
    if training := report.get("training"):
        tables += [validation_table(training), choice_table(training)]
    return [table for table in tables if table.rows]


def overall_table(report: dict[str, Any]) -> Table:
    rows = []
    for name, result in comparable(report).items():
        compared = ["baseline", _NONE] if name == report["baseline"] else _gain(result)
        rows.append([result["retriever"], result["input"], percent(result["recall"]), *compared, *completion(result)])
    baseline = report["results"][report["baseline"]]
    return Table(
        f"{baseline['episodes']} test episodes of {baseline['questions']} questions",
        ["Retriever", "Input", f"Recall@{report['k']}", "Gain", "95% interval", "All found", "Searches"],
        rows,
        note="Recall is the share of a question's evidence that any of the episode's searches showed. "
        f"A gain's interval is a paired bootstrap over questions, and {_NOISE} marks a gain that is within noise. "
        "'All found' is the share of episodes that found all their evidence, and 'Searches' is how many those took.",
    )


def accuracy_table(report: dict[str, Any]) -> Table:
    rows = [
        [result["retriever"], result["input"], percent(paired["second"]), *_gain(paired)]
        for result in report["results"].values()
        if (paired := result["against_baseline"].get("accuracy"))
    ]
    return Table("Live accuracy", ["Retriever", "Input", "Accuracy", "Gain", "95% interval"], rows)


def _gain(result: dict[str, Any]) -> list[str]:
    low, high = result["gain_interval"]
    return [
        percent(result["gain"], signed=True) + f" {_NOISE}" * (low <= 0 <= high),
        interval([low, high], signed=True),
    ]


def step_table(report: dict[str, Any]) -> Table:
    steps = report["results"][report["baseline"]]["steps"][:_STEPS_SHOWN]
    rows = [
        [result["retriever"], result["input"]]
        + [percent(result["steps"][n]["recall"]) if n < len(result["steps"]) else _NONE for n in range(len(steps))]
        for result in comparable(report).values()
    ]
    header = ["Retriever", "Input", *(f"Step {step['step']} ({step['searches']})" for step in steps)]
    return Table("Recall of a single search, by its step (searches)", header, rows)


def choice_table(training: dict[str, Any]) -> Table:
    rows = [
        [kind.capitalize(), f"{option}{' (chosen)' * (option == training[kind])}", percent(recall)]
        for kind in ("context", "fusion")
        for option, recall in training[f"{kind}_scores"].items()
    ]
    note = "The first option of each kind stands unless another leads it by more than a standard error."
    return Table("Choices made on the validation questions", ["Choice", "Option", "Recall"], rows, note=note)


def episode_table(summaries: dict[str, dict[str, Any]]) -> Table:
    """Live runs side by side, whatever their tools."""

    def cell(value: float | None, form: str = "") -> str:
        return _NONE if value is None else format(value, form) if form else percent(value)

    rows = [
        [
            name,
            cell(run["accuracy"]),
            " / ".join(cell(run["coverage"][kind]) for kind in ("any", "mean", "all")),
            cell(run["localization"]),
            cell(run["nDCG@10"], ".3f"),
            " / ".join(str(count) for count in run["wrong_by_gold_surfaced"].values()),
            cell(run["tool_calls"], ".1f"),
            cell(run["tokens"], ",.0f"),
            cell(run["seconds"], ".1f"),
        ]
        for name, run in summaries.items()
    ]
    header = ["Run", "Accuracy", "Coverage", "Localization", "nDCG@10", "Wrong", "Calls", "Tokens", "Seconds"]
    note = "Coverage is any / mean / all of the gold. Wrong answers are split by none / some / all of it surfaced."
    return Table("Live episodes, each on average", header, rows, text_columns=1, note=note)


def agent_table(report: dict[str, Any]) -> Table:
    agents = report["results"][report["baseline"]]["agents"]
    rows = [
        [result["retriever"], result["input"]]
        + [percent(result["agents"][agent]["recall"]) if agent in result["agents"] else _NONE for agent in agents]
        for result in report["results"].values()
    ]
    header = ["Retriever", "Input", *(f"{agent} ({scores['episodes']})" for agent, scores in agents.items())]
    return Table(f"Recall@{report['k']} by agent (episodes)", header, rows)


def validation_table(training: dict[str, Any]) -> Table:
    rows = [
        [
            f"{score['epoch']}{' (kept)' * (score['epoch'] == training['best_epoch'])}",
            percent(score["recall"]),
            percent(score["gain"]),
        ]
        for score in training["validation"]
    ]
    title = f"Validation on {training['validation_questions']} questions held out of training"
    return Table(title, ["Epoch", "Recall", "Rank-discounted recall"], rows, text_columns=1)


def live_table(comparison: dict[str, Any], first: str = "Untrained", second: str = "Tuned") -> Table:
    rows = []
    for name, metric in comparison["metrics"].items():
        scale = 0.01 if name == "searches" else 1  # the only one that is not a share
        before, after, gain, *bounds = (
            scale * value for value in (metric["first"], metric["second"], metric["gain"], *metric["gain_interval"])
        )
        rows.append(
            [name.replace("_", " "), percent(before), percent(after), percent(gain, True), interval(bounds, True)]
        )
    title = f"The live agent on the same {comparison['questions']} questions"
    return Table(title, ["Metric", first, second, "Difference", "95% interval"], rows, text_columns=1)
