"""Fits the weights in `agentir/synth/evidence.py` to the gold documents of training questions.

Usage: python benchmarks/fit_evidence.py INDEX LOGS QUESTIONS
"""

import sys
from pathlib import Path

from sklearn.linear_model import LogisticRegression

import agentir
from agentir.index.index import Index
from agentir.synth.evidence import WEIGHTS
from agentir.synth.signals import read_signals


def main(index_path: str, logs: str, questions: str) -> None:
    index = Index.open(Path(index_path))
    episodes = agentir.read_episodes(logs, index, questions=questions)
    features, is_gold = [], []
    for episode in episodes:
        for row, signals in read_signals(episode, index).items():
            features.append([float(getattr(signals, name)) for name in WEIGHTS])
            is_gold.append(index.documents[row].source_id in episode.evidence)
    model = LogisticRegression(max_iter=1000).fit(features, is_gold)
    for name, weight in zip([*WEIGHTS, "bias"], [*model.coef_[0], *model.intercept_], strict=True):
        print(f"{name}: {weight:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
