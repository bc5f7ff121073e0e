"""A tuned model by itself in sentence-transformers, beside its base and beside that library's own trainer.

    AGENTIR_DATA=data python benchmarks/tuning.py WORK_FOLDER SET JOB [JOB ...]

It needs the runs `SET-gold` and `SET-tuned` of six_sets.py in that folder. All models read the same input.
The jobs are `base`, `ours`, `ours-on-documents`, `peer` and `scifact`. On a CPU, `peer` takes up to an hour.
"""

import json
import sys
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from inputs import data_folder, step_recalls
from peer_trainer import query_text, train_peer
from sentence_transformers import SentenceTransformer

import agentir
from agentir.finetune.objective import suited_temperature
from agentir.formats.rows import RowSource
from agentir.index.index import Index
from agentir.index.matches import Ranking

PEER = {"per_device_train_batch_size": 32, "learning_rate": 5e-5, "batch_sampler": "no_duplicates"}
PEER_EPOCHS = 2
PEER_TOKENS = 128  # in training; its batches are padded, and whole documents would take several times as long


def loaded(name: str) -> SentenceTransformer:
    """A checkpoint in bf16 would stay so, which is many times slower on a CPU that lacks it."""
    return SentenceTransformer(name, model_kwargs={"dtype": "float32"})


class Plain:
    """Exact search with a sentence-transformers model, as in a user's own vector database."""

    def __init__(self, model: SentenceTransformer, index: Index, encodes_documents: bool) -> None:
        self._model = model
        self._index = index
        if encodes_documents:
            self._vectors = model.encode_document([document.content for document in index.documents], batch_size=4)
        else:
            self._vectors = index.vectors(range(len(index)))

    def search(self, requests: Sequence[agentir.SearchRequest], *, k: int = 5) -> list[list[agentir.Hit]]:
        queries = self._model.encode_query([query_text(self._model, request) for request in requests], batch_size=4)
        rows = np.arange(len(self._index))
        return [
            self._index.hits(*Ranking.of(rows, self._vectors @ query).without(self._index.rows_of(request.exclude), k))
            for request, query in zip(requests, queries, strict=True)
        ]


class Jobs:
    def __init__(self, work: Path, name: str) -> None:
        self._work = work
        self._name = name
        self._index = Index.open(work / f"{name}-index")
        self._tuned = work / f"{name}-tuned/model"

    def base(self) -> dict[str, Any]:
        return self._scores(Plain(loaded(self._index.model), self._index, encodes_documents=False))

    def ours(self) -> dict[str, Any]:
        """Its time is all that tuning adds to a run, which includes scoring the tuned encoder."""
        tuned, untuned = (int((self._work / f"{self._name}-{run}.seconds").read_text()) for run in ("tuned", "gold"))
        retriever = Plain(loaded(str(self._tuned)), self._index, encodes_documents=False)
        return self._scores(retriever) | {"cpu_seconds": tuned - untuned}

    def ours_on_documents(self) -> dict[str, Any]:
        return self._scores(Plain(loaded(str(self._tuned)), self._index, encodes_documents=True))

    def peer(self) -> dict[str, Any]:
        index = self._index
        rows = list(RowSource(str(self._work / f"{self._name}-gold/rows.jsonl")))
        model = loaded(index.model)
        model.transformers_model.get_input_embeddings().requires_grad_(False)  # as we do
        whole, model.max_seq_length = model.max_seq_length, PEER_TOKENS
        started = time.process_time()
        temperature = suited_temperature(index)
        train_peer(
            model, rows, lambda key: index.documents[index.row(key)].content, PEER_EPOCHS, 0, temperature, **PEER
        )
        trained = time.process_time()
        model.max_seq_length = whole
        retriever = Plain(model, index, encodes_documents=True)
        seconds = {"cpu_seconds": round(time.process_time() - started), "training_alone": round(trained - started)}
        return self._scores(retriever) | seconds

    def scifact(self) -> dict[str, Any]:
        folder = data_folder() / "scifact"
        index = self._work / f"scifact-for-{self._name}"
        agentir.build_index(folder / "corpus.jsonl", out=index, model=self._index.model, passages={"structure": False})
        models = {"base": self._index.model, "ours": self._tuned}
        return {
            name: agentir.evaluate(index, beir=folder, model=model, mode="dense", context="query")
            for name, model in models.items()
        }

    def _content(self, key: str) -> str:
        return self._index.documents[self._index.row(key)].content

    def _scores(self, retriever: Plain) -> dict[str, Any]:
        return {"step_recall": step_recalls(retriever, self._episodes).step_recall}

    @cached_property
    def _episodes(self) -> list[agentir.Episode]:
        data = data_folder() / self._name
        return agentir.read_episodes(data / "logs.test.jsonl", self._index, questions=data / "questions.test.jsonl")


if __name__ == "__main__":
    jobs = Jobs(Path(sys.argv[1]), sys.argv[2])
    for job in sys.argv[3:]:
        print(json.dumps({"set": sys.argv[2], "job": job, **getattr(jobs, job.replace("-", "_"))()}), flush=True)
