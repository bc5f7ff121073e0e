"""Says in plain words what a run's figures show, and what they do not."""

from typing import Any

from agentir.report.tables import interval, percent

_FEW_QUESTIONS = 30


def verdict(report: dict[str, Any]) -> dict[str, Any]:
    """Tuning helped only if it beats the untrained model by more than noise, whichever input that model gets."""
    results, comparisons = report["results"], report["comparisons"]
    tuned, tuning, lead = results["tuned_dense"], comparisons["tuning"], comparisons["lead"]
    trained = report["training"]["best_epoch"] > 0
    helped = trained and tuning["gain_interval"][0] > 0
    if helped:
        opening = "Tuning helped."
    elif not trained:
        opening = "Tuning did not help: no epoch beat the untrained weights, so those were kept."
    else:
        opening = "Tuning did not help by more than noise." if tuning["gain"] > 0 else "Tuning did not help."

    sentences = [
        opening,
        f"Episode recall@{report['k']} went from {percent(results[report['baseline']]['recall'])} "
        f"to {percent(tuned['recall'])} {_difference(tuned)}.",
    ]
    if tuning["over"] != report["baseline"]:
        sentences.append(
            f"More input alone takes the untrained model to {percent(results[tuning['over']]['recall'])}, "
            f"and the tuned one is compared with that {_difference(tuning)}."
        )
    best, rival, (low, high) = results[lead["of"]], results[lead["over"]], lead["gain_interval"]
    standing = "ahead of" if low > 0 else "behind" if high < 0 else "within noise of"
    sentences.append(
        f"{best['retriever']} scores {percent(best['recall'])}, {standing} the strongest retriever that needs no "
        f"training: {rival['retriever']} ({rival['input']}) at {percent(rival['recall'])} {_difference(lead)}."
    )
    return {"helped": helped, "verdict": " ".join(sentences)}


def grid_verdict(report: dict[str, Any]) -> str:
    def name(result: dict[str, Any]) -> str:
        return f"{result['retriever']} ({result['input']})"

    best, baseline = report["results"][report["best"]], report["results"][report["baseline"]]
    text = f"The best recall is {percent(best['recall'])}, from {name(best)}"
    if best is not baseline:
        text += f", against {percent(baseline['recall'])} from {name(baseline)} {_difference(best)}"
    close = [
        name(result) for result in report["results"].values() if result["within_noise_of_best"] and result is not best
    ]
    return f"{text}. " + (
        f"Within noise of it: {'; '.join(close)}." if close else "No other cell is within noise of it."
    )


def grid_caveats(report: dict[str, Any]) -> list[str]:
    notes = [*caveats(report), "The best cell is picked on the test questions, so its lead is a little flattering."]
    skips_live = "data" not in report and report["config"]["search"]["skip_seen"]
    return notes + ["Every retriever here skipped the documents that its episode was already shown."] * skips_live


def caveats(report: dict[str, Any]) -> list[str]:
    notes = ["This is the demo. Its data is generated, so its figures say nothing about real agents."] * report["demo"]
    if (questions := report["results"][report["baseline"]]["questions"]) < _FEW_QUESTIONS:
        notes.append(f"There are only {questions} test questions, too few for the intervals to be trusted.")
    if "data" not in report:  # it was scored by live agents alone
        return notes
    notes += evidence_caveats(report["evidence"])
    logs = [report["data"][name] for name in ("logs", "test_logs") if name in report["data"]]
    if not all(log["with_reasoning"] for log in logs):
        notes.append("Some logs carry no reasoning, so their searches were given only the query.")
    if skipped := sum(log["skipped"] for log in logs):
        notes.append(f"{skipped} unreadable episode(s) were skipped; report.json says where.")
    notes.append("Replay shows what a retriever finds from the recorded words, not how the agent would have gone on.")
    return notes


def evidence_caveats(evidence: dict[str, int]) -> list[str]:
    notes = []
    if evidence["log"]:
        notes.append(
            f"{evidence['log']} of {evidence['log'] + evidence['gold']} scored episodes have no gold documents. "
            "They are scored against evidence inferred from their logs, which favours BM25 and the retriever "
            "that made the logs."
        )
    if evidence["unscored"]:
        notes.append(f"{evidence['unscored']} test episode(s) have no known evidence and are not scored.")
    return notes


def _difference(result: dict[str, Any]) -> str:
    bounds = interval(result["gain_interval"], signed=True)
    return f"({percent(result['gain'], signed=True)} points, 95% interval {bounds})"
