"""Says in plain words what a run's figures show, and what they do not."""

from typing import Literal, NamedTuple

from agentir.evaluation.intervals import FEWEST_QUESTIONS
from agentir.report.figures import Report, Result, interval, leading, name_of
from agentir.util.text import percent

_FEW_QUESTIONS = 30


class Verdict(NamedTuple):
    ship: Literal["yes", "unproven", "no"]
    helped: bool
    verdict: str


def verdict(report: Report) -> Verdict:
    """A retriever is worth shipping only if it beats the best untrained one, on its best input, by more than noise."""
    results = report["results"]
    lead = report["comparisons"]["lead"]
    saved = results[lead["of"]]
    rival = results[lead["over"]]
    low, high = lead["step_gain_interval"]
    ship: Literal["yes", "unproven", "no"]
    if report.get("kept_earlier"):
        ship = "no"
        opening = f"Do not ship it: {report['kept_earlier']}"
    elif saved["kind"] == "rival" or not saved["retriever"].startswith("Tuned"):
        ship = "no"
        opening = "There is nothing trained to ship: the run searches with a retriever that needs no training."
    elif low > 0:
        ship = "yes"
        opening = "Ship it."
    elif high < 0:
        ship = "no"
        opening = "Do not ship it: a retriever that needs no training does better."
    else:
        ship = "unproven"
        opening = "Do not ship it on this evidence: the difference is within noise."

    found = f"finds {percent(saved['step_recall'])}% of the missing evidence in a search's top {report['k']}"
    sentences = [opening, f"The saved retriever, {name_of(saved)}, {found}."]
    if rival is not saved:
        sentences.append(
            f"The best without this training, {name_of(rival)}, finds {percent(rival['step_recall'])}% "
            f"{_difference(lead['step_gain'], lead['step_gain_interval'], saved['questions'])}."
        )
    new_evidence = [result["new_evidence_recall"] for result in (saved, results["bm25_query"])]
    if report["training"]["risen"] and None not in new_evidence:
        ours, bm25 = map(percent, new_evidence)
        sentences.append(f"Of the evidence that no training question needed, it finds {ours}% and BM25 {bm25}%.")
    if report["evidence"]["log"]:
        sentences.append("The evidence was inferred from the logs, so check this on questions with gold documents.")
    return Verdict(ship, ship == "yes", " ".join(sentences))


def grid_verdict(report: Report) -> str:
    best = report["results"][report["best"]]
    baseline = report["results"][report["baseline"]]
    lead = leading(report, best)
    text = f"The best {lead.name.lower()} is {percent(lead.value)}, from {name_of(best)}"
    if best is not baseline:
        text += f", against {percent(leading(report, baseline).value)} from {name_of(baseline)} "
        text += _difference(lead.gain, lead.gain_interval, best["questions"])
    close = [name_of(result) for result in report["results"].values() if _is_close(result, best)]
    ending = f"Within noise of it: {'; '.join(close)}." if close else "No other cell is within noise of it."
    return f"{text}. {ending}"


def grid_caveats(report: Report) -> list[str]:
    notes = caveats(report)
    questions = report["results"][report["baseline"]]["questions"]
    if questions < _FEW_QUESTIONS:
        notes.append(f"There are only {questions} test questions, too few for the intervals to be trusted.")
    notes.append("The best cell is picked on the test questions, so its lead is a little flattering.")
    if "data" not in report and report["config"]["search"]["skip_seen"]:
        notes.append("Every retriever here skipped the documents that its episode was already shown.")
    return notes


def caveats(report: Report) -> list[str]:
    notes = []
    if report["demo"]:
        notes.append("This is the demo. Its data is generated, so its figures say nothing about real agents.")
    if report.get("generated_questions"):
        notes.append("A model wrote these questions from the corpus. Real users ask otherwise, so train again on logs.")
    if "data" not in report:  # it was scored by live agents alone
        return notes
    notes += evidence_caveats(report["evidence"])
    logs = [report["data"][name] for name in ("logs", "test_logs") if name in report["data"]]
    if not all(log["with_reasoning"] for log in logs):
        notes.append("Some logs carry no reasoning, so their searches were given only the query.")
    skipped = sum(log["skipped"] for log in logs)
    if skipped:
        notes.append(f"{skipped} unreadable episode(s) were skipped; report.json says where.")
    notes.append("Replay shows what a retriever finds from the recorded words, not how the agent would have gone on.")
    if "training" in report:
        notes.append(
            "rows.jsonl, stages.json, the reports and any live episodes quote users' requests. To ship none of that "
            "text, copy only retriever.json, model/ and index/."
        )
    return notes


def evidence_caveats(evidence: dict[str, int]) -> list[str]:
    notes = []
    if evidence["log"]:
        notes.append(
            f"{evidence['log']} of {evidence['log'] + evidence['gold']} scored episodes have no gold documents. "
            "They are scored against evidence inferred from their logs, which favours BM25 and the retriever "
            "that made the logs."
        )
    if evidence.get("judge"):
        notes.append(f"{evidence['judge']} scored episodes have model-labelled evidence, from the judge.")
    if evidence["unscored"]:
        notes.append(f"{evidence['unscored']} test episode(s) have no known evidence and are not scored.")
    return notes


def _is_close(result: Result, best: Result) -> bool:
    return result["within_noise_of_best"] and result is not best


def _difference(gain: float, bounds: list[float], questions: int) -> str:
    noise = f"95% interval {interval(bounds, signed=True)}"
    if questions < FEWEST_QUESTIONS:
        noise = "with too few questions for an interval"
    return f"({percent(gain, signed=True)} points, {noise})"
