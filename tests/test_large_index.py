"""What a large index does otherwise: bounded BM25, filters inside FAISS, and edits in place of a rebuild."""

import os
import random

import numpy as np
import pytest
from helpers import make_tiny_model, snapshot, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import agentir
from agentir import BM25, AgentIRError, Dense, Index, SearchRequest
from agentir.index import editing, index, lexicon, matches
from agentir.index.matches import BoundedMatch, FullMatch, Postings
from agentir.util import storage

WORDS = [f"w{number}" for number in range(300)]


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(editing, "_SMALLEST_EDITED", 100)
    monkeypatch.setattr(index, "_FEW_ROWS", 10)
    monkeypatch.setattr(matches, "_FEW_ROWS", 10)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("words") / "model", " ".join(WORDS), whole_words=True)


def row(key, chance):
    text = " ".join(chance.choices(WORDS, [1 / rank for rank in range(1, 301)], k=12))
    return {"id": str(key), "title": chance.choice(WORDS), "text": text, "tenant": chance.choice("ab")}


def random_postings(seed, count):
    chance = np.random.default_rng(seed)
    rows = [np.sort(chance.choice(count, size, replace=False)).astype(np.int32) for size in (5, 40, 300, 900, 1000)]
    postings = [
        Postings(each, (np.log(1 + count / len(each)) * chance.uniform(0.4, 1, len(each))).astype("f4"))
        for each in rows
    ]
    scores = np.zeros(count, dtype=np.float32)
    for term in postings:
        scores[term.rows] += term.scores
    return postings, scores


@given(st.integers(0, 999), st.sampled_from([0.005, 0.5, 1]), st.sampled_from([400, 10_000]))
def test_a_bounded_match_gives_exact_scores_and_the_best_rows(seed, share, budget):
    postings, scores = random_postings(seed, 1000)
    allowed = np.random.default_rng(seed).random(1000) < share
    excluded = [int(scores.argmax())]
    full = FullMatch(scores, allowed, excluded)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matches, "_READ_POSTINGS", budget)
        bounded = BoundedMatch(postings, 1000, allowed, excluded)
        assert bounded.top(10).tolist() == full.top(10).tolist()
    np.testing.assert_allclose(bounded.scaled(np.arange(1000)), full.scaled(np.arange(1000)), rtol=1e-5)


def test_the_learned_fusion_ranks_alike_over_bounded_matches(monkeypatch, demo, demo_run):
    episodes = agentir.read_episodes(demo["logs"], Index.open(demo_run / "index"))
    requests = [request for episode in episodes[:10] for request in episode.requests]
    retriever = agentir.load(demo_run, search={"fusion": "learned"})
    in_full = retriever.search(requests)
    monkeypatch.setattr(lexicon, "_LARGEST_SCORED_IN_FULL", 10)
    assert isinstance(Index.open(demo_run / "index").lexicon.text_match("river"), BoundedMatch)
    for bounded, exact in zip(retriever.search(requests), in_full, strict=True):
        assert [hit.score for hit in bounded] == pytest.approx([hit.score for hit in exact], abs=1e-4)


@pytest.mark.parametrize("kind", ["flat", "hnsw", "ivf-sq", "ivf-pq", "SQ8"])
def test_an_edited_index_reads_and_searches_as_a_rebuilt_one(tmp_path, model, kind):
    chance = random.Random(0)
    rows = {str(key): row(key, chance) for key in range(1000)}
    out = tmp_path / "index"
    agentir.build_index(
        write_jsonl(tmp_path / "c.jsonl", rows.values()), out=out, model=model, vectors={"kind": kind, "recall": 1}
    )
    built = snapshot(out)
    for turn in range(3):
        delete = chance.sample(sorted(rows), 4) + ["new0"] * (turn == 1)
        moved = rows[str(900 + turn)] | {"tenant": "c"}
        new = [row(f"new{turn}", chance), row(turn + 5, chance), moved]
        for key in [*delete, *(each["id"] for each in new)]:
            rows.pop(key, None)
        rows |= {each["id"]: each for each in new}
        assert (
            agentir.build_index(write_jsonl(tmp_path / "new.jsonl", new), out=out, add=True, delete=delete)["encoded"]
            == 2
        )
    assert [path.name for path, data in built.items() if path.read_bytes() != data] == ["index.json"]

    edited = Index.open(out)
    rebuilt = Index.build(list(rows.values()), encoder=model)
    assert (list(edited.documents), edited.documents[-2:], len(edited)) == (
        rebuilt.documents,
        rebuilt.documents[-2:],
        len(rows),
    )
    assert (dict(edited.id_rows), edited.names.within(WORDS[:9])) == (
        dict(rebuilt.id_rows),
        rebuilt.names.within(WORDS[:9]),
    )
    np.testing.assert_allclose(edited.vectors(range(len(rows))), rebuilt.vectors(range(len(rows))), atol=2e-2)
    for conditions in (None, {"tenant": "a"}, {"tenant": "c"}):
        requests = [
            SearchRequest(rows[key]["text"], exclude=frozenset(["new1", "20"]), filter=conditions)
            for key in ("new1", "new2", "20")
        ]
        for retriever in (BM25, Dense):
            for ours, exact in zip(
                retriever(edited).search(requests), retriever(rebuilt).search(requests), strict=True
            ):
                assert [hit.score for hit in ours] == pytest.approx([hit.score for hit in exact], rel=2e-2)
                assert all(hit.metadata["tenant"] == conditions["tenant"] for hit in ours if conditions)


def test_a_large_change_rebuilds_and_leaves_no_deleted_text(tmp_path, model):
    chance = random.Random(0)
    rows = [row(key, chance) for key in range(200)]
    out = tmp_path / "index"
    agentir.build_index(write_jsonl(tmp_path / "c.jsonl", rows), out=out, model=model)
    agentir.build_index(None, out=out, delete="0")
    assert (Index.open(out).stored.manifest.edits.deleted, len(agentir.load(out).search([SearchRequest("w1")])[0])) == (
        [0],
        5,
    )
    assert agentir.build_index(None, out=out, delete=[str(key) for key in range(1, 20)])["encoded"] == 0
    assert (Index.open(out).stored.manifest.edits, len(Index.open(out))) == (None, 180)
    assert not any(rows[0]["text"].encode() in data for data in snapshot(out).values())


@pytest.mark.parametrize("count", [20, 200])
def test_added_documents_may_bring_their_vectors(tmp_path, model, count):
    chance = random.Random(0)
    out = tmp_path / "index"
    agentir.build_index(
        write_jsonl(tmp_path / "c.jsonl", [row(key, chance) for key in range(count)]), out=out, model=model
    )
    new = write_jsonl(tmp_path / "new.jsonl", [row("new", chance)])
    for axis in (0, 1):  # the second corrects the first
        np.save(tmp_path / "v.npy", np.eye(32)[[axis]])
        agentir.build_index(new, out=out, add=True, vectors={"file": tmp_path / "v.npy", "check_file": False})
        assert Index.open(out).vectors([count]).tolist() == np.eye(32)[[axis]].tolist()
    with pytest.raises(AgentIRError, match="not what"):
        agentir.build_index(new, out=out, add=True, vectors={"file": tmp_path / "v.npy"})


def test_many_small_updates_leave_few_files_and_the_right_vectors(tmp_path, model):
    chance = random.Random(0)
    rows = [row(key, chance) for key in range(1020)]
    agentir.build_index(write_jsonl(tmp_path / "c.jsonl", rows[:1000]), out=tmp_path / "index", model=model)
    for new in rows[1000:]:
        agentir.build_index(write_jsonl(tmp_path / "new.jsonl", [new]), out=tmp_path / "index", add=True)
    assert len(list(tmp_path.glob("index/vectors-*"))) <= 9
    expected = Index.build(rows[1000:], encoder=model).vectors(range(20))
    np.testing.assert_allclose(Index.open(tmp_path / "index").vectors(range(1000, 1020)), expected, atol=1e-6)


def test_a_settled_file_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    path, reads, digest = tmp_path / "part", [], storage._digest_of
    monkeypatch.setattr(storage, "_digest_of", lambda path: reads.append(path) or digest(path))
    path.write_bytes(bytes(2_000_000))
    os.utime(path, (0, 0))
    before = storage.file_digest(path)
    assert (storage.file_digest(path), len(reads)) == (before, 1)
    path.write_bytes(b"x" * 2_000_000)
    assert storage.file_digest(path) != before
