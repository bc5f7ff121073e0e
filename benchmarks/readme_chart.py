"""Draws the README's chart from the report of `agentir run configs/hotpot.yaml`.

python benchmarks/readme_chart.py runs/hotpot/report.json docs/recall.svg
"""

import json
import sys
from pathlib import Path

from agentir.report.chart import recall_chart

SHOWN = ("untrained_query", "bm25_query", "bm25_question_reasoning", "tuned_dense", "tuned_fixed", "tuned_hybrid")

if __name__ == "__main__":
    report = json.loads(Path(sys.argv[1]).read_text())
    results = {name: report["results"][name] for name in SHOWN}
    Path(sys.argv[2]).write_text(recall_chart(report | {"results": results}), encoding="utf-8")
