"""From a new process to its first hits: `agentir search` beside a script with sentence-transformers and FAISS.

python benchmarks/first_hits.py HOTPOT_RUN
"""

import sys
import tempfile
from pathlib import Path

import faiss
from measure import run_process, spread

from agentir import Index
from agentir.util.linefile import write_lines

ROUNDS = 5
QUESTION = "Which river runs through the town where the inventor of the saxophone was born?"
QUERY = "inventor of the saxophone birthplace"

PEER = """
import json, sys, faiss
from sentence_transformers import SentenceTransformer
model, flat, documents, text = sys.argv[1:]
lines = open(documents, "rb").readlines()
_, rows = faiss.read_index(flat).search(SentenceTransformer(model).encode([text]), 5)
print([json.loads(lines[row])["id"] for row in rows[0]])
"""


def main(run: str) -> None:
    index = Index.open(run)
    with tempfile.TemporaryDirectory() as folder:
        flat = faiss.IndexFlatIP(index.parts.dimension)
        flat.add(index.vectors(range(len(index))))
        faiss.write_index(flat, f"{folder}/flat.faiss")
        write_lines(Path(folder, "documents.jsonl"), index.documents)
        files = [f"{run}/model", f"{folder}/flat.faiss", f"{folder}/documents.jsonl"]
        peer = [sys.executable, "-c", PEER, *files, f"{QUESTION} {QUERY}"]
        ours = [sys.executable, "-m", "agentir", "search", run, QUERY, "--question", QUESTION]
        # The first round fills the disk's cache and Python's, and is not counted.
        _, *rounds = [(*run_process(peer), *run_process(ours)) for _ in range(ROUNDS + 1)]
    peer_seconds, peer_gb, our_seconds, our_gb = map(list, zip(*rounds, strict=True))
    print(f"The peer: {spread(peer_seconds)} s and {spread(peer_gb)} GB")
    print(f"agentir: {spread(our_seconds)} s and {spread(our_gb)} GB")
    sooner = spread([peer / ours for peer, ours in zip(peer_seconds, our_seconds, strict=True)])
    share = spread([ours / peer for peer, ours in zip(peer_gb, our_gb, strict=True)])
    print(f"{sooner} times sooner, in {share} of the memory")


if __name__ == "__main__":
    main(sys.argv[1])
