"""A live run in the formats that BrowseComp-Plus's scripts and leaderboard read."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any

from agentir.records import Step, Trajectory


def run_record(trajectory: Trajectory) -> dict[str, Any]:
    result = []
    last_reasoning = ""
    for step in trajectory.steps:
        if step.reasoning != last_reasoning:
            result.append(_item("reasoning", last_reasoning := step.reasoning))
        result.append(_call(step))
    if trajectory.conclusion:
        result.append(_item("output_text", trajectory.conclusion))
    return {
        "metadata": {"model": trajectory.agent},
        "query_id": trajectory.question_id,
        "tool_call_counts": Counter(step.tool for step in trajectory.steps),
        "status": trajectory.status,
        "retrieved_docids": sorted(
            {hit.source_id for step in trajectory.steps for hit in (*step.hits, *step.opened) if hit.source_id}
        ),
        "result": result,
    }


def summary_record(summary: dict[str, Any], trajectories: Sequence[Trajectory]) -> dict[str, Any]:
    calls = Counter(step.tool for trajectory in trajectories for step in trajectory.steps)
    return {
        "LLM": summary["llm"],
        "Accuracy (%)": _percent(summary["accuracy"]),
        "Recall (%)": _percent(summary["recall"]),
        "avg_tool_stats": {tool: count / len(trajectories) for tool, count in calls.items()},
        "Calibration Error (%)": _percent(summary["calibration_error"]),
        "Retriever": summary["retriever"],
        "Link": "",
        "Evaluation Date": date.today().isoformat(),
        "per_query_metrics": [
            {"query_id": score["id"], "correct": bool(score["correct"]), "recall": _percent(score["recall"])}
            for score in summary["per_question"]
        ],
    }


def _call(step: Step) -> dict[str, Any]:
    named = {"query": step.query, "docid": step.opened[0].source_id if step.opened else "", "input": step.arguments}
    arguments = {name: value for name, value in named.items() if value}
    hits = [{"docid": hit.source_id, "score": hit.score, "snippet": hit.text} for hit in step.hits]
    return _item("tool_call", json.dumps(hits) if step.is_search else None, step.tool, json.dumps(arguments))


def _item(kind: str, output: str | None, tool: str | None = None, arguments: str | None = None) -> dict[str, Any]:
    return {"type": kind, "tool_name": tool, "arguments": arguments, "output": output}


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 2)
