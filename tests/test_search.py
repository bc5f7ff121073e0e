import json
import math

import numpy as np
import pytest
from helpers import chat_episode, index_texts, write_jsonl
from msgspec.structs import replace

import agentir
from agentir import AgentIRError, Hit, SearchRequest, Step
from agentir.index.index import Index
from agentir.index.terms import Analyzer

MODES = ["dense", "bm25", "hybrid"]
TEXTS = {"a": "rivers rivers flood", "b": "the river town trades salt", "c": "北京是中国的首都"}


@pytest.fixture(scope="module")
def small(tmp_path_factory, tiny_model):
    return index_texts(tmp_path_factory.mktemp("small"), TEXTS, tiny_model)


def search(folder, request, k=10, **options):
    return {hit.id: hit.score for hit in agentir.load(folder, **options).search([request], k=k)[0]}


@pytest.mark.parametrize(("mode", "count"), [("dense", 3), ("bm25", 2), ("hybrid", 3)])
def test_k_above_the_corpus_size_gives_fewer_hits(small, mode, count):
    assert len(agentir.load(small, mode=mode).search([SearchRequest("river")], k=10)[0]) == count


def test_bm25_is_lucenes_with_our_defaults(small):
    lengths = {key: len(Analyzer("english")(text)) for key, text in TEXTS.items()}
    assert (lengths["a"], lengths["b"]) == (3, 4)
    idf, mean = math.log(1 + 1.5 / 2.5), sum(lengths.values()) / 3
    expected = {key: idf * tf / (tf + 0.9 * (0.6 + 0.4 * lengths[key] / mean)) for key, tf in (("a", 2), ("b", 1))}
    assert search(small, SearchRequest("River"), mode="bm25") == pytest.approx(expected)


def test_stop_words_alone_give_what_there_is(small):
    assert search(small, SearchRequest("the of"), mode="bm25") == {}
    assert search(small, SearchRequest("the of")) == pytest.approx(search(small, SearchRequest("the of"), mode="dense"))


def test_a_term_of_one_character_counts(tmp_path, tiny_model):
    index = index_texts(tmp_path, {"8": "Apollo 8", "9": "Apollo 9", "s": "Apollo's"}, tiny_model)
    assert [next(iter(search(index, SearchRequest(f"Apollo {key}"), mode="bm25"))) for key in "89"] == ["8", "9"]
    assert Analyzer("english")("Apollo's vitamin C") == ["apollo", "vitamin", "c"]


def test_set_wins_over_the_flags_of_every_command_that_searches(tmp_path, cli, small):
    overridden = ["--mode", "dense", "--set", "search.mode=bm25", "-k", "3", "--set", "eval.k=1", "--json"]
    overridden += ["--context", "query", "--set", "encoder.context=reasoning"]
    (hit,) = cli("search", small, "nothing", "--reasoning", "salt", *overridden).json["hits"]
    assert hit["score"] == pytest.approx(search(small, SearchRequest("salt"), mode="bm25")["b"])
    logs = write_jsonl(tmp_path / "l.jsonl", [chat_episode("Which?", ("salt", "nothing", []))])
    questions = write_jsonl(tmp_path / "q.jsonl", [{"id": "q", "question": "Which?", "gold_ids": ["b"]}])
    result = cli("eval", small, "--logs", logs, "--questions", questions, *overridden).json
    assert (result["mode"], result["k"], result["recall"]) == ("bm25", 1, 1)
    (step,) = cli("inspect", logs, "--index", small, *overridden).json["episode"]["steps"]
    assert [hit["id"] for hit in step["with_reasoning"]] == ["b"]


def test_languages(small):
    assert list(search(small, SearchRequest("中国首都"), mode="bm25")) == ["c"]
    assert Analyzer("german")("die Häuser") == Analyzer("german")("Haus")
    assert Analyzer("none")("भारत नदी") == ["भारत", "नदी"]
    with pytest.raises(AgentIRError, match="Did you mean 'german'"):
        Analyzer("germann")


def test_dense_search_is_exact_inner_product(demo_index):
    retriever, index = agentir.load(demo_index, mode="dense"), Index.open(demo_index)
    request = SearchRequest("a port town")
    scores = index.vectors(range(200)) @ retriever.encode([request])[0]
    hits = retriever.search([request], k=7)[0]
    assert [hit.score for hit in hits] == pytest.approx(np.sort(scores)[::-1][:7].tolist(), abs=1e-5)
    assert [hit.score for hit in hits] == pytest.approx([scores[index.row(hit.id)] for hit in hits], abs=1e-5)


def test_bare_hybrid_gives_reasoning_to_bm25_alone(small):
    request = SearchRequest("flood", "salt town")
    dense = search(small, SearchRequest("flood"), mode="dense")
    lexical = search(small, SearchRequest("salt town flood"), mode="bm25")
    expected = {key: score + 0.3 * lexical.get(key, 0) / max(lexical.values()) for key, score in dense.items()}
    assert search(small, request) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_reasoning_reaches_the_retriever_unless_the_context_says_not(cli, demo_run, mode):
    def hits(*options):
        return cli("search", demo_run, "length of the river", "--mode", mode, "--json", *options).json["hits"]

    reasoning = ["--reasoning", "A port town that trades in salt."]
    assert [hit["id"] for hit in hits(*reasoning)] != [hit["id"] for hit in hits()]
    assert hits(*reasoning, "--context", "query") == hits("--context", "query")


@pytest.mark.parametrize("mode", MODES)
def test_requests_file_answers_in_order_and_excludes(tmp_path, cli, small, mode):
    history = [{"query": "x", "reasoning": "y", "hits": [{"id": "a"}, "b"]}]
    requests = [{"query": "river", "exclude": [key], "history": history, "question": "?"} for key in ("a", "b")]
    result = cli("search", small, "--requests", write_jsonl(tmp_path / "r.jsonl", requests), "--mode", mode, "--json")
    answers = [json.loads(line)["hits"] for line in result.out.splitlines()]
    assert [{hit["id"] for hit in hits} - {"c"} for hits in answers] == [{"b"}, {"a"}]
    assert set(answers[0][0]) == {"id", "score", "title", "text"}


def test_bad_requests_are_refused(tmp_path, cli, small):
    path = write_jsonl(tmp_path / "r.jsonl", [{"query": "river"}, {"query": "x", "exclude": "abc"}])
    result = cli("search", small, "--requests", path)
    assert (result.code, result.out) == (2, "")
    assert "r.jsonl:2: 'exclude' is a string" in result.err
    assert cli("search", small, " ").code == cli("search", small, "x", "-k", "0").code == 2
    with pytest.raises(AgentIRError, match="query is empty"):
        search(small, SearchRequest(""))


def test_terminal_shows_markup_and_control_codes_as_text(cli, small):
    result = cli("search", small, "[bold]river[/x] \x1b[2J", "--mode", "bm25")
    assert "[bold]river[/x]" in result.out
    assert "\x1b" not in result.out


@pytest.mark.parametrize("mode", MODES)
def test_each_context_reads_its_own_parts_in_every_mode(demo_index, mode):
    step, words = Step("river", "town", (Hit(text="ship"),)), "salt port"
    whole = SearchRequest("length", "tower", "wool", (step,))
    changed = {
        "reasoning": replace(whole, reasoning=words),
        "question": replace(whole, question=words),
        "queries": replace(whole, history=(replace(step, query=words),)),
        "thoughts": replace(whole, history=(replace(step, reasoning=words),)),
        "hits": replace(whole, history=(replace(step, hits=(Hit(text=words),)),)),
    }
    reads = {
        "query": "",
        "question": "question",
        "queries": "queries",
        "history": "reasoning queries thoughts",
        "documents": "reasoning queries thoughts hits",
        "question-reasoning": "reasoning question",
    }
    for context, parts in reads.items():
        first, *others = agentir.load(demo_index, mode=mode, context=context).search([whole, *changed.values()])
        assert [name for name, hits in zip(changed, others, strict=True) if hits != first] == parts.split()


def test_skipping_in_replay_goes_by_the_retrievers_own_hits(tmp_path, small):
    logged = [{"docid": "b"}]
    logs = write_jsonl(tmp_path / "l.jsonl", [chat_episode("Which?", ("", "river", logged), ("", "river", logged))])
    questions = write_jsonl(tmp_path / "q.jsonl", [{"id": "q", "question": "Which?", "gold_ids": ["a", "b"]}])
    scores = [
        agentir.evaluate(small, logs=logs, questions=questions, mode="bm25", k=1, search={"skip_seen": skip})["recall"]
        for skip in (False, True)
    ]
    assert scores == [0.5, 1]
