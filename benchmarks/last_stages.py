"""Step recall against the cost of a search, for the default retriever and each last stage, untrained and tuned.

    AGENTIR_DATA=data python benchmarks/last_stages.py WORK_FOLDER bank|musique late|reranker

WORK_FOLDER is that of `six_sets.py`. The documents' token vectors are kept there, uncompressed, for the next time.
"""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from inputs import data_folder, step_recalls

import agentir
from agentir import Episode, Index
from agentir.encoders.remembered import RememberedVectors
from agentir.evaluation.summary import Scored
from agentir.index.tokens import TOKENS_FOLDER, Codec, TokenStore
from agentir.last_stages.late import LateModel
from agentir.library.tuned import Tuned
from agentir.report.tables import interval
from agentir.settings import EncoderSettings, LateSettings
from agentir.util.text import percent

MODELS = {"late": "colbert-ir/colbertv2.0", "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2"}
TIMED_SEARCHES = 20
ALONE = 1e6  # a weight at which the first stage's scores no longer count


def milliseconds(tuned: Tuned, episodes: Sequence[Episode]) -> float:
    """The median CPU time of the first search of some episodes, with no vector of theirs remembered."""
    tuned.index.encoder.remembered = RememberedVectors()
    seconds = []
    for episode in episodes[:TIMED_SEARCHES]:
        started = time.process_time()
        tuned.search(episode.requests[:1])
        seconds.append(time.process_time() - started)
    return 1000 * median(seconds)


def token_stores(index: Index, folder: Path) -> dict[int, tuple[TokenStore, float]]:
    """By bits, a store and its bytes for each document. The default one is also put beside the index."""
    model = LateModel(MODELS["late"], LateSettings(), EncoderSettings())
    fingerprint = model.fingerprint()
    encode = model.encode_documents
    stores = {}
    for bits in (32, 16, 4, 3, 2):
        place = index.stored.path / TOKENS_FOLDER if bits == LateSettings().bits else folder / str(bits)
        codec = Codec(model.dimension, bits)
        TokenStore(encode, fingerprint, codec).write(place, index.documents)
        size = sum(path.stat().st_size for path in place.iterdir()) / len(index)
        stores[bits] = TokenStore(encode, fingerprint, codec, place), size
        encode = stores[32][0].vectors  # type: ignore[assignment]
    return stores


def main(work: str, data_set: str, kind: str) -> None:
    index = Index.open(Path(work, f"{data_set}-index"))
    data = data_folder() / data_set
    stores = token_stores(index, Path(work, f"{data_set}-tokens")) if kind == "late" else {}
    training, test = (
        agentir.read_episodes(data / f"logs.{part}.jsonl", index, questions=data / f"questions.{part}.jsonl")
        for part in ("train", "test")
    )
    examples = agentir.label(training, index)
    baseline = None

    def show(name: str, tuned: Tuned, note: str = "") -> Scored:
        result = step_recalls(tuned, test)
        gain = result.gain_over(baseline or result)
        bounds = interval(gain["step_gain_interval"], signed=True)
        print(f"{data_set}, {name}: {percent(result.step_recall)}, {percent(gain['step_gain'], True)} ({bounds}){note}")
        sys.stdout.flush()
        return result

    for tune in (False, True):
        settings = {kind: {"model": MODELS[kind], "tune": tune}}
        tuned = agentir.fit(examples, index, tune_encoder=False, **settings)  # type: ignore[arg-type]
        if baseline is None:
            default = replace(tuned, last_stages={})
            baseline = show("default", default, f", {milliseconds(default, test):.0f} ms")
        stage = tuned.last_stages[kind]
        name = f"{kind}, {'tuned' if tune else 'untrained'}"
        print(f"{name}: {tuned.choices[kind]}")
        show(name, tuned, f", {milliseconds(tuned, test):.0f} ms")
        alone = stage._replace(settings=stage.settings.changed({"weight": ALONE}))
        show(f"{name}, by its scores alone", replace(tuned, last_stages={kind: alone}))
        for bits, (store, size) in stores.items():
            stage.scorer.store = store
            show(f"{name}, {bits} bits", tuned, f", {size:,.0f} bytes a document")


if __name__ == "__main__":
    main(*sys.argv[1:])
