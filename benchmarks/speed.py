"""Encoding, indexing and training beside sentence-transformers. `make bench` runs it.

    python benchmarks/speed.py [--small] [encode] [index] [train] [memory]

A CPU runs MiniLM on HotpotQA passages. A GPU runs a random model of Qwen3-Embedding-4B's shape on generated text,
in bf16 and with LoRA on both sides, and downloads nothing. With --small it has the shape of the 0.6B model.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch
from inputs import passages, rows_over, write_random_qwen3
from measure import Timing, Work, race, run_process, speedup, spread

import agentir
from agentir.config import Config
from agentir.encoders.devices import Hardware
from agentir.encoders.loading import local_encoder
from agentir.encoders.local import LocalEncoder
from agentir.index.index import Index
from agentir.records import Document
from agentir.settings import DEFAULT_MODEL, EncoderSettings
from agentir.util.linefile import write_lines

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
DTYPE = Hardware.of(DEVICE).compute_type("auto")
LORA = {"lora_rank": 16, "checkpoint_layers": True} if ON_GPU else {}
ROUNDS = 3
WARM_UP = [Document(str(count), "w1 " * count) for count in range(1, 160, 10)]
T = TypeVar("T")

PEER_SCRIPT = """
import json, sys, faiss
from sentence_transformers import SentenceTransformer
rows = [json.loads(line) for line in open(sys.argv[1])]
vectors = SentenceTransformer(sys.argv[2]).encode([f"{row.get('title', '')} {row['text']}" for row in rows])
index = faiss.IndexFlatIP(vectors.shape[1])
index.add(vectors)
faiss.write_index(index, sys.argv[3])
"""


def in_rounds(items: list[T]) -> Iterator[list[T]]:
    """Other texts for each round, since a library may keep a plan for each shape that it has met."""
    size = len(items) // ROUNDS
    return (items[start : start + size] for start in range(0, ROUNDS * size, size))


def our_encoding(model: str, documents: list[Document], precision: str) -> Work:
    encoder = local_encoder(model, EncoderSettings.model_validate({"precision": precision}))
    encoder.encode_documents(WARM_UP)
    rounds = in_rounds(documents)
    return lambda: encoder.encode_documents(next(rounds))


def peer_encoding(model: str, documents: list[Document], batch: int, dtype: torch.dtype) -> Work:
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(model, model_kwargs={"dtype": dtype})
    peer.encode([document.content for document in WARM_UP])
    rounds = in_rounds([document.content for document in documents])
    return lambda: peer.encode(next(rounds), batch_size=batch, normalize_embeddings=True)


def our_training(model: str, index: Path, **train: Any) -> Work:
    from agentir.finetune.batches import training_rows
    from agentir.finetune.engine import optimize, prepare
    from agentir.finetune.objective import Objective
    from agentir.fitting.options import FitOptions

    config = Config.model_validate({"train": {"towers": "both", "epochs": 1, **LORA, **train}})
    encoder, opened = LocalEncoder(model, config.encoder), Index.open(index)
    prepare(encoder, config.train, 0)
    examples = rows_over(list(opened.documents))
    rounds = iter([examples[: config.train.rows_per_batch]]) if train else in_rounds(examples)

    def work() -> None:
        rows = list(
            training_rows(next(rounds), lambda row: (encoder.render(row.request, "reasoning").text,), opened, 7)
        )
        with tempfile.TemporaryDirectory() as folder:
            optimize(
                Objective(encoder, opened, rows, config.train),
                encoder,
                FitOptions(config.train, checkpoints=Path(folder)),
            )

    return work


def peer_training(model: str, index: Path) -> Work:
    from peer_trainer import train_peer
    from sentence_transformers import SentenceTransformer

    from agentir.encoders.adapters import add_adapter

    peer, documents = SentenceTransformer(model), list(Index.open(index).documents)
    if LORA:
        add_adapter(peer, Config.model_validate({"train": LORA}).train)
        peer.gradient_checkpointing_enable({"use_reentrant": False})
    texts = {document.id: document.content for document in documents}
    options = {"bf16": torch.bfloat16 == DTYPE, "use_cpu": not ON_GPU, "disable_tqdm": True}
    rounds = in_rounds(rows_over(documents))
    return lambda: train_peer(peer, next(rounds), texts.__getitem__, 1, 7, **options)


def matmul_peak() -> float:
    """Operations a second on large square matrices, in the best type that this machine has."""
    size, rates = 8192 if ON_GPU else 2048, []
    matrix = torch.randn(size, size, device=DEVICE).to(DTYPE)
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        rates.append(2 * size**3 / (time.perf_counter() - started))
    return max(rates)


def operations(model: str, documents: list[Document]) -> float:
    """Those of the linear layers in one forward pass, with no padding."""
    encoder = LocalEncoder(model, EncoderSettings(device="cpu"))
    layers = (m for name, m in encoder.model.named_modules() if isinstance(m, torch.nn.Linear) and "pooler" not in name)
    counts = encoder.count_tokens([document.content for document in documents], "document")
    return (
        2 * sum(layer.weight.numel() for layer in layers) * sum(min(n, encoder.max_tokens["document"]) for n in counts)
    )


def show(timings: dict[str, Timing], items: int, unit: str, work: float) -> None:
    peak = matmul_peak()
    print(f"Matrix-multiply peak: {peak / 1e9:,.0f} GFLOPS in {DTYPE}, {torch.get_num_threads()} threads, {DEVICE}")
    for name, timing in timings.items():
        rates, share = [items / seconds for seconds in timing.seconds], work / median(timing.seconds) / peak
        print(f"  {name:<34} {spread(rates)} {unit}/s, peak {timing.peak_gb:.2f} GB, {share:.0%} of the matmul peak")


def encode(model: str, folder: Path) -> None:
    documents, default = passages(ROUNDS * (1000 if ON_GPU else 256), ON_GPU), DTYPE if ON_GPU else torch.float32
    setups: dict[str, Callable[[], Work]] = {"peer, defaults": partial(peer_encoding, model, documents, 32, default)}
    for batch in (8, 128) if ON_GPU else (2, 4, 8):
        setups[f"peer, batch {batch}, {DTYPE}"] = partial(peer_encoding, model, documents, batch, DTYPE)
    for precision in ["auto"] + ["int8"] * (not ON_GPU):
        setups[f"agentir, {precision}"] = partial(our_encoding, model, documents, precision)
    timings = race(setups, ROUNDS)
    show(timings, len(documents) // ROUNDS, "passages", operations(model, documents) / ROUNDS)
    peer = timings["peer, defaults"]
    best = min(
        (timing for name, timing in timings.items() if "peer" in name), key=lambda timing: median(timing.seconds)
    )
    for name, ours in ((name, timing) for name, timing in timings.items() if "agentir" in name):
        cosine = (ours.result * peer.result).sum(1).min()
        print(
            f"{name}: {speedup(ours, peer)} x the defaults, {speedup(ours, best)} x the best; least cosine {cosine:.5f}"
        )


def index(model: str, folder: Path) -> None:
    documents = passages(6000, ON_GPU)
    write_lines(corpus := folder / "corpus.jsonl", documents)
    commands: dict[str, list[Any]] = {
        "peer": ["-c", PEER_SCRIPT, corpus, model, folder / "peer.faiss"],
        "agentir": ["-m", "agentir", "index", corpus, "--model", model, "--out", folder / "index"],
    }
    runs = {name: run_process([sys.executable, *command]) for name, command in commands.items()}
    timings = {name: Timing([seconds], peak, None) for name, (seconds, peak) in runs.items()}
    show(timings, len(documents), "passages", operations(model, documents))
    print(f"agentir index, as a whole process: {runs['peer'][0] / runs['agentir'][0]:.2f} x the script")


def small_index(model: str, folder: Path, rows: int) -> tuple[Path, list[Document]]:
    write_lines(corpus := folder / "corpus.jsonl", documents := passages(8 * rows, ON_GPU))
    agentir.build_index(corpus, out=folder / "small", model=model)
    torch.cuda.empty_cache()
    return folder / "small", documents


def train(model: str, folder: Path) -> None:
    path, documents = small_index(model, folder, ROUNDS * (rows := 64 if ON_GPU else 24))
    timings = race({"peer": partial(peer_training, model, path), "agentir": partial(our_training, model, path)}, ROUNDS)
    show(timings, rows, "rows", 3 * operations(model, documents) / ROUNDS)
    print(f"Both towers, 7 hard negatives: {speedup(timings['agentir'], timings['peer'])} x the peer")


def memory(model: str, folder: Path) -> None:
    path, _ = small_index(model, folder, 32)
    for batch, cached in ((4, False), (4, True), (32, True)):
        (timing,) = race({"": partial(our_training, model, path, batch_size=batch, cache_gradients=cached)}, 1).values()
        print(f"One step of {batch} rows, {'cached' if cached else 'plain'} gradients: peak {timing.peak_gb:.2f} GB")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (encode, index, train, memory)}
    size = "0.6B" if "--small" in sys.argv else "4B"
    with tempfile.TemporaryDirectory() as temporary:
        chosen = write_random_qwen3(Path(temporary, "model"), size) if ON_GPU else DEFAULT_MODEL
        for name in [word for word in sys.argv[1:] if word != "--small"] or jobs:
            jobs[name](chosen, Path(tempfile.mkdtemp(dir=temporary)))
