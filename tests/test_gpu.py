"""CUDA, with no download. `make test-gpu` runs these. The last also runs on a CPU, in miniature."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import torch
from inputs import passages, rows_over, write_random_qwen3

import agentir
from agentir.config import load_config
from agentir.encoders.local import LocalEncoder
from agentir.finetune.batches import training_rows
from agentir.finetune.engine import optimize, prepare
from agentir.finetune.objective import Objective
from agentir.fitting.options import FitOptions
from agentir.index.index import Index
from agentir.records import Document
from agentir.settings import EncoderSettings
from agentir.util.linefile import write_lines

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@needs_gpu
def test_gpu_agrees_with_cpu(tiny_model):
    documents = [Document("a", "river"), Document("b", "the town lies on the river " * 30)]
    on_gpu, on_cpu = (LocalEncoder(tiny_model, EncoderSettings(device=device)) for device in ("cuda", "cpu"))
    assert (on_gpu.encode_documents(documents) * on_cpu.encode_documents(documents)).sum(axis=1).min() > 0.999
    assert on_gpu.document_encoding() == on_cpu.document_encoding()


@needs_gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("towers", ["query", "both"])
def test_training_learns_in_16_bits(tmp_path, demo_run, demo_index, precision, towers):
    train = {"epochs": 4, "learning_rate": 3e-3, "towers": towers, "cache_gradients": True}
    encoder = {"device": "cuda", "precision": precision, "context": "reasoning"}
    result = agentir.train(demo_run / "rows.jsonl", index=demo_index, out=tmp_path, train=train, encoder=encoder)
    assert result["validation"][result["best_epoch"]]["gain"] > result["validation"][0]["gain"] + 0.03


@pytest.mark.parametrize("full_size", [False, pytest.param(True, marks=needs_gpu)])
def test_one_step_of_the_papers_recipe_fits_in_80_gb(tmp_path, full_size):
    """At full size, queries have up to 8,192 tokens and passages up to 4,096, so that batches are padded."""
    model = write_random_qwen3(tmp_path / "model", "4B" if full_size else "tiny")
    lengths = cycle([9000, 4000, 8000, 3900] if full_size else [9, 4])
    changes = {"model": model, "train": {"epochs": 1, "warmup_share": 0}}
    config = load_config(Path(__file__).parent.parent / "configs/paper.yaml", changes)
    documents = [Document(doc.id, f"{doc.text[:50]} {'w1 ' * next(lengths)}") for doc in passages(64, generated=True)]
    write_lines(tmp_path / "corpus.jsonl", documents)
    agentir.build_index(tmp_path / "corpus.jsonl", out=tmp_path / "index", model=model, encoder={"document_tokens": 16})
    encoder, index = LocalEncoder(model, config.encoder), Index.open(tmp_path / "index")
    before = encoder.encode_queries(["w1 w2"])
    prepare(encoder, config.train, 0)
    rows = list(
        training_rows(rows_over(documents), lambda row: (f"{row.request.query} {'w1 ' * next(lengths)}",), index, 7)
    )
    optimize(
        Objective(encoder, index, rows, config.train),
        encoder,
        FitOptions(config.train, checkpoints=tmp_path / "checkpoints"),
    )
    assert (tmp_path / "checkpoints/checkpoint-1/adapter_model.safetensors").exists()
    assert not np.array_equal(encoder.encode_queries(["w1 w2"]), before)
    if full_size:
        assert torch.cuda.max_memory_reserved() < 80e9
