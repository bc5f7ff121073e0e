"""Decoders, LoRA, gradient caching, several processes and killed runs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import free_port, index_texts, make_tiny_decoder, read_jsonl, write_jsonl
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.encoders import packed
from agentir.encoders.loading import document_encoder
from agentir.encoders.local import LocalEncoder
from agentir.finetune.batches import training_rows
from agentir.finetune.engine import prepare
from agentir.finetune.objective import Objective
from agentir.finetune.validation import Validator
from agentir.fitting.summary import Score
from agentir.formats.rows import RowSource
from agentir.index.index import Index
from agentir.records import Document
from agentir.settings import EncoderSettings, TrainSettings

TEXTS = ["river", "The town lies on the river and trades in salt. " * 9, "a tower of stone"]
DOCUMENTS = [Document(str(number), text) for number, text in enumerate(TEXTS)]
QUICK = {"epochs": 1, "learning_rate": 3e-3, "learn_fusion": False}


@pytest.fixture(scope="module")
def decoder(tmp_path_factory, demo):
    return make_tiny_decoder(tmp_path_factory.mktemp("qwen3"), demo["corpus"].read_text())


@pytest.fixture(scope="module")
def rows(tmp_path_factory, demo_run):
    episodes = read_jsonl(demo_run / "rows.jsonl")[:50]
    episodes[0]["rows"].pop()  # so that the last batch has an odd size
    return write_jsonl(tmp_path_factory.mktemp("rows") / "rows.jsonl", episodes)


def objective(model, index, rows, **settings):
    encoder, config, index = (
        LocalEncoder(model, EncoderSettings(precision="fp32", batch_tokens=256)),
        TrainSettings(**settings),
        Index.open(index),
    )
    prepare(encoder, config, 0)
    made = list(training_rows(RowSource(str(rows)), lambda row: (row.request.reasoning,), index, 7))
    return Objective(encoder, index, made, config).train()


def gradient(objective):
    loss = objective(0)["loss"]
    loss.backward()
    return loss.item(), torch.cat([p.grad.ravel() for p in objective.parameters() if p.requires_grad])


def last_weights(run):
    """Those after the last step, whichever epoch validation would keep."""
    newest = max(run.glob("checkpoints/*/checkpoint-*"), key=lambda path: int(path.name.split("-")[1]))
    return np.concatenate([tensor.ravel() for _, tensor in sorted(load_file(newest / "trained.safetensors").items())])


KEEPING_CHECKPOINTS = (
    "from agentir.commands import train; train.clear_checkpoints = lambda *_: None;from agentir.cli import main; main()"
)


def train_command(rows, index, out, **settings):
    assignments = [f"--set=train.{key}={value}" for key, value in (QUICK | settings).items()]
    return [
        sys.executable,
        "-c",
        KEEPING_CHECKPOINTS,
        "train",
        "--rows",
        rows,
        "--index",
        index,
        "--out",
        out,
        "--json",
        *assignments,
    ]


@pytest.fixture
def train_here(monkeypatch, rows, demo_index):
    monkeypatch.setattr("agentir.commands.train.clear_checkpoints", lambda *_: None)
    return lambda out, index=demo_index, **settings: agentir.train(rows, index=index, out=out, train=QUICK | settings)


def test_packed_batches_give_the_plain_models_gradient(monkeypatch, tiny_model, demo_index, rows):
    assert packed.can_pack(SentenceTransformer(tiny_model, device="cpu"))
    fast = gradient(objective(tiny_model, demo_index, rows))
    monkeypatch.setattr("agentir.encoders.local.can_pack", lambda model: False)
    torch.testing.assert_close(fast, gradient(objective(tiny_model, demo_index, rows)), atol=1e-4, rtol=1e-3)


def test_int8_is_close_and_has_its_own_fingerprint(tmp_path, demo, demo_index, tiny_model):
    settings = {"model": tiny_model, "encoder": {"precision": "int8", "device": "cpu"}}
    agentir.build_index(demo["corpus"], out=tmp_path, **settings)
    rounded, exact = Index.open(tmp_path), Index.open(demo_index)
    assert 1e-5 < np.abs(rounded.vectors(range(200)) - exact.vectors(range(200))).max() < 2e-2
    assert rounded.stored.manifest.encoding.fingerprint != exact.stored.manifest.encoding.fingerprint
    assert agentir.build_index(demo["corpus"], out=tmp_path)["encoded"] == 0
    assert agentir.load(tmp_path, encoder={"precision": "fp32"}).search([SearchRequest("river")])[0]


@pytest.mark.parametrize("name", ["tiny", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_decoder_pools_its_last_token_alone_or_in_a_batch(decoder, name):
    encoder = LocalEncoder(
        decoder if name == "tiny" else name, EncoderSettings(precision="fp32", query_prefix="Find: ")
    )
    tokenizer, model = encoder.model.tokenizer, encoder.model.transformers_model
    assert (tokenizer.padding_side, encoder.max_tokens["query"]) == ("right", 8192)
    alone = [encoder.model.preprocess([text], "Find: ")["input_ids"].to(model.device) for text in TEXTS]
    assert encoder.count_tokens(TEXTS, "query") == [ids.numel() for ids in alone]  # a chat template counts too
    with torch.no_grad():
        last = torch.stack([model(ids).last_hidden_state[0, -1] for ids in alone])
    np.testing.assert_allclose(encoder.encode_queries(TEXTS), torch.nn.functional.normalize(last).cpu(), atol=1e-4)


def test_a_padded_batch_of_a_decoder_needs_no_mask(monkeypatch, decoder):
    calls, attend = [], torch.nn.functional.scaled_dot_product_attention

    def noted(*tensors, attn_mask=None, is_causal=False, **options):
        calls.append((len(tensors[0]), attn_mask, is_causal))
        return attend(*tensors, attn_mask=attn_mask, is_causal=is_causal, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
    vectors = LocalEncoder(decoder, EncoderSettings(precision="fp32")).encode_queries(["river", "a tower of stone"])
    assert set(calls) == {(2, None, True)}
    calls.clear()
    eager = LocalEncoder(decoder, EncoderSettings(precision="fp32", attention="eager"))
    np.testing.assert_allclose(eager.encode_queries(["river", "a tower of stone"]), vectors, atol=1e-5)
    assert not calls


def test_a_bare_checkpoint_gets_no_chat_template_unless_its_index_had_one(tmp_path, monkeypatch, decoder):
    bare = shutil.copytree(decoder, tmp_path / "bare", ignore=shutil.ignore_patterns("*sentence_*", "modules.json"))
    (bare / "chat_template.jinja").write_text("{% for m in messages %}user says {{ m['content'] }} end{% endfor %}")
    encoder = LocalEncoder(str(bare), EncoderSettings())
    assert encoder.model.preprocess(["river"])["input_ids"].tolist() == encoder.model.tokenizer(["river"]).input_ids

    texts = {"a": "river", "b": "a tower of stone"}
    plain = index_texts(tmp_path / "plain", texts, bare)
    with monkeypatch.context() as as_released:
        as_released.setattr("agentir.encoders.local.guessed_chat_template", lambda *_: None)
        wrapped = index_texts(tmp_path / "wrapped", texts, bare)
    assert not np.allclose(*(Index.open(folder).vectors([0]) for folder in (plain, wrapped)), atol=1e-2)
    for folder in (plain, wrapped):
        agentir.run(index=folder, out=folder.parent / "run")
        for opened in (folder, folder.parent / "run"):
            (hit,) = agentir.load(opened, mode="dense", context="query").search([SearchRequest("river")], k=1)[0]
            assert (hit.id, hit.score) == ("a", pytest.approx(1, abs=1e-3))


def test_decoder_reads_8192_tokens_and_keeps_the_query(decoder):
    encoder = LocalEncoder(decoder, EncoderSettings())
    texts = [encoder.render(SearchRequest(query, TEXTS[1] * 200), "reasoning").text for query in ("river", "tower")]
    assert 8180 < encoder.count_tokens(texts, "query")[0] <= 8192
    assert not np.allclose(*encoder.encode_queries(texts), atol=1e-4)


@pytest.mark.parametrize("towers", ["query", "both"])
def test_lora_saves_as_an_adapter_or_merged(tmp_path, monkeypatch, demo, rows, decoder, towers):
    monkeypatch.setattr(Validator, "__call__", lambda self, epoch: Score(epoch, 0, 0))  # keeps the last epoch
    monkeypatch.setattr("agentir.library.encoder_tuning._Judge.keeps", lambda *_, **__: True)
    monkeypatch.setattr("agentir.finetune.validation.EncoderRun.has_improved", True)
    vectors = {}
    for form in ("adapter", "merged"):
        train = QUICK | {
            "towers": towers,
            "lora_rank": 4,
            "lora_save": form,
            "checkpoint_layers": True,
            "hard_negatives": 1,
        }
        agentir.train(rows, corpus=demo["corpus"], model=decoder, out=tmp_path / form, train=train)
        assert (tmp_path / form / "model/adapter_model.safetensors").exists() == (form == "adapter")
        ours = agentir.load(tmp_path / form, mode="dense").retriever.encoder
        vectors[form] = ours.encode_queries(TEXTS)
        np.testing.assert_allclose(
            SentenceTransformer(str(tmp_path / form / "model")).encode_query(TEXTS), vectors[form], atol=1e-4
        )
        for_documents, index = document_encoder(ours), Index.open(tmp_path / form / "index")
        assert (for_documents is ours) == (form == "adapter" or towers == "both")  # memory holds one model
        np.testing.assert_allclose(
            for_documents.encode_documents(index.documents[:3]), index.vectors(range(3)), atol=3e-2
        )
        assert for_documents.document_encoding().fingerprint == index.stored.manifest.encoding.fingerprint
    np.testing.assert_allclose(vectors["adapter"], vectors["merged"], atol=1e-4)
    assert not np.allclose(vectors["merged"], LocalEncoder(decoder, EncoderSettings()).encode_queries(TEXTS), atol=1e-2)


@pytest.mark.parametrize("temperature", [0.01, 0.2])
@pytest.mark.parametrize("towers", ["query", "both"])
def test_cached_and_plain_gradients_agree(tiny_model, demo_index, rows, towers, temperature):
    plain, cached = (
        gradient(objective(tiny_model, demo_index, rows, towers=towers, temperature=temperature, cache_gradients=on))
        for on in (False, True)
    )
    assert plain[1].abs().max() > 1e-3
    torch.testing.assert_close(cached, plain, atol=1e-5, rtol=1e-4)


def test_caching_keeps_almost_no_activations(tiny_model, demo_index, rows):
    def kept(**settings):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.numel()) or tensor, lambda t: t
        ):
            objective(tiny_model, demo_index, rows, towers="both", **settings)(0)
        return sum(sizes)

    assert kept(batch_size=64, cache_gradients=True) < kept(batch_size=8) / 5


def test_each_distinct_passage_is_encoded_once(monkeypatch, tiny_model, demo_index, rows):
    seen, embed = [], LocalEncoder.embed
    monkeypatch.setattr(
        LocalEncoder,
        "embed",
        lambda self, texts, *more, **options: seen.append(texts) or embed(self, texts, *more, **options),
    )
    objective(tiny_model, demo_index, rows, towers="both", batch_size=64)(0)
    assert 64 < len(set(seen[1])) == len(seen[1]) <= 200


def test_candidates_from_the_index_stand_in_for_the_full_softmax(tiny_model, demo_index, rows):
    full, mined = (
        gradient(objective(tiny_model, demo_index, rows, batch_size=1, full_softmax=limit)) for limit in (200, 199)
    )
    assert mined[0] < full[0]
    assert torch.cosine_similarity(full[1], mined[1], dim=0) > 0.98


@pytest.mark.parametrize("towers", ["query", "both"])
def test_two_processes_give_the_update_of_one_with_the_doubled_batch(tmp_path, demo, rows, decoder, train_here, towers):
    """The decoder has no dropout. The last batch has an odd size, so the two shares differ."""
    agentir.build_index(demo["corpus"], out=(index := tmp_path / "index"), model=decoder, encoder={"precision": "fp32"})
    settings = {"towers": towers, "hard_negatives": 1, "full_softmax": 0, "warmup_share": 0, "learning_rate": 1e-3}
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    group |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [*train_command(rows, index, tmp_path / "two", batch_size=35, **settings), "--set=encoder.precision=fp32"]
    pair = [
        subprocess.Popen(command, env=os.environ | group | {"RANK": n, "LOCAL_RANK": n}, stdout=subprocess.PIPE)
        for n in "01"
    ]
    try:
        first, second = (process.communicate(timeout=240)[0] for process in pair)
    finally:
        for process in pair:
            process.kill()
    assert (json.loads(first)["processes"], second) == (2, b"")
    assert json.loads(first)["rows"] - 70 in range(1, 70, 2)
    agentir.train(
        rows,
        index=index,
        out=tmp_path / "one",
        train=QUICK | settings | {"batch_size": 70},
        encoder={"precision": "fp32"},
    )
    np.testing.assert_allclose(last_weights(tmp_path / "two"), last_weights(tmp_path / "one"), atol=1e-4)


def test_killed_run_resumes_to_the_same_weights(tmp_path, rows, demo_index, train_here):
    settings = {"towers": "both", "epochs": 2, "checkpoint_steps": 3, "accumulation": 2, "batch_size": 4}
    with subprocess.Popen(train_command(rows, demo_index, tmp_path / "killed", **settings)) as process:
        while (
            not list(tmp_path.glob("killed/checkpoints/*/checkpoint-6/trainer_state.json")) and process.poll() is None
        ):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    checkpoint = min(tmp_path.glob("killed/checkpoints/*/checkpoint-*/trainer_state.json")).parent
    assert SentenceTransformer(str(checkpoint)).encode("river").shape == (32,)
    for name in ("killed", "unbroken"):
        train_here(tmp_path / name, **settings)
    np.testing.assert_allclose(last_weights(tmp_path / "killed"), last_weights(tmp_path / "unbroken"), atol=1e-5)


def test_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, train_here):
    forward = Objective.forward
    monkeypatch.setattr(
        Objective,
        "forward",
        lambda self, number: {"loss": forward(self, number)["loss"] * (np.inf if number == 3 else 1)},
    )
    with pytest.raises(AgentIRError, match="no longer finite"):
        train_here(tmp_path, checkpoint_steps=2, batch_size=8)
    assert [path.name for path in tmp_path.glob("checkpoints/*/checkpoint-*")] == ["checkpoint-2"]
    assert np.isfinite(last_weights(tmp_path)).all()


def test_running_out_of_memory_names_the_setting(tmp_path, monkeypatch, train_here):
    monkeypatch.setattr(LocalEncoder, "embed", lambda *_, **__: torch.empty(2**58))
    with pytest.raises(AgentIRError, match=r"Out of memory.*train.cache_gradients=true.*train.batch_size"):
        train_here(tmp_path)


def test_tensorboard_gets_the_loss(tmp_path, rows, demo_index):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    agentir.train(rows, index=demo_index, out=tmp_path, train=QUICK | {"loggers": "tensorboard", "batch_size": 8})
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert EventAccumulator(str(events)).Reload().Scalars("train/loss")[0].value > 0
    with pytest.raises(AgentIRError, match=r"train\.loggers"):
        agentir.train(rows, index=demo_index, out=tmp_path / "other", train=QUICK | {"loggers": "nonesuch"})
