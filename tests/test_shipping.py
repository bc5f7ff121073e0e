"""Tenants, updates under a running server, promotion and rollback."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make_tiny_model, read_jsonl, snapshot, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from test_serve import ids, serving

import agentir
from agentir import AgentIRError, Index, SearchRequest
from agentir.formats.filters import narrowed, passes

NUMBER = st.integers(0, 4)
CONDITION = NUMBER | st.lists(NUMBER) | st.dictionaries(st.sampled_from(["gt", "gte", "lt", "lte"]), NUMBER, min_size=1)
FILTER = st.dictionaries(st.sampled_from("ab"), CONDITION)
REQUEST = SearchRequest("length of the river", "The town lies on a river.", "How long is it?")


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ranking(folder, k=20):
    return [(hit.id, round(hit.score, 3)) for hit in agentir.load(folder).search([REQUEST], k=k)[0]]


def state(run):
    return [
        snapshot(run / "model"),
        *((run / name).read_bytes() for name in ("rows.jsonl", "report.json")),
        ranking(run),
    ]


def mcp(http, tool, **arguments):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    reply = http.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})
    return reply.json()["result"]["content"][0]["text"]


@given(FILTER, FILTER, st.dictionaries(st.sampled_from("ab"), NUMBER))
def test_a_narrowed_filter_is_both_filters(bound, given, metadata):
    assert passes(metadata, narrowed(bound, given)) == (passes(metadata, bound) and passes(metadata, given))


def test_a_bound_token_sees_its_tenant_on_every_route_and_no_deleted_document(tmp_path, tiny_model, monkeypatch):
    rows = [{"id": f"{tenant}{n}", "text": f"salt {tenant}{n}", "tenant": tenant} for tenant in "ab" for n in (1, 2)]
    index = tmp_path / "index"
    agentir.build_index(write_jsonl(tmp_path / "c.jsonl", rows), out=index, model=tiny_model)
    for tenant in "ab":
        monkeypatch.setenv(f"TOKEN_{tenant}", f"key-{tenant}")
    settings = {"files": True, "tokens": {f"TOKEN_{tenant}": {"tenant": tenant} for tenant in "ab"}}
    with serving(index, serve=settings) as http:
        assert http.post("/search", json={"query": "salt"}).status_code == 401
        http.headers["Authorization"] = "Bearer key-b"
        mcp(http, "pull", query="salt", workspace="theirs")
        http.headers["Authorization"] = "Bearer key-a"
        for widening in (None, {"tenant": ["a", "b"]}, {"tenant": {"gte": "a"}}):
            assert sorted(ids(http, query="salt", filter=widening)) == ["a1", "a2"]
        assert ids(http, query="salt", filter={"tenant": "b"}) == []
        assert [http.get(f"/documents/{key}").status_code for key in ("a1", "b1")] == [200, 404]
        assert (
            mcp(http, "get_document", docid="b1"),
            "no workspace" in mcp(http, "grep", pattern=".", workspace="theirs"),
        ) == ("null", True)

        def everything():
            return [
                http.post("/retrieve", json={"queries": ["salt"], "topk": 9}).text,
                mcp(http, "search", query="salt", filter={"tenant": ["a", "b"]}),
                mcp(http, "grep", pattern="salt"),
                mcp(http, "grep", pattern="salt", workspace="w"),
            ]

        mcp(http, "pull", query="salt", workspace="w")
        assert [("salt a1" in text, "salt b" in text) for text in everything()] == [(True, False)] * 4
        before = http.get("/health").json()
        agentir.build_index(None, out=index, delete="a1")
        until(lambda: http.get("/health").json()["documents"] == 3)
        assert [("salt a1" in text, "salt a2" in text) for text in everything()] == [(False, True)] * 4
        assert http.get("/health").json()["index"] != before["index"]


def test_a_damaged_update_leaves_the_old_index_serving(tmp_path, demo_index):
    index = shutil.copytree(demo_index, tmp_path / "index")
    with serving(index) as http:
        (index / "index.json").write_text("{")
        until(lambda: http.get("/health").json()["stale"])
        assert len(ids(http, query="river")) == 5


@pytest.fixture(scope="module")
def other_model(tmp_path_factory, demo):
    """It knows none of the corpus's words."""
    return make_tiny_model(tmp_path_factory.mktemp("other") / "model", "river", seed=1)


@pytest.fixture(scope="module")
def weak_run(tmp_path_factory, demo, other_model):
    out = tmp_path_factory.mktemp("weak") / "run"
    agentir.run(out=out, corpus=demo["corpus"], model=other_model, search={"mode": "dense"})
    return out


def test_promotion_and_rollback_under_load_keep_todays_documents(tmp_path, demo, demo_run, weak_run):
    live = tmp_path / "live"
    evidence = {"logs": demo["logs"], "questions": demo["questions"]}
    assert agentir.promote(weak_run, to=live)["promoted"]
    first, second = (hit for hit, _ in ranking(demo_run)[:2])
    agentir.build_index(None, out=live, delete=first)
    weak = ranking(live, 200)
    statuses = []
    with serving(live) as http, ThreadPoolExecutor(1) as pool:

        def keep_searching():
            while "stop" not in statuses:
                statuses.append(http.post("/search", json={"query": "river"}).status_code)
                time.sleep(0.02)

        pool.submit(keep_searching)
        try:
            model = http.get("/health").json()["model"]
            result = agentir.promote(demo_run, to=live, **evidence)
            assert (result["promoted"], result["candidate"] > result["serving"]) == (True, True)
            assert result["episodes"] == len(json.loads((demo_run / "report.json").read_text())["episode_ids"])
            until(lambda: http.get("/health").json()["model"] != model)
            assert (first in dict(ranking(live)), second in dict(ranking(live))) == (False, True)
            promoted = snapshot(live / "model")
            assert not agentir.promote(weak_run, to=live, **evidence)["promoted"]
            assert snapshot(live / "model") == promoted
            agentir.build_index(None, out=live, delete=second)
            agentir.rollback(live)
            until(lambda: http.get("/health").json()["model"] == model)
            assert not {first, second} & set(ids(http, query="river", k=500))
        finally:
            statuses.append("stop")
    assert set(statuses) == {200, "stop"}
    assert dict(ranking(live, 200)) == {key: score for key, score in weak if key != second}
    with pytest.raises(AgentIRError, match="no earlier model"):
        agentir.rollback(live)


def test_promotion_needs_questions_that_neither_run_has_seen(tmp_path, demo_run, weak_run):
    agentir.promote(weak_run, to=tmp_path / "live")
    seen = write_jsonl(tmp_path / "seen.jsonl", [row["episode"] for row in read_jsonl(demo_run / "rows.jsonl")[:5]])
    with pytest.raises(AgentIRError, match="trained on every question"):
        agentir.promote(demo_run, to=tmp_path / "live", logs=seen)
    with pytest.raises(AgentIRError, match="--force"):
        agentir.promote(demo_run, to=tmp_path / "live")


def test_a_worse_retraining_is_set_aside(tmp_path, demo, demo_run, other_model):
    out = shutil.copytree(demo_run, tmp_path / "run")
    kept = state(out)
    worse = {**demo, "model": other_model, "encoder": {"context": "query"}, "train": {"learn_fusion": False}}
    report = agentir.run(out=out, **worse)
    assert (report["ship"], "keeps its earlier model" in report["verdict"]) == ("no", True)
    assert state(out) == kept
    assert Index.open(out / "candidate").model == other_model
    assert agentir.promote(out / "candidate", to=out, force=True)["promoted"]
    assert ranking(out) == ranking(out / "candidate") != kept[-1]
