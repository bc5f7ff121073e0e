"""Models in ONNX Runtime give sentence-transformers' vectors and fingerprints, and any other model is left to it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_tiny_backbone, make_tiny_model
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from transformers import AutoTokenizer, ModernBertConfig, ModernBertModel

import agentir
from agentir import Document, SearchRequest
from agentir.encoders.loading import local_encoder
from agentir.encoders.local import LocalEncoder
from agentir.encoders.onnx.architectures import _sliding_blocks
from agentir.encoders.onnx.encoder import OnnxEncoder
from agentir.index.flat import Flat
from agentir.settings import DEFAULT_MODEL, EncoderSettings

TEXTS = ["river", "the town lies on the river and trades in salt " * 40, "", " A Tower, of stöne [SEP] 你好"]
DOCUMENTS = [Document(str(number), text) for number, text in enumerate(TEXTS)]
ON_CPU = EncoderSettings(device="cpu", precision="fp32")


def modern_bert(folder, tokenizer_from, activation, dtype):
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_from)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "cls_token_id": 2, "sep_token_id": 3, "bos_token_id": 2, "eos_token_id": 3}
    config = ModernBertConfig(
        vocab_size=len(tokenizer),
        local_attention=24,
        hidden_activation=activation,
        initializer_range=0.3,
        **sizes,
        **ids,
    )
    torch.manual_seed(0)
    ModernBertModel(config).to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    modules = [Transformer(str(folder), max_seq_length=300), Pooling(32, pooling_mode="cls"), Normalize()]
    SentenceTransformer(modules=modules).save(str(folder), create_model_card=False)
    return str(folder)


@pytest.fixture(params=["tiny", "gelu", "silu in bf16", DEFAULT_MODEL, "intfloat/e5-small-v2"])
def pair(request, tmp_path, tiny_model):
    name = {"tiny": tiny_model}.get(request.param, request.param)
    if name.startswith(("gelu", "silu")):
        name = modern_bert(tmp_path, tiny_model, name[:4], torch.bfloat16 if "bf16" in name else torch.float32)
    in_torch = LocalEncoder(name, ON_CPU)  # which also downloads it
    return local_encoder(name, ON_CPU), in_torch


def test_it_is_the_same_model_as_in_torch(tmp_path, pair):
    light, in_torch = pair
    assert isinstance(light, OnnxEncoder)
    exact = in_torch.encode_queries(TEXTS)
    np.testing.assert_allclose(light.encode_queries(TEXTS), exact, atol=1e-4)
    np.testing.assert_allclose(light.encode_documents(DOCUMENTS), in_torch.encode_documents(DOCUMENTS), atol=1e-4)
    assert light.count_tokens(TEXTS, "query") == in_torch.count_tokens(TEXTS, "query")
    assert (light.document_encoding(), light.max_tokens) == (in_torch.document_encoding(), in_torch.max_tokens)

    inputs = [(SearchRequest(text), "query") for text in TEXTS if text]
    rounded, in_torch_rounded = (np.array(each.in_precision("int8").encode_requests(inputs)) for each in pair)
    unrounded = np.array(light.encode_requests(inputs))
    assert (rounded * unrounded).sum(axis=1).min() > 0.95
    assert not np.array_equal(rounded, unrounded)
    np.testing.assert_allclose(rounded, in_torch_rounded, atol=1e-5)

    light.save(tmp_path / "saved", "query", light.document_encoding())
    np.testing.assert_allclose(SentenceTransformer(str(tmp_path / "saved")).encode_query(TEXTS), exact, atol=1e-4)


@given(st.integers(1, 600), st.integers(1, 100))
def test_blocks_let_each_token_see_exactly_those_in_its_reach(length, reach):
    blocks = _sliding_blocks(length, reach)
    for position in {0, length // 2, length - 1}:
        block, place = divmod(position, blocks["attending"].shape[1])
        seen = blocks["attended"][block][blocks["window"][block, 0, place] == 0]
        assert seen.tolist() == list(range(max(0, position - reach), min(length, position + reach + 1)))


@pytest.mark.parametrize("kind", ["a head", "max pooling", "a prompt that is not pooled", "roberta", "lower-casing"])
def test_other_models_are_left_to_torch(tmp_path, tiny_model, kind):
    name = make_tiny_model(tmp_path, "a b", pooling="max" if kind == "max pooling" else "mean", prompts={"query": "a "})
    model = SentenceTransformer(name)
    if kind == "a head":
        model.append(Dense(32, 8))
    model[1].include_prompt = kind != "a prompt that is not pooled"
    model.save(name, create_model_card=False)
    if kind == "roberta":
        make_tiny_backbone(tmp_path, tiny_model, "RobertaModel")
    if kind == "lower-casing":
        Path(name, "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 64, "do_lower_case": True}))
    assert isinstance(local_encoder(name, ON_CPU), LocalEncoder)


def test_it_goes_on_after_its_folder_is_removed(tmp_path, tiny_model):
    light = local_encoder(str(shutil.copytree(tiny_model, tmp_path / "model")), ON_CPU)
    shutil.rmtree(tmp_path / "model")
    expected = local_encoder(tiny_model, ON_CPU).encode_documents(DOCUMENTS)
    np.testing.assert_array_equal(light.encode_documents(DOCUMENTS), expected)


def test_damaged_weights_are_named(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(agentir.AgentIRError, match="Cannot load the model"):
        local_encoder(str(folder), ON_CPU)


@given(st.integers(0, 100), st.lists(st.integers(1, 400), min_size=1, max_size=9))
def test_exact_search_does_not_depend_on_its_batch_or_on_earlier_ones(seed, depths):
    chance = np.random.default_rng(seed)
    vectors = chance.normal(size=(400, 16)).astype(np.float32)
    queries = chance.normal(size=(3, 16)).astype(np.float32)[chance.integers(3, size=len(depths))]
    together, apart = (Flat(len(vectors), 16, vectors.__getitem__) for _ in range(2))
    for query, depth, found in zip(queries, depths, together.nearest_of_all(queries, depths), strict=True):
        (alone,) = apart.nearest_of_all(query[None], [depth])
        assert (found.rows.tolist(), found.scores.tolist()) == (alone.rows.tolist(), alone.scores.tolist())
        np.testing.assert_allclose(found.scores, np.sort(vectors @ query)[::-1][:depth], atol=1e-5)
