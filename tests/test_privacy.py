"""What the server's log holds, for how long, and how a user is taken out of it again."""

import os
import shutil
import time

import desk
import pytest
from helpers import read_jsonl, read_log, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from test_serve import serving
from test_teacher import teach

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.serve.masking import mask
from agentir.serve.traffic import Source, TrafficLog


@pytest.fixture(scope="module")
def index(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("desk")
    rows = [{"id": each.id, "title": each.title, "text": each.text, **each.metadata} for each in desk.documents()[:40]]
    agentir.build_index(write_jsonl(folder / "corpus.jsonl", rows), out=folder / "index", model=tiny_model)
    return folder / "index"


def logging_server(index, log, **settings):
    return serving(index, serve={"log": log, **settings}, search={"mode": "bm25"})


def search(http, query, **fields):
    return http.post("/search", json={"query": query, **fields}).raise_for_status().json()


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to jo.b+x@mail.example.org.", "Write to [email]."),
        ("Call (212) 555-0123 or +44 20 7946 0958 today", "Call [phone] or [phone] today"),
        ("on 020 7946 0958", "on [phone]"),
        ("card 4111 1111 1111 1111, or 378282246310005", "card [card], or [card]"),
        ("my password is hunter2 and PIN: 1234", "my password is [secret] and PIN: [secret]"),
        (f"key sk-proj-{'a1' * 20} and AKIA{'Q7' * 8}", "key [secret] and [secret]"),
        ("Authorization: Bearer abc.123", "Authorization: Bearer [secret]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- ok", "[secret] ok"),
        ("my password is wrong on 2026-12-29 10:30, order 1234567, uv 0.9.12, $1,250,000.00", None),
        ("see https://example.org/docs/concepts/resolution#lower-bounds", None),
    ],
)
def test_masking(text, masked):
    assert mask(text) == (masked or text)


@given(st.text(), st.text())
def test_an_address_is_masked_in_any_text(before, after):
    assert "jo@example.org" not in mask(f"{before} jo@example.org {after}")


def test_the_log_is_private_masked_and_says_whose_each_search_was(tmp_path, index):
    with logging_server(index, tmp_path / "log.jsonl") as http:
        said = {"question": "I am jo@example.org", "messages": [{"role": "user", "content": "password: abc"}]}
        model = search(http, "topic1", user="u1", filter={"tenant": "a"}, **said)["model"]
        search(http, "topic2", user="al@example.org")
    first, second = read_jsonl(tmp_path / "log.jsonl")
    assert (first["user"], first["filter"], first["model"]) == ("u1", {"tenant": "a"}, model)
    assert (first["question"], first["earlier"][0]["text"]) == ("I am [email]", "password: [secret]")
    assert ("example.org" in str(second), (tmp_path / "log.jsonl").stat().st_mode & 0o777) == (False, 0o600)
    assert agentir.forget("al@example.org", logs=tmp_path / "log.jsonl")["episodes"] == 1


def test_a_mask_of_ones_own(tmp_path, index):
    with logging_server(index, tmp_path / "log.jsonl", mask="string:capwords") as http:
        search(http, "topic1 again")
    assert read_jsonl(tmp_path / "log.jsonl")[0]["query"] == "Topic1 Again"
    with pytest.raises(AgentIRError, match=r"serve\.mask"), logging_server(index, None, mask="no.such:thing"):
        pass


def test_a_log_rotates_expires_and_reads_as_one(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text('{"form')  # all that a crash left of the first line
    log = TrafficLog(path, keep_days=5)
    for episode, days_ago in [("old", 9), ("long", 2), ("long", 0)]:
        log.search(Source(episode), SearchRequest(f"query {days_ago}", question="Why?"), [])
        os.utime(path, (time.time() - days_ago * 86_400,) * 2)
    assert [len(each.steps) for each in read_log(path)] == [1, 2]
    log.tidy()
    assert ([each.id for each in read_log(path)], len(list(tmp_path.glob("log*")))) == (["long"], 2)


def test_people_who_ask_the_same_are_apart_and_ratings_outlast_a_restart(tmp_path, index):
    def rate(**fields):
        return http.post("/feedback", json={"rating": "down", **fields}).status_code

    with logging_server(index, tmp_path / "log.jsonl") as http:
        for query, user in [("topic1", ""), ("item1", ""), ("topic1", ""), ("item1", "u1"), ("topic2", "u2")]:
            episode = search(http, query, question="Which fee?", user=user)["episode"]
    with logging_server(index, tmp_path / "log.jsonl") as http:
        assert [rate(question="which fee", user="u1"), rate(episode=episode, rating="up")] == [200, 200]
        assert [rate(question="Never asked"), rate(episode="none"), rate(question="Which fee?", user="u3")] == [404] * 3
    episodes = sorted((each.user, len(each.steps), each.liked) for each in read_log(tmp_path / "log.jsonl"))
    assert episodes == [("", 1, None), ("", 2, None), ("u1", 1, False), ("u2", 1, True)]


def test_a_rating_ends_its_episode(tmp_path, index):
    with logging_server(index, tmp_path / "log.jsonl") as http:
        first = search(http, "topic1", question="Which fee?")["episode"]
        http.post("/feedback", json={"episode": first, "rating": "down"}).raise_for_status()
        assert search(http, "item1", question="Which fee?")["episode"] != first


def test_no_label_crosses_a_logged_filter(tmp_path, index):
    with logging_server(index, tmp_path / "log.jsonl") as http:
        for topic in range(8):
            search(http, f"clause{topic} today", question=f"topic{topic} item{topic} explained", filter={"tenant": "b"})
    agentir.synthesize(out=tmp_path / "rows.jsonl", logs=tmp_path / "log.jsonl", index=index)
    labels = [label for line in read_jsonl(tmp_path / "rows.jsonl") for label in line["rows"]]
    labelled = {key for label in labels for key in (*label["positives"], *label["negatives"])}
    assert labels and labelled <= {each.id for each in desk.documents() if each.metadata["tenant"] == "b"}


def files_with(word, folder):
    return [path for path in folder.rglob("*") if path.is_file() and word in path.read_bytes()]


def test_after_forget_no_file_has_the_users_words(tmp_path, index, server, cli):
    def quoting(body):
        reply = teach(body)
        message = reply["choices"][0]["message"]
        if "zanzibar" in body["messages"][1]["content"]:
            message["content"] = message["content"].replace("it rules", "zanzibar").replace("invented", "zanzibar")
        return reply

    server.respond = quoting
    log = tmp_path / "logs/traffic.jsonl"
    run = tmp_path / "runs/next"
    with logging_server(index, log) as http:
        for case in range(32):
            user, word = ("zed", "zanzibar") if case % 3 == 0 else (f"u{case}", "")
            request = desk.request(case % 8, case)
            episode = search(http, f"{request.query} {word}", question=f"{request.question} {word}", user=user)[
                "episode"
            ]
            http.post("/feedback", json={"episode": episode, "rating": "up"}).raise_for_status()
            if case == 10:
                os.utime(log, (time.time() - 86_400,) * 2)
        llm = {"url": server.url, "model": "m"}
        agentir.run(out=run, index=index, logs=log, llm=llm, study={"cases": 15})
        agentir.promote(run, to=tmp_path / "runs/live", force=True)
        agentir.run(out=run, index=index, logs=log, train={"keep_better": False, "learn_fusion": False})
        agentir.import_logs(log, out=tmp_path / "logs/imported.jsonl")
        before = agentir.load(run).search([desk.request(1)])
        assert len(files_with(b"zanzibar", tmp_path)) >= 10

        result = cli("forget", "--user", "zed", "--logs", log, "--in", tmp_path / "runs", "--json").json
        search(http, "topic1", question="After that")
    assert files_with(b"zanzibar", tmp_path) == files_with(b'"zed"', tmp_path) == []
    assert (result["episodes"], len(read_log(log)), agentir.load(run).search([desk.request(1)])) == (11, 22, before)
    assert not (run / "reusable").exists()
    assert {str(run / "model"), str(tmp_path / "runs/live/model")} < set(result["fit_again"])
    assert "Retriever report" in (run / "report.html").read_text()
    assert agentir.forget("zed", logs=log, folders=[tmp_path / "runs"])["changed"] == []


def test_forget_reads_chat_logs_and_says_what_it_cannot_rewrite(tmp_path):
    chats = [chat | {"user_id": f"u{number % 2}"} for number, chat in enumerate(desk.chats()[:4])]
    log = write_jsonl(tmp_path / "chats.jsonl", chats)
    packed = shutil.copy(log, tmp_path / "wide.jsonl")
    packed.write_text(log.read_text(), encoding="utf-16")
    assert (agentir.forget("u1", logs=log)["episodes"], read_jsonl(log)) == (2, chats[::2])
    with pytest.raises(AgentIRError, match="still has episodes"):
        agentir.forget("u1", logs=packed)
