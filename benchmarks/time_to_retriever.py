"""From rows and a base index to a searchable tuned retriever: agentir, or the peer's trainer and a re-encode.

    python benchmarks/time_to_retriever.py ours|peer ROWS INDEX TEST_LOGS TEST_QUESTIONS [ROW_COUNT]

Prints the time that it took, and the dense retriever's episode recall@5. On a CPU the peer takes an hour or more.
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import faiss
import torch
from peer_trainer import query_text, train_peer
from sentence_transformers import SentenceTransformer

import agentir
from agentir.encoders.devices import Hardware
from agentir.evaluation.replay import replay
from agentir.formats.rows import RowSource, write_rows
from agentir.index.index import Index

EPOCHS = 2
PEER_NEGATIVES = 2  # seven would make its training more than twice as long


class Peer:
    def __init__(self, rows: Path, index: Index) -> None:
        self._index, self._model = index, SentenceTransformer(index.model)
        texts = {document.id: document.content for document in index.documents}
        device = self._model.device
        bf16 = Hardware.of(device).has_bf16  # as we would
        options = {"bf16": bf16, "use_cpu": device.type == "cpu"}
        train_peer(self._model, list(RowSource(str(rows))), texts.__getitem__, EPOCHS, PEER_NEGATIVES, **options)
        self._model.to(torch.bfloat16 if bf16 else torch.float32)
        vectors = self._model.encode(list(texts.values()), normalize_embeddings=True)
        self._faiss = faiss.IndexFlatIP(vectors.shape[1])
        self._faiss.add(vectors)

    def search(self, requests: Sequence[agentir.SearchRequest], *, k: int = 5) -> list[list[agentir.Hit]]:
        queries = self._model.encode([query_text(self._model, request) for request in requests])
        return [self._index.hits(rows, scores) for scores, rows in zip(*self._faiss.search(queries, k), strict=True)]


def ours(rows: Path, index: Index) -> agentir.Retriever:
    agentir.train(rows, index=index.stored.path, out=rows.parent / "run", train={"epochs": EPOCHS})
    return agentir.load(rows.parent / "run", mode="dense")


def main(side: str, source: str, index_path: str, logs: str, questions: str, count: str = "1000") -> None:
    index = Index.open(Path(index_path))
    episodes = agentir.read_episodes(logs, index, questions=questions)
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        examples = list(RowSource(source))
        write_rows(rows, [examples[n] for n in sorted(random.Random(0).sample(range(len(examples)), int(count)))])
        started, cpu_started = time.perf_counter(), time.process_time()
        retriever = Peer(rows, index) if side == "peer" else ours(rows, index)
        result = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}
        result["recall"] = fmean(score.recall for score in replay(retriever, episodes, 5))
    print(json.dumps({"side": side, "threads": torch.get_num_threads(), **result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
