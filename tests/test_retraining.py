"""A run on a grown log reuses the last one's work, and a fit makes searches cheaper only where that is free."""

import json
import shutil
from pathlib import Path

import desk
import pytest
from helpers import make_tiny_model, write_jsonl

import agentir
import agentir.library.fit
from agentir import SearchRequest
from agentir.encoders.onnx.encoder import OnnxEncoder
from agentir.encoders.remembered import RememberedVectors
from agentir.fitting.cross_validation import CrossValidation
from agentir.library.held_out import question_hash, training_questions
from agentir.library.retraining import ChosenRecipe
from agentir.ranker.ranker import Ranker
from agentir.util.storage import read_stored

CHATS = list(desk.chats())


def run(folder, chats, questions=None, **settings):
    files = {"logs": chats, "questions": questions or desk.questions()}
    inputs = {name: write_jsonl(folder / f"{name}.jsonl", rows) for name, rows in files.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agentir.library.retraining.ENOUGH_QUESTIONS", 10)
        patch.setattr("agentir.library.retraining._SPOILED_TESTS", 0.3)
        untuned = {"tune_encoder": False, "keep_better": False}
        return agentir.run(out=folder / "run", index=folder / "index", train=untuned, **inputs, **settings)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    text = json.dumps([CHATS, [document.content for document in desk.documents()]])
    model = make_tiny_model(tmp_path_factory.mktemp("model"), text, width=64, whole_words=True)
    folder = tmp_path_factory.mktemp("last week")
    agentir.Index.build(desk.documents(), encoder=model).save(folder / "index")
    run(folder, CHATS[:-4])
    return folder


@pytest.fixture
def last_week(tmp_path, first):
    return shutil.copytree(first, tmp_path / "copy")


@pytest.fixture
def encoded(monkeypatch):
    """The texts of the requests that have been encoded."""
    seen, encode = [], OnnxEncoder._encode_for_search
    monkeypatch.setattr(OnnxEncoder, "_encode_for_search", lambda self, some: seen.extend(some) or encode(self, some))
    return seen


def test_a_tenth_more_logs_keep_the_recipe_and_encode_little(last_week, encoded):
    before = Ranker.load(last_week / "run/model")
    kept = read_stored(last_week / "run/reusable/recipe.json", ChosenRecipe)
    report = run(last_week, CHATS)
    after = Ranker.load(last_week / "run/model")
    assert (report["training"]["kept_recipe"], after.recipe) == (True, before.recipe)
    assert len(after.documents.arrays.question_vectors) == len(before.documents.arrays.question_vectors) + 4

    episodes = agentir.read_episodes(CHATS, agentir.Index.open(last_week / "index"))
    tested = {question_hash(each.trajectory) for each in episodes if each.trajectory.id in report["episode_ids"]}
    assert tested
    assert not tested & (kept.questions | training_questions(last_week / "run/measured"))

    with_reuse = len(encoded)
    shutil.rmtree(last_week / "run")
    run(last_week, CHATS)
    assert 0 < with_reuse < (len(encoded) - with_reuse) / 3


@pytest.mark.parametrize("change", ["a label", "a setting", "half the episodes", "a damaged file"])
def test_the_recipe_is_chosen_again_after(monkeypatch, last_week, change):
    questions = list(desk.questions())
    for question in questions[:3] if change == "a label" else ():
        question["gold_ids"] = question["gold_ids"][:1]
    for path in (last_week / "run/reusable").iterdir() if change == "a damaged file" else ():
        path.write_bytes(path.read_bytes()[:50])
    monkeypatch.setattr("agentir.library.fit.fit_retriever", lambda *_: 1 / 0)
    chats = CHATS[:24] if change == "half the episodes" else CHATS
    with pytest.raises(ZeroDivisionError):
        run(last_week, chats, questions, eval={"k": 3 if change == "a setting" else 5})


def test_what_is_kept_quotes_no_request(first):
    kept = b"".join(path.read_bytes() for path in (first / "run/reusable").iterdir())
    assert not any(question["question"].encode() in kept for question in desk.questions())


def test_the_first_versions_of_what_is_kept_open():
    folder = Path(__file__).parent / "fixtures/v1/reusable"
    assert read_stored(folder / "recipe.json", ChosenRecipe).has_documents
    for encoder, expected in (("one", [[0.5, 1.0]]), ("another", [])):
        remembered = RememberedVectors()
        remembered.load(folder / "request-vectors.safetensors", encoder)
        assert [vector.tolist() for vector in remembered.among([7]).values()] == expected


@pytest.mark.parametrize(("lost", "chosen"), [(0, "cheap"), (1, "cheap"), (2, "full"), (20, "full")])
def test_an_economy_must_be_shown_to_cost_under_a_point(lost, chosen):
    cv = CrossValidation.__new__(CrossValidation)
    cv.choices, cv.validation = {}, type("Validation", (), {"questions": list(map(str, range(300)))})
    assert cv.first_if_free("precision", {"cheap": [0.0] * lost + [1.0] * (300 - lost), "full": [1.0] * 300}) == chosen


@pytest.mark.parametrize("is_free", [True, False])
def test_a_run_searches_in_the_precision_that_it_chose(tmp_path, monkeypatch, encoded, demo, demo_index, is_free):
    monkeypatch.setattr("agentir.fitting.cross_validation._NO_LOSS", 1 if is_free else -1)
    index = agentir.Index.open(demo_index)
    examples = agentir.label(agentir.read_episodes(demo["logs"], index, questions=demo["questions"]), index)
    tuned = agentir.fit(examples, index, learn_documents=False)
    tuned.save(tmp_path)
    card = json.loads((tmp_path / "model/agentir.json").read_text())
    assert (card["request_precision"], index.encoder.request_precision) == ("int8" if is_free else "fp32", "fp32")
    request = [SearchRequest("river", "I need the town.", "Which river?")]
    assert agentir.load(tmp_path).search(request) == tuned.search(request)
    in_fp32 = agentir.load(tmp_path, encoder={"request_precision": "fp32"}).search(request)
    assert (in_fp32 != tuned.search(request)) == is_free

    assert tuned.choices["reasoning"].chosen == ("skipped" if is_free else "encoded")
    encoded.clear()
    agentir.load(tmp_path, mode="hybrid", search={"fusion": "learned"}).search(request)
    assert any("I need" in text for text in encoded) != is_free


def test_choices_use_a_sample_and_the_document_side_all_the_rows(monkeypatch, first):
    monkeypatch.setattr("agentir.library.fit._MOST_FOLDED_SEARCHES", 40)
    sizes, select = [], agentir.library.fit.select
    monkeypatch.setattr("agentir.library.fit.select", lambda cv: sizes.append(len(cv.searches)) or select(cv))
    index = agentir.Index.open(first / "index")
    examples = agentir.label(agentir.read_episodes(CHATS, index, questions=desk.questions()), index)
    tuned = agentir.fit(examples, index)
    assert sizes == [40]
    for ranker in (tuned.ranker, tuned.ablations()["untrained_encoder"]):
        assert len(ranker.documents.arrays.question_vectors) == len(CHATS)
