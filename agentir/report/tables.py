"""The report's figures and tables as plain strings, for the terminal and the page alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agentir.util.text import percent

Report = dict[str, Any]  # as report.json holds it
Result = dict[str, Any]  # one retriever's entry in its `results`

NONE, NOISE = "-", "≈"
_STEPS_SHOWN = 6
_GAPS_SHOWN = 15
_LEARNED_SHOWN = 6
_MEASURES = {
    "cumulative_recall": (
        "Cumulative",
        "Cumulative recall is the share of the evidence that is found by an episode's last search, when the retriever "
        "skips its own earlier hits.",
    ),
    "curve_mean": ("Curve's mean", "The curve's mean is the same share after an average search, so it rewards speed."),
    "step_recall": (
        "Step recall",
        "Step recall is the share of the evidence missing in the log that one search brings.",
    ),
    "recall": ("Episode recall", "Episode recall is the share that any search shows, with nothing skipped."),
    "cumulative_new_recall": (
        "New evidence",
        "'New evidence' is cumulative recall of what no training question needed.",
    ),
}
_CHOICES = {
    **{kind: f"Weight of {kind}" for kind in ("a model's labels", "ratings", "logs alone", "practice cases")},
    "request_precision": "Precision of requests",
    "context": "Best single input for the encoder",
    "bm25_context": "Input for BM25",
    "pointing": "Weight of what the best documents name",
    "request_vector": "Request vector",
    "document_side": "Document side",
    "protection": "Places protected for new evidence",
    "reasoning": "The reasoning, in the fusion's encoder",
    "fusion": "Fusion",
    "retriever": "Retriever",
    "query_adapter": "Query adapter",
    "probe": "Probe of tuning, on the held-out questions",
    "encoder": "Encoder, on the held-out questions",
    "late": "Weight of late interaction",
    "reranker": "Weight of the reranker",
}


class Leading(NamedTuple):
    """A result by the measure that its report leads with."""

    name: str
    value: float
    interval: list[float]
    gain: float
    gain_interval: list[float]


def leading(report: Report, result: Result) -> Leading:
    if report["metric"] == "cumulative_recall":
        keys = ("recall", "interval", "gain", "gain_interval")
        return Leading("Cumulative recall", *(result[f"cumulative_{key}"] for key in keys))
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


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 2  # the rest are numbers
    note: str = ""
    in_terminal: bool = False
    is_open: bool = False  # on the page, where the others are folded away


def completion(result: Result) -> list[str]:
    searches = result["searches_to_complete"]
    return [percent(result["complete"]), f"{searches:.2f}" if searches else NONE]


def report_tables(report: Report) -> list[Table]:
    tables = [overall_table(report)._replace(is_open="saved" not in report)]
    if "sources" in report:
        tables += [sources_table(report), removals_table(report), boosted_table(report["training"])]
        tables.append(gaps_table(report["data"].get("study", {}).get("gaps", [])))
    if "cost" in report["results"][report["baseline"]]:
        runs = {name_of(result): result["cost"] for result in report["results"].values()}
        tables += [episode_table(runs), accuracy_table(report)]
    else:
        tables.append(agent_table(report))
    tables.append(step_table(report))
    if report["skip_seen"]:
        skipping = overall_table(report | {"results": report["skip_seen"], "metric": "recall"})
        title = "Skipping documents that the episode was already shown"
        tables.append(skipping._replace(title=title, note="Every retriever here skips its own earlier hits."))
    if report.get("live"):
        tables.append(live_table(report["live"]))
    if "training" in report:
        tables += [choice_table(report["training"]), validation_table(report["training"])]
    return [table for table in tables if table.rows]


def overall_table(report: Report) -> Table:
    baseline = report["results"][report["baseline"]]
    others = {key: title for key, (title, _) in _MEASURES.items() if baseline.get(key) is not None}
    shown = [report["metric"], *others]
    others.pop(report["metric"])
    is_run = "saved" in report  # whose one gain is the verdict's
    rows = []
    for name, result in comparable(report).items():
        lead = leading(report, result)
        gain = ["baseline", NONE] if result is baseline else gain_cells(lead.gain, lead.gain_interval)
        gain = [interval(lead.interval)] if is_run else gain
        shares = [share(result[key]) for key in others]
        rows.append([marked(report, name), result["input"], percent(lead.value), *gain, *shares, *completion(result)])
    notes = [_MEASURES[key][1] for key in dict.fromkeys(shown)]
    if is_run:
        notes.append("The saved retriever was chosen on the training questions, so another may score higher here.")
    else:
        notes.append(f"A gain's interval is a paired bootstrap over questions, and {NOISE} marks a gain within noise.")
    notes.append("'All found' is the share of episodes that found all their evidence, in so many 'Searches'.")
    measure = f"{leading(report, baseline).name}@{report['k']}"
    return Table(
        f"Every retriever, on {baseline['episodes']} test episodes of {baseline['questions']} questions",
        [
            "Retriever",
            "Input",
            measure,
            *["Gain"] * (not is_run),
            "95% interval",
            *others.values(),
            "All found",
            "Searches",
        ],
        rows,
        note=" ".join(notes),
        in_terminal=True,
    )


def sources_table(report: Report) -> Table:
    results = report["results"]
    start = results[report["sources"][0]["over"]]
    rows = [
        [
            name_of(start),
            percent(start["curve_mean"]),
            NONE,
            NONE,
            percent(start["step_recall"]),
            share(start["cumulative_new_recall"]),
        ]
    ]
    rows += [[f"+ {source['part']}", *_paired_cells(report, source)] for source in report["sources"]]
    header = ["Part", "Curve's mean", "Adds", "95% interval", "Step recall", "New evidence"]
    note = "The first row is the best retriever without this training. Each later row has all the parts above it."
    is_all_that_was_learned = not report["training"]["risen"]
    return Table("Where the gain comes from", header, rows, 1, note, True, is_all_that_was_learned)


def removals_table(report: Report) -> Table:
    results = report["results"]
    rows = [
        [results[removal["of"]]["retriever"], results[removal["over"]]["retriever"], *_paired_cells(report, removal)]
        for removal in report["removals"]
    ]
    header = [
        "With a part taken out",
        "Against",
        "Curve's mean",
        "Change",
        "95% interval",
        "Step recall",
        "New evidence",
    ]
    return Table(
        "What each part is worth", header, rows, note="With no encoder, the fusion is fitted again.", in_terminal=True
    )


def _paired_cells(report: Report, paired: dict[str, Any]) -> list[str]:
    result = report["results"][paired["of"]]
    gain = gain_cells(paired["curve_gain"], paired["curve_gain_interval"])
    return [
        percent(result["curve_mean"]),
        *gain,
        percent(result["step_recall"]),
        share(result["cumulative_new_recall"]),
    ]


def boosted_table(training: dict[str, Any]) -> Table:
    rows = [
        [document["title"], ", ".join(document["words"]), str(document["episodes"])] for document in training["risen"]
    ]
    header = ["Document", "For queries about", "Episodes that needed it"]
    note = "These documents now rank higher for the requests that need them."
    return Table("What was learned", header, rows[:_LEARNED_SHOWN], note=note, is_open=True)


def gaps_table(gaps: Sequence[dict[str, Any]]) -> Table:
    rows = [[gap["lacks"], " / ".join(gap["examples"]), str(gap["requests"])] for gap in gaps[:_GAPS_SHOWN]]
    note = "The teacher searched for these and found no answer. The groups and their names are model-labelled."
    return Table(
        "What the corpus lacks",
        ["It does not say", "Examples", "Requests"],
        rows,
        2,
        note,
        in_terminal=True,
        is_open=True,
    )


def accuracy_table(report: Report) -> Table:
    rows = []
    for result in report["results"].values():
        paired = result["against_baseline"].get("accuracy")
        if paired:
            gain = gain_cells(paired["gain"], paired["gain_interval"])
            rows.append([result["retriever"], result["input"], percent(paired["second"]), *gain])
    return Table("Live accuracy", ["Retriever", "Input", "Accuracy", "Gain", "95% interval"], rows, in_terminal=True)


def step_table(report: Report) -> Table:
    steps = report["results"][report["baseline"]]["steps"][:_STEPS_SHOWN]
    rows = []
    for name, result in comparable(report).items():
        recalls = [percent(step["recall"]) for step in result["steps"]] + [NONE] * len(steps)
        rows.append([marked(report, name), result["input"], *recalls[: len(steps)]])
    header = ["Retriever", "Input", *(f"Search {step['step']} ({step['searches']})" for step in steps)]
    return Table("Share of all the evidence in a single search, by its number (searches)", header, rows)


def choice_table(training: dict[str, Any]) -> Table:
    rows = []
    for key, title in _CHOICES.items():
        choice = training["choices"].get(key)
        for option, recall in choice["scores"].items() if choice else ():
            name = f"{option} (chosen)" if option == choice["chosen"] else option
            rows.append([title, name, percent(recall), share(choice["new_evidence"].get(option))])
    note = "Scores are cross-validated by question. Most first options stand unless another leads by a standard error."
    if training.get("kept_recipe"):
        note += " The logs had changed little, so these are an earlier run's choices and scores."
    return Table(
        "Choices made on the training questions", ["Choice", "Option", "Step recall", "New evidence"], rows, note=note
    )


def episode_table(summaries: dict[str, dict[str, Any]]) -> Table:
    """Live runs side by side, whatever their tools."""

    def number(value: float | None, form: str) -> str:
        return NONE if value is None else format(value, form)

    rows = [
        [
            name,
            share(run["accuracy"]),
            " / ".join(share(run["coverage"][kind]) for kind in ("any", "mean", "all")),
            share(run["localization"]),
            number(run["nDCG@10"], ".3f"),
            " / ".join(str(count) for count in run["wrong_by_gold_surfaced"].values()),
            number(run["tool_calls"], ".1f"),
            number(run["tokens"], ",.0f"),
            number(run["seconds"], ".1f"),
        ]
        for name, run in summaries.items()
    ]
    header = ["Run", "Accuracy", "Coverage", "Localization", "nDCG@10", "Wrong", "Calls", "Tokens", "Seconds"]
    note = "Coverage is any / mean / all of the gold. Wrong answers are split by none / some / all of it surfaced."
    return Table("Live episodes, each on average", header, rows, 1, note, in_terminal=True)


def agent_table(report: Report) -> Table:
    agents = report["results"][report["baseline"]]["agents"]
    rows = []
    for name, result in whole_retrievers(report).items():
        recalls = [share(result["agents"].get(agent, {}).get("step_recall")) for agent in agents]
        rows.append([marked(report, name), result["input"], *recalls])
    header = ["Retriever", "Input", *(f"{agent} ({scores['episodes']})" for agent, scores in agents.items())]
    return Table(f"Step recall@{report['k']} by agent (episodes)", header, rows, in_terminal=len(agents) > 1)


def validation_table(training: dict[str, Any]) -> Table:
    rows = []
    for score in training["validation"]:
        epoch = f"{score['epoch']} (kept)" if score["epoch"] == training["best_epoch"] else str(score["epoch"])
        rows.append([epoch, *(percent(score[key]) for key in ("step_recall", "recall", "gain"))])
    title = f"The encoder on {training['validation_questions']} questions held out of its training"
    header = ["Epoch", "Step recall", "Episode recall", "Rank-discounted recall"]
    return Table(title, header, rows if len(rows) > 1 else [], text_columns=1)


def live_table(comparison: dict[str, Any], first: str = "Untrained", second: str = "Tuned") -> Table:
    rows = []
    for name, metric in comparison["metrics"].items():
        scale = 0.01 if name == "searches" else 1  # the only one that is not a share
        before, after, gain = (scale * metric[key] for key in ("first", "second", "gain"))
        bounds = interval([scale * bound for bound in metric["gain_interval"]], signed=True)
        rows.append([name.replace("_", " "), percent(before), percent(after), percent(gain, signed=True), bounds])
    title = f"The live agent on the same {comparison['questions']} questions"
    return Table(title, ["Metric", first, second, "Difference", "95% interval"], rows, 1, in_terminal=True)


def trial_table(trial: dict[str, Any]) -> Table:
    rows = []
    names = {"ratings": "Answers rated up, %", "evidence": "Evidence found, %", "searches": "Searches an episode"}
    for key, name in names.items():
        metric = trial["metrics"][key]
        scale = 0.01 if key == "searches" else 1
        means = [share(metric[arm] and scale * metric[arm]) for arm in ("serving", "candidate")]
        bounds = [scale * bound for bound in metric["gain_interval"] or ()]
        gain = interval(bounds, signed=True) if bounds else "too few episodes"
        rows.append([name, *means, gain, " and ".join(map(str, metric["episodes"]))])
    part = f"on {trial['share']:.0%} of episodes" if trial["share"] else "as a shadow"
    title = f"The candidate {trial['candidate']} {part}, against {trial['serving']}"
    note = "The intervals hold however often you look. Ratings and evidence can name a winner, and searches cannot."
    return Table(title, ["Measure", "Serving", "Candidate", "Interval of the gain", "Episodes"], rows, 1, note)
