import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import snapshot, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.finetune.batches import batch_candidates, targets, training_rows
from agentir.finetune.objective import Objective
from agentir.finetune.validation import EncoderRun, Validator
from agentir.fitting.losses import InfoNCE, summed_loss
from agentir.fitting.summary import Score
from agentir.formats.rows import RowSource
from agentir.index.index import Index
from agentir.ranker.fusion import Fusion, FusionWeights
from agentir.ranker.ranker import Ranker, Recipe
from agentir.ranker.request_vector import Mix
from agentir.records import Example, Step, Trajectory

FAST = {"epochs": 2, "learning_rate": 1e-2}
STEADY = {"epochs": 4, "learning_rate": 3e-3}


def info_nce(similarities, positives, known, weights, temperature):
    return summed_loss(InfoNCE(temperature), similarities, positives, known, weights) / len(weights)


def weights(folder):
    return np.concatenate([tensor.ravel() for _, tensor in sorted(load_file(f"{folder}/model.safetensors").items())])


@pytest.fixture
def train(tmp_path, demo_run, demo_index):
    def call(name="run", **settings):
        inputs = {"index": demo_index, "encoder": {"context": "reasoning"}}
        return agentir.train(demo_run / "rows.jsonl", out=tmp_path / name, train=FAST | settings, **inputs)

    return call


@given(st.integers(0, 1000), st.sampled_from([0.01, 0.05, 1.0]))
def test_loss_with_one_positive_is_cross_entropy(seed, temperature):
    random = torch.Generator().manual_seed(seed)
    similarities, labels = torch.rand(4, 9, generator=random), torch.randint(9, (4,), generator=random)
    positives = torch.nn.functional.one_hot(labels, 9).float()
    loss = info_nce(similarities, positives, positives.bool(), torch.ones(4), temperature)
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(similarities / temperature, labels))


def test_positives_are_weighted_and_known_documents_are_not_pushed_away():
    similarities = torch.tensor([[0.9, 0.5, 0.8, 0.1]], requires_grad=True)
    known = torch.tensor([[True, True, True, False]])
    loss = info_nce(similarities, torch.tensor([[0.75, 0.25, 0, 0]]), known, torch.tensor([2.0]), 1.0)
    assert loss.item() == pytest.approx(2 * (np.log(np.exp([0.9, 0.5, 0.1]).sum()) - 0.75 * 0.9 - 0.25 * 0.5))
    loss.backward()
    assert similarities.grad.sign().tolist() == [[-1, 1, 0, 1]]  # the second positive has more than its share


def test_row_with_no_negative_has_zero_loss_and_a_finite_gradient():
    similarities = torch.tensor([[0.3]], requires_grad=True)
    loss = info_nce(similarities, torch.ones(1, 1), torch.ones(1, 1, dtype=torch.bool), torch.ones(1), 0.01)
    loss.backward()
    assert (loss.item(), similarities.grad.item()) == (0, 0)


def test_known_positives_are_masked_by_id_text_and_parent(tmp_path, tiny_model):
    texts = {"a": "salt", "a-copy": "salt", "b": "wool", "long": "river town tower ship", "c": "slate"}
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"id": key, "text": text} for key, text in texts.items()])
    agentir.build_index(corpus, out=tmp_path / "index", model=tiny_model, passages={"words": 2})
    index, episode = Index.open(tmp_path / "index"), Trajectory("e", steps=(Step("q"),))
    examples = [
        Example(episode, 0, {"a": 1}, ("c", "a-copy"), ("a", "b", "long"), "test"),
        Example(episode, 0, {"b": 1}, ("a-copy", "long#2", "a"), ("b",), "test"),
    ]
    batch = list(training_rows(examples, lambda _: ("q",), index, hard_negatives=7))
    candidates = batch_candidates(batch)
    names = [index.documents[row].id for row in candidates]
    masked = [{name for name, flag in zip(names, row, strict=True) if flag} for row in targets(batch, candidates)[1]]
    assert sorted(names) == ["a", "a-copy", "b", "c", "long#2"]
    assert masked == [{"a", "a-copy", "b", "long#2"}, {"b"}]


@pytest.mark.parametrize("towers", ["query", "both"])
def test_training_improves_held_out_ranking(tmp_path, train, demo_index, towers):
    before = snapshot(demo_index)
    result = train(towers=towers, **STEADY)
    assert result["validation"][result["best_epoch"]]["gain"] > result["validation"][0]["gain"] + 0.03
    assert result["index"]["encoded"] == 0
    assert snapshot(demo_index) == before

    index = Index.open(tmp_path / "run/index")
    assert (index.stored.manifest.shards == Index.open(demo_index).stored.manifest.shards) == (towers == "query")
    if towers == "both":
        plain = SentenceTransformer(str(tmp_path / "run/model")).encode_document(index.documents[0].content)
        assert plain @ index.vectors([0])[0] > 0.999
        with pytest.raises(AgentIRError, match="does not match"):
            agentir.load(demo_index, model=tmp_path / "run/model")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert len(agentir.load(moved).search([SearchRequest("river")])[0]) == 5
    assert len(agentir.load(moved / "index").search([SearchRequest("river")])[0]) == 5


def test_saved_model_gives_our_vectors_in_plain_sentence_transformers(tmp_path, demo, demo_run, tiny_model):
    settings = {"model": tiny_model, "train": FAST, "encoder": {"query_prefix": "salt: "}}
    agentir.train(demo_run / "rows.jsonl", corpus=demo["corpus"], out=tmp_path, **settings)
    script = (
        "import sys; from sentence_transformers import SentenceTransformer as S;"
        "print(S(sys.argv[1]).encode_query('Reasoning: a tower\\n\\nQuery: river').tolist())"
    )
    plain = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, check=True).stdout
    retriever = agentir.load(
        tmp_path, mode="dense", context="reasoning", encoder={"request_precision": "fp32"}
    ).retriever
    assert retriever.encoder.prefixes["query"] == "salt: "
    np.testing.assert_allclose(retriever.encode([SearchRequest("river", "a tower")])[0], json.loads(plain), atol=1e-5)


@pytest.mark.parametrize(("last", "kept"), [(0.5, 1), (0.89, 2)])
def test_the_last_epoch_is_kept_unless_another_leads_by_more_than_noise(tmp_path, monkeypatch, train, last, kept):
    seen = {}

    def peaks_at_one(self, epoch):
        seen[epoch] = self._encoder.model.encode(["river"], normalize_embeddings=True)
        return Score(epoch, recall=epoch / 2, gain=epoch / 2, step_recall=[0.1, 0.9, last][epoch])

    monkeypatch.setattr(Validator, "__call__", peaks_at_one)
    assert train(learning_rate=3e-3)["best_epoch"] == kept
    saved = agentir.load(tmp_path / "run", mode="dense").retriever.encoder.encode_queries(["river"])
    assert np.allclose(saved, seen[kept], atol=1e-5)
    assert not np.allclose(saved, seen[3 - kept], atol=1e-3)


@pytest.mark.parametrize("learning_rate", [5.0, 1e-12])
def test_tuning_that_does_not_win_is_not_kept(tmp_path, demo_run, learning_rate):
    settings = {"model": demo_run, "index": demo_run, "train": {"epochs": 1, "learning_rate": learning_rate}}
    result = agentir.train(demo_run / "rows.jsonl", out=tmp_path, **settings)
    assert (result["best_epoch"], result["choices"]["encoder"]["chosen"]) == (0, "untuned")
    np.testing.assert_array_equal(weights(tmp_path / "model"), weights(demo_run / "model"))


@pytest.mark.parametrize(("spoiled", "chosen"), [(False, "tuned"), (True, "untuned")])
def test_tuning_is_judged_in_the_fusion_too(tmp_path, monkeypatch, demo_run, spoiled, chosen):
    def moved(selection, *_):
        recipe, documents = selection.winner
        if spoiled:
            backwards = FusionWeights({"dense": -1.0}, {"dense": -1.0})
            recipe = replace(recipe, fusion=Fusion(backwards, backwards, chosen=True))
        return Ranker(recipe, documents)

    monkeypatch.setattr("agentir.library.encoder_tuning.for_tuned_encoder", moved)
    monkeypatch.setattr(EncoderRun, "has_improved", True)
    settings = {"model": demo_run, "index": demo_run, "train": {"epochs": 1, "learning_rate": 1e-9}}
    result = agentir.train(demo_run / "rows.jsonl", out=tmp_path, **settings)
    assert result["choices"]["encoder"]["chosen"] == chosen


def test_the_fusion_keeps_its_own_mix_when_the_encoder_is_tuned(tmp_path, monkeypatch, demo_run):
    # As on HotpotQA: beside a tuned joint part, the others' weights are negative.
    corrections = {"query": 0.01, "step": -0.07, "question-alone": -0.07, "question-reasoning": 0.85}
    tuned_mix = Mix(corrections, {"step": 1.0}, {"query": 1.0})
    monkeypatch.setattr("agentir.fitting.recipe.choose_mix", lambda *_: (tuned_mix, []))
    monkeypatch.setattr("agentir.library.encoder_tuning._Judge.keeps", lambda *_, **__: True)
    monkeypatch.setattr(EncoderRun, "has_improved", True)
    settings = {"model": demo_run, "index": demo_run, "train": {"epochs": 1, "learning_rate": 1e-9}}
    agentir.train(demo_run / "rows.jsonl", out=tmp_path, **settings)

    assert agentir.load(tmp_path, mode="dense").retriever.mix == tuned_mix
    fused = agentir.load(tmp_path, search={"fusion": "learned"}).retriever.dense.mix.with_question
    assert fused.keys() - {"step"} == {"query", "question-alone"}
    assert sum(fused.values()) > 0


def test_what_is_saved_is_moved_back_towards_the_base(tmp_path, monkeypatch, train, tiny_model):
    monkeypatch.setattr("agentir.library.encoder_tuning._Judge.keeps", lambda *_, **__: True)
    monkeypatch.setattr(Validator, "__call__", lambda _, epoch: Score(epoch, epoch, epoch, epoch))
    for name, share in {"whole": 0, "averaged": 0.25}.items():
        train(name, base_share=share, learn_fusion=False, learn_documents=False)
    expected = 0.25 * weights(tiny_model) + 0.75 * weights(tmp_path / "whole/model")
    np.testing.assert_allclose(weights(tmp_path / "averaged/model"), expected, atol=1e-6)


def test_the_model_card_has_working_code_and_the_scores(demo_run):
    card = (demo_run / "model/README.md").read_text()
    training = json.loads((demo_run / "report.json").read_text())["training"]
    names = {}
    exec(card.split("```")[1].removeprefix("python").replace("path/to/this/folder", str(demo_run / "model")), names)
    ours = agentir.load(demo_run, mode="dense", context=training["context"], encoder={"request_precision": "fp32"})
    np.testing.assert_allclose(names["vector"], ours.retriever.encode([SearchRequest(*["..."] * 3)])[0], atol=1e-5)
    for name, epoch in (("The base", 0), ("This one", training["best_epoch"])):
        assert f"| {name} | {100 * training['validation'][epoch]['step_recall']:.1f} |" in card


@pytest.fixture
def fit(monkeypatch, demo_run, demo_index):
    """Gives what `fit` returns, and how many batches it trained on."""
    forward, steps = Objective.forward, []
    monkeypatch.setattr(Objective, "forward", lambda self, number: steps.append(number) or forward(self, number))
    examples = list(RowSource(str(demo_run / "rows.jsonl")))
    plain = {"learn_fusion": False, "learn_documents": False}
    return lambda **settings: (agentir.fit(examples, Index.open(demo_index), **plain, **settings), len(steps))


def test_a_time_budget_stops_tuning_and_its_last_weights_are_validated(fit):
    tuned, steps = fit(minutes=1e-9, **STEADY)
    assert (steps, [score.epoch for score in tuned.summary.validation]) == (1, [0, 1])


@pytest.mark.parametrize(("learning_rate", "probed"), [(3e-3, "tuned"), (1e-12, "untuned")])
def test_a_budget_alone_is_spent_only_if_a_probe_predicts_a_gain(monkeypatch, caplog, fit, learning_rate, probed):
    in_dense_mode = Recipe(Mix.of("reasoning"), "query", mode="dense")  # BM25 would leave an encoder nothing to add
    monkeypatch.setattr("agentir.fitting.recipe._winner", lambda *_: Ranker(in_dense_mode))
    with caplog.at_level("INFO", "agentir"):
        tuned, steps = fit(minutes=10, tune_encoder=None, epochs=6, learning_rate=learning_rate, context="reasoning")
    assert tuned.choices["probe"].chosen == probed
    assert "will take about" in caplog.text
    all_steps = 6 * math.ceil(tuned.summary.rows / 32)
    assert steps == (all_steps if probed == "tuned" else math.ceil(all_steps / 4))
    assert bool(tuned.summary.best_epoch) == (probed == "tuned")


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch, train):
    monkeypatch.setattr(Validator, "__call__", lambda _, epoch: Score(epoch, epoch, epoch, epoch))
    monkeypatch.setattr("agentir.library.encoder_tuning._Judge.keeps", lambda *_, **__: True)
    train("unbroken")
    forward, steps = Objective.forward, []

    def dies_once_in_the_second_epoch(self, number):
        steps.append(number)
        if len(steps) == 10:
            raise KeyboardInterrupt
        return forward(self, number)

    monkeypatch.setattr(Objective, "forward", dies_once_in_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert train()["best_epoch"] == 2
    assert len(steps) == 10 + 7  # only the second epoch's seven batches were run again
    np.testing.assert_allclose(weights(tmp_path / "run/model"), weights(tmp_path / "unbroken/model"), atol=1e-6)
    assert not (tmp_path / "run/checkpoints").exists()


def test_training_in_bf16_learns(tmp_path, demo_run, demo_index):
    trained_in = set()

    def note_precision(module, _, output):
        if isinstance(module, torch.nn.Linear) and output.requires_grad:
            trained_in.add(output.dtype)

    settings = {"index": demo_index, "train": STEADY, "encoder": {"precision": "bf16", "context": "reasoning"}}
    with torch.nn.modules.module.register_module_forward_hook(note_precision):
        first, *_, last = agentir.train(demo_run / "rows.jsonl", out=tmp_path, **settings)["validation"]
    assert trained_in == {torch.bfloat16}
    assert last["gain"] > first["gain"] + 0.03


def test_training_with_no_negatives_is_refused(train):
    with pytest.raises(AgentIRError, match="No row has a negative"):
        train(towers="both", batch_size=1, hard_negatives=0)


def test_loss_that_is_not_finite_stops_and_keeps_the_earlier_model(tmp_path, train):
    train()
    before = snapshot(tmp_path / "run/model")
    with pytest.raises(AgentIRError, match="no longer finite"):
        train(learning_rate=1e30)
    assert snapshot(tmp_path / "run/model") == before


def test_inline_tevatron_rows_need_no_corpus(tmp_path, cli, demo_run, tiny_model):
    rows = tmp_path / "tevatron.jsonl"
    agentir.export_rows(demo_run / "rows.jsonl", format="tevatron", index=demo_run, model=tiny_model, out=rows)
    result = cli("train", "--rows", rows, "--model", tiny_model, "--out", tmp_path / "run", "--json").json
    assert result["index"]["documents"] == len(list(RowSource(str(rows)).inline_documents()))
    assert (result["rows"], result["validation_questions"]) == (216, 12)
