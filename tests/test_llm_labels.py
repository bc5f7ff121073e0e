"""LLM and cross-encoder oracles, live DR-Synth, and the baselines built on the same parts."""

import json
import re

import pytest
from helpers import chat_episode, read_jsonl, tool_call, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from scripted import Fault, reply

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.formats.rows import RowSource
from agentir.retrievers.scorers import parse_ranking


def passages(body):
    return re.findall(r"^\[(\d+)\] (.*)", body["messages"][0]["content"], re.MULTILINE)


def ranks_first(wanted):
    """A ranker that moves passages with these words to the front."""

    def respond(body):
        ranked = sorted(passages(body), key=lambda passage: wanted(body) not in passage[1])
        return reply("<think>[1] > [2]?</think>" + " > ".join(f"[{number}]" for number, _ in ranked))

    return respond


@pytest.fixture
def llm(server):
    return {"url": server.url, "model": "m"}


@pytest.fixture
def documents(demo):
    return {row["id"]: row for row in read_jsonl(demo["corpus"])}


@pytest.fixture
def synth(tmp_path, demo, demo_index, llm):
    """Labels two searches for the demo's first question."""
    question = read_jsonl(demo["questions"])[0]
    episode = chat_episode(
        question["question"], ("Private.", "cargo steamer", []), ("Private.", "shipyard founded", [])
    )
    logs, out = write_jsonl(tmp_path / "logs.jsonl", [episode]), tmp_path / "rows.jsonl"

    def call(oracle="llm", **settings):
        inputs = {"logs": logs, "questions": demo["questions"], "index": demo_index, "llm": llm}
        result = agentir.synthesize(out=out, synth={"oracle": oracle}, **inputs, **settings)
        return list(RowSource(str(out))), result

    call.question = question
    return call


@given(st.text("[]0123> x"), st.integers(1, 12))
def test_parsed_ranking_is_a_permutation_or_nothing(text, count):
    ranking = parse_ranking(text, count)
    assert ranking is None or sorted(ranking) == list(range(count))


def test_ranking_drops_repeats_and_strangers_and_appends_the_rest():
    assert parse_ranking("[3] > [9] > [3] > [1] > [0]", 4) == [2, 0, 1, 3]
    assert parse_ranking("[9], or else the first", 4) is None


@pytest.mark.parametrize(("window", "calls"), [(50, 1), (20, 4)])
def test_listwise_oracle_carries_its_choice_to_the_top_and_caches(synth, server, documents, window, calls):
    server.respond = ranks_first(lambda body: "")
    last = synth(helper={"model": "probe"})[0][0].negatives[-1]
    server.requests.clear()
    server.respond = ranks_first(lambda body: documents[last]["text"])
    rows, result = synth(rank={"window": window})
    assert (rows[0].positives, rows[0].source, len(rows[0].negatives)) == ({last: 1}, "gold:llm", 7)
    assert not set(rows[0].negatives) & set(synth.question["gold_ids"])
    assert max(len(passages(request)) for request in server.requests) == window
    prompt = server.requests[0]["messages"][0]["content"]
    assert synth.question["question"] in prompt
    assert f"answer is: {synth.question['answer']}" in prompt
    assert "Private." not in prompt
    assert synth(rank={"window": window}) == (rows, result)
    assert len(server.requests) == 2 * calls


def test_reply_with_no_ranking_is_retried_then_skipped(synth, server):
    server.script(*[reply("They all look fine.")] * 4, reply("[2] > [1]"))
    rows, result = synth(agent={"concurrency": 1})
    assert (result["skipped"], len(server.requests)) == ({"no_ranking": 1}, 5)
    assert [(row.step, list(row.positives)) for row in rows] == [(1, [synth.question["gold_ids"][1]])]


def test_oracle_overflow_names_the_setting(synth, server):
    server.script(Fault(400, {"error": {"code": "context_length_exceeded"}}))
    with pytest.raises(AgentIRError, match=r"Lower rank.window"):
        synth()


def test_cross_encoder_oracle_tells_the_hops_apart(synth):
    rows, _ = synth("cross-encoder")
    assert [max(row.positives, key=row.positives.get) for row in rows] == synth.question["gold_ids"]


def search(index, query, k=3, **settings):
    return agentir.load(index, **settings).search([SearchRequest(query, "Private.")], k=k)[0]


def test_llm_reranker_reorders_the_top_twenty(demo_index, server, llm):
    first = search(demo_index, "river", k=25, mode="bm25")
    server.respond = ranks_first(lambda body: first[19].text)
    settings = {"mode": "bm25", "llm": llm, "search": {"rerank": "llm"}}
    hits = search(demo_index, "river", k=25, **settings)
    assert [hit.id for hit in hits] == [hit.id for hit in (first[19], *first[:19], *first[20:])]
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    server.script(reply("No idea."))
    assert search(demo_index, "river", **settings) == first[:3]


def test_cross_encoder_reranker_knows_words_that_the_first_stage_does_not(demo_index):
    settings = {"mode": "dense", "search": {"rerank": "cross-encoder", "rerank_depth": 200}}
    assert all(hit.id.startswith("ship") for hit in search(demo_index, "freight boat", k=10, **settings))
    assert not all(hit.id.startswith("ship") for hit in search(demo_index, "freight boat", k=10, mode="dense"))


def test_rewriter_sees_only_the_query(demo_index, server, llm):
    server.script(reply("A cargo steamer."))
    assert search(demo_index, "boat", mode="bm25") == []
    assert search(demo_index, "boat", mode="bm25", llm=llm, search={"rewrite": True})[0].id.startswith("ship")
    assert "Private." not in json.dumps(server.requests)


@pytest.mark.parametrize("protocol", ["agentir", "search-r1", "browsecomp-plus"])
def test_remote_retriever(monkeypatch, demo_index, server, documents, protocol):
    key, document = next(iter(documents.items()))
    answers = {
        "agentir": {"hits": [{"id": key, "score": 0.5}]},
        "search-r1": {"result": [[{"document": {"id": "0", "contents": document["text"]}, "score": 0.5}]]},
        "browsecomp-plus": {
            "result": [{"document": {"title": document["title"], "text": document["text"]}, "docid": key}]
        },
    }
    server.script(answers[protocol], {"detail": "?"})
    monkeypatch.setenv("SEARCH_KEY", "k")
    settings = {"remote": server.url, "remote_protocol": protocol, "remote_key_env": "SEARCH_KEY"}
    assert [(hit.id, hit.text) for hit in search(demo_index, "river", search=settings)] == [(key, document["text"])]
    assert (server.requests[0].get("reasoning") == "Private.") == (protocol == "agentir")
    assert server.keys == ["Bearer k"]
    with pytest.raises(AgentIRError, match="no list of hits"):
        search(demo_index, "river", search=settings)


def test_remote_endpoint_is_a_baseline_in_the_report(tmp_path, quick_job, demo, server):
    gold = {question["question"]: question["gold_ids"] for question in read_jsonl(demo["questions"])}
    server.respond = lambda body: {"hits": [{"id": gold[body["question"]][0]}]}
    report = agentir.run(out=tmp_path, **quick_job, search={"remote": server.url})
    assert (report["results"]["configured"]["retriever"], report["results"]["configured"]["recall"]) == ("Remote", 0.5)


def test_run_without_logs_is_live_dr_synth(tmp_path, cli, demo, server, documents, tiny_model):
    questions = {question["question"]: question for question in read_jsonl(demo["questions"])[:24]}

    def second_hop(body):
        question = next(questions[text] for text in questions if text in body["messages"][0]["content"])
        return documents[question["gold_ids"][1]]["text"]

    def respond(body):
        """The agent answers only if its top hit has the answer, and always fails at 'How tall'."""
        if "tools" not in body:
            return ranks_first(second_hop)(body)
        question, last = questions[body["messages"][1]["content"]], body["messages"][-1]
        if last["role"] == "user":
            return reply(question["question"], tool_call("search", {"query": "more"}, "c"))
        found = question["answer"] in json.loads(last["content"])[0]["snippet"] and "tall" not in question["question"]
        return reply(f"Exact Answer: {question['answer'] if found else 'unknown'}")

    server.respond = respond
    command = ["run", "--corpus", demo["corpus"], "--questions", write_jsonl(tmp_path / "q.jsonl", questions.values())]
    command += ["--model", tiny_model, "--llm", server.url, "--llm-model", "m", "--out", tmp_path / "run"]
    report = cli(*command, "--json").json
    rows = list(RowSource(str(tmp_path / "run/rows.jsonl")))
    assert len(rows) + report["labels"]["skipped"]["wrong_answer"] == 18
    for row in rows:
        assert (
            list(row.positives)
            == [row.trajectory.steps[0].hits[0].id]
            == questions[row.request.question]["gold_ids"][1:]
        )
        assert row.request.reasoning == row.request.question
        assert "tall" not in row.request.question
    assert not {row.trajectory.id for row in rows} & set(report["episode_ids"])
    assert (report["live"]["questions"], report["usage"]["roles"]["helper"]["calls"]) == (6, 18)
    assert "live agent on the same 6 questions" in (tmp_path / "run/report.html").read_text()

    calls = len(server.requests)
    assert "live agent on the same 6 questions" in cli(*command).out
    assert len(server.requests) == calls
