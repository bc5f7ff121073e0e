"""Base models and passage sizes, by the cross-validated step recall of the default recipe on training questions.

AGENTIR_DATA=data python benchmarks/base_models.py WORK_FOLDER bank|musique MODEL [PASSAGE_WORDS]
"""

import sys
import time
from pathlib import Path

from inputs import data_folder, step_recalls

import agentir
from agentir import Index
from agentir.util.text import percent


def main(work: str, data_set: str, model: str, words: str | None = None) -> None:
    data = data_folder() / data_set
    out = Path(work, f"{data_set}-{model.rpartition('/')[2]}-{words or 'whole'}")
    started = time.process_time()
    built = agentir.build_index(data / "corpus.jsonl", out=out, model=model, passages={"words": words})
    seconds = time.process_time() - started
    index = Index.open(out)
    training, test = (
        agentir.read_episodes(data / f"logs.{part}.jsonl", index, questions=data / f"questions.{part}.jsonl")
        for part in ("train", "test")
    )
    tuned = agentir.fit(agentir.label(training, index), index, tune_encoder=False)
    validated = max(tuned.choices["retriever"].scores.values())
    started = time.process_time()
    recall = step_recalls(tuned, test).step_recall
    print(
        f"{data_set}, {model}, {words or 'whole'}: {percent(validated)} in validation, {percent(recall)} on the test; "
        f"{seconds:.0f} s to encode {built['encoded']}, and {time.process_time() - started:.0f} s to search"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
