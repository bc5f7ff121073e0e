"""The two promises: programs written against a release keep working, and what it stored keeps opening."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest
from helpers import read_jsonl, read_log
from released import record_bc16afe
from released.record import INPUTS, QUESTION, found_hits, respond
from released.surface import REQUIRED, describe_surface

import agentir
from agentir.formats.questions import read_questions
from agentir.records import Question

RELEASE = Path(__file__).parent / "fixtures/7d4e509"
SECOND_RELEASE = Path(__file__).parent / "fixtures/bc16afe"
# Each shapes only what is trained from now on, and each released value can still be given.
BETTER_DEFAULTS = {
    "encoder.request_precision": "auto",
    "train.epochs": 3,
    "train.learning_rate": 1e-4,
    "train.temperature": None,
}
FORMATS = (
    "trajectory rows index model run stages report ablation scores rollout summary setup usage reply names request"
)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))
    return Path()


@pytest.fixture
def second(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND_RELEASE, tmp_path / "second"))


def recorded(name, release=RELEASE):
    return json.loads((release / name).read_text())


def assert_same_hits(found, released, tolerance=1e-2):
    for request, hits in released.items():
        assert list(found[request]) == list(hits), request
        assert found[request] == pytest.approx(hits, abs=tolerance), request


def breaks(released, now, where=""):
    """All that was released must still be there, and nothing added to it may be required."""
    if not isinstance(released, dict) or not isinstance(now, dict):
        return [] if released in (now, REQUIRED) else [f"{where} was {released}, and is {now}"]
    added = [name for name in now.keys() - released.keys() if isinstance(now[name], dict)]
    found = [f"{where}/{name} is new and required" for name in added if now[name].get("default") == REQUIRED]
    for name, value in released.items():
        found += breaks(value, now[name], f"{where}/{name}") if name in now else [f"{where}/{name} is gone"]
    return found


def lost_fields(released, now, where=""):
    if not isinstance(released, dict) or not isinstance(now, dict):
        return []
    lost = [f"{where}/{name}" for name in released if name not in now]
    for name in released.keys() & now.keys():
        lost += lost_fields(released[name], now[name], f"{where}/{name}")
    return lost


@pytest.mark.parametrize("release", [RELEASE, SECOND_RELEASE], ids=lambda path: path.name)
def test_names_arguments_flags_settings_routes_and_tools(stored, release):
    now = describe_surface(stored / "run/index")
    released = recorded("surface.json", release)
    released["settings"] |= {
        name: repr(value) for name, value in BETTER_DEFAULTS.items() if name in released["settings"]
    }
    assert breaks(released, now) == []


def test_the_check_of_the_surface_sees_each_kind_of_break():
    released = {"load": {"folder": {"default": REQUIRED}, "k": {"default": "5"}}}
    now = {"load": {"path": {"default": REQUIRED}, "k": {"default": "9"}, "extra": {"default": "None"}}}
    assert breaks(released, now) == [
        "/load/path is new and required",
        "/load/folder is gone",
        "/load/k/default was 5, and is 9",
    ]


def test_there_is_a_sample_of_every_format():
    texts = b"".join(path.read_bytes() for path in RELEASE.rglob("*.json*"))
    assert set(re.findall(rb'"agentir\.(\w+)\.v1"', texts)) == set(FORMATS.encode().split())
    assert pyarrow.parquet.read_schema(RELEASE / "vectors.parquet").metadata[b"format"] == b"agentir.vectors.v1"


def test_run_model_and_index_keep_their_rankings(stored):
    found = found_hits(stored)
    for search, requests in recorded("hits.json").items():
        assert_same_hits(found[search], requests)


def test_a_rerun_reuses_the_vectors_and_reports_every_released_field(stored):
    training = {"epochs": 4, "learning_rate": 3e-3}
    report = agentir.run(out="run", model="run/base", train=training, **INPUTS)
    assert report["index"]["encoded"] == 0
    assert lost_fields(recorded("run/report.json"), report) == []


def test_a_grid_runs_again_and_reports_every_released_field(stored):
    report = agentir.ablate(out="grid", model="run/base", grid={"trained": [False]}, **INPUTS)
    assert lost_fields(recorded("grid/report.json"), report) == []
    assert report["episode_ids"] == recorded("grid/report.json")["episode_ids"]


def test_trajectories_and_the_request_log_are_read_whole(stored):
    agentir.import_logs("trajectories.jsonl", out="again.jsonl", read={"strict": True})
    assert read_jsonl("again.jsonl") == read_jsonl("trajectories.jsonl")
    assert agentir.import_logs("requests.jsonl", out="served.jsonl", read={"strict": True})["hits"] == 2
    assert read_jsonl("served.jsonl")[0]["question"] == QUESTION


def test_rows_train_and_export(stored):
    result = agentir.train("run/rows.jsonl", index="run", out="again", train={"epochs": 1})
    assert result["rows"] + result["validation_rows"] == 30
    assert agentir.export_rows("run/rows.jsonl", format="tevatron-ids", index="run", model="run", out="t")["rows"] == 30


def test_a_live_run_resumes_with_its_episodes_replies_and_totals(stored, server):
    server.respond = respond
    chat = {"llm": {"url": server.url, "model": "scripted"}, "judge": {"model": "judge"}}
    assert agentir.compare_runs("live", "live")["metrics"]["accuracy"]["first"] == 1
    result = agentir.run_agent("run", out="live", questions=INPUTS["questions"], agent={"limit": 1}, **chat)
    assert (result["accuracy"], result["usage"]["calls"], server.requests) == (1, 3, [])
    assert lost_fields(recorded("live/summary.json"), result) == []


def test_exported_files_and_vectors_are_written_as_they_were(stored):
    agentir.export_vectors("run", out="again.parquet")
    released = pyarrow.parquet.read_table("vectors.parquet")
    assert pyarrow.parquet.read_table("again.parquet").select(released.column_names).equals(released)
    assert agentir.export_files("files", out="again")["documents"] == 1


def test_there_is_a_sample_of_every_format_that_the_second_release_added():
    stored_bytes = b"".join(path.read_bytes() for path in SECOND_RELEASE.rglob("*") if path.is_file())
    first_versions = ("recipe", "tokens", "query-adapter", "stage", "answer", "feedback", "questions")
    for name in ("index.v3", "run.v2", *(f"{name}.v1" for name in first_versions)):
        assert f'"agentir.{name}"'.encode() in stored_bytes, name


def test_the_second_releases_runs_and_edited_index_keep_their_rankings(second):
    released = recorded("hits.json", SECOND_RELEASE)
    for search, found in record_bc16afe.found_hits().items():
        assert_same_hits(found, released[search], tolerance=5e-2)


def test_the_second_releases_history_can_be_rolled_back_to(second):
    assert agentir.rollback("run")["earlier_models"] == 0
    found = record_bc16afe.hits_of(agentir.load("run"), record_bc16afe.REQUESTS)
    assert_same_hits(found, recorded("hits.json", SECOND_RELEASE)["rolled back"])


def test_a_rerun_reports_every_field_of_the_second_release(second):
    training = record_bc16afe.TRAINING | {"towers": "both"}
    report = agentir.run(out="run", model="run/base", encoder={"context": "reasoning"}, train=training, **INPUTS)
    assert report["index"]["encoded"] == 0
    assert lost_fields(recorded("run/report.json", SECOND_RELEASE), report) == []


def test_answers_ratings_and_reviewed_questions(second):
    (episode,) = read_log("served.jsonl", strict=True)
    assert (episode.answer, episode.conversation) == ("Salt.", "c")
    assert (episode.liked, episode.liked_hits) == (False, {"a": True})
    assert read_questions("reviewed.jsonl", None, None) == [Question("1", "Which?", (), ("a",), ("b",), (), "person")]
