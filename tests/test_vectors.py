"""Approximate indexes, edits, and vectors in and out."""

import shutil

import bm25s
import numpy as np
import pyarrow.parquet
import pytest
from helpers import read_jsonl, snapshot, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.index import postings
from agentir.index.ann import plan_index
from agentir.index.index import Index
from agentir.index.lexicon import Lexicon
from agentir.index.terms import Analyzer
from agentir.records import Document
from agentir.settings import Bm25Settings, VectorSettings

COUNT = 3000


@pytest.fixture(scope="module")
def large(tmp_path_factory, tiny_model):
    """Random vectors, brought in from a file."""
    folder, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    np.save(folder / "vectors.npy", random.normal(size=(COUNT, 32)) * random.uniform(1, 9, (COUNT, 1)))
    words = random.choice(["river", "town", "salt", "wool", "ship", "tower", "slate", "port"], (COUNT, 4))
    corpus = write_jsonl(
        folder / "c.jsonl", [{"id": str(n), "text": f"{' '.join(w)} {n}"} for n, w in enumerate(words)]
    )
    imported = {"file": folder / "vectors.npy", "check_file": False}
    assert agentir.build_index(corpus, out=folder / "index", model=tiny_model, vectors=imported)["encoded"] == 0
    return folder


@pytest.fixture
def index(tmp_path, demo_index):
    return shutil.copytree(demo_index, tmp_path / "index")


@pytest.mark.parametrize("kind", ["flat", "hnsw", "ivf-sq", "ivf-pq", "IVF16,Flat", "SQ4"])
def test_every_kind_agrees_with_brute_force(tmp_path, large, kind):
    result = agentir.build_index(large / "c.jsonl", out=tmp_path, index=large / "index", vectors={"kind": kind})
    assert (result["encoded"], result["faiss"] == "Flat") == (0, kind == "flat")
    assert result["recall_against_exact"] >= 0.97
    vectors = np.load(large / "vectors.npy")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = Index.open(tmp_path).nearest(vectors[:50].astype(np.float32), [10] * 50)
    exact = vectors[:50] @ vectors.T
    assert (
        np.mean([np.isin(rows, np.argsort(-row)[:10]).mean() for (rows, _), row in zip(found, exact, strict=True)])
        > 0.9
    )
    np.testing.assert_allclose(found[0][1], exact[0, found[0][0]], atol=1e-5)
    hits = agentir.load(tmp_path, mode="dense").search([SearchRequest("river")], k=2 * COUNT)[0]
    assert len({hit.id for hit in hits}) == len(hits) <= COUNT  # FAISS's padding never shows as a document


def test_kind_is_kept_by_an_update_and_its_damage_is_refused(tmp_path, large):
    agentir.build_index(large / "c.jsonl", out=tmp_path, index=large / "index", vectors={"kind": "ivf-sq"})
    assert agentir.build_index(None, out=tmp_path, delete=["7"])["faiss"].endswith("SQ8")
    (path,) = tmp_path.glob("faiss-*")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(AgentIRError, match=r"faiss-.*damaged"):
        agentir.load(tmp_path).search([SearchRequest("river")])


@pytest.mark.parametrize(
    ("count", "memory_gb", "factory"),
    [(100_000, 8, "Flat"), (200_000, 8, "HNSW32"), (200_000, 0.1, "IVF512,SQ8"), (21_000_000, 1.5, "IVF4096,PQ96x4fs")],
)
def test_choice_follows_size_and_budget(count, memory_gb, factory):
    plan = plan_index(count, 384, VectorSettings(memory_gb=memory_gb))
    assert (plan.factory, plan.bytes <= memory_gb * 1e9) == (factory, True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("memory_gb=1e-9", "needs .* GB"), ("kind=IVFx", "cannot make"), ("kind=IVF999,Flat", "cannot build")],
)
def test_impossible_index_is_refused_and_the_old_one_stays(cli, demo, index, setting, message):
    with pytest.raises(AgentIRError, match=message):
        agentir.build_index(demo["corpus"], out=index, vectors=dict([setting.split("=")]))
    assert len(cli("search", index, "river", "--json").json["hits"]) == 5


def test_add_replace_and_delete(tmp_path, cli, demo, index):
    first, second, *_ = (row["id"] for row in read_jsonl(demo["corpus"]))
    changes = write_jsonl(
        tmp_path / "new.jsonl", [{"id": "new", "text": "quokka"}, {"id": first, "text": "quokka too"}]
    )
    result = cli("index", changes, "--add", "--delete", second, "--out", index, "--json").json
    assert (result["documents"], result["encoded"]) == (200, 2)
    assert {hit["id"] for hit in cli("search", index, "quokka", "--mode", "bm25", "--json").json["hits"]} == {
        "new",
        first,
    }
    before = snapshot(index)
    assert f"no document '{second}'" in cli("index", "--delete", second, "--out", index).err
    assert snapshot(index) == before


@pytest.mark.parametrize("kind", ["flat", "hnsw"])
def test_a_corrected_file_replaces_the_wrong_vectors(tmp_path, demo, demo_index, tiny_model, kind):
    right = Index.open(demo_index).vectors(range(200))
    for vectors in (right[::-1], right):
        np.save(tmp_path / "v.npy", vectors)
        settings = {"file": tmp_path / "v.npy", "check_file": False, "kind": kind}
        agentir.build_index(demo["corpus"], out=tmp_path / "index", model=tiny_model, vectors=settings)
        agentir.build_index(demo["corpus"], out=tmp_path / "borrower", index=tmp_path / "index")
    agentir.build_index(demo["corpus"], out=tmp_path / "index")
    for name in ("index", "borrower"):
        nearest = Index.open(tmp_path / name).nearest(right[:20], [1] * 20)
        assert [ranking.rows[0] for ranking in nearest] == list(range(20))


def test_a_new_passage_size_splits_the_kept_documents_again(tmp_path, tiny_model):
    text = " ".join(f"w{number}" for number in range(60))
    first, second = (write_jsonl(tmp_path / f"{key}.jsonl", [{"id": key, "text": text}]) for key in "ab")
    agentir.build_index(first, out=tmp_path / "index", model=tiny_model, passages={"words": 20})
    agentir.build_index(second, out=tmp_path / "index", add=True, passages={"words": 40})
    assert [document.text for document in Index.open(tmp_path / "index").whole_documents()] == [text, text]


def test_vectors_go_out_and_come_back(tmp_path, cli, demo, demo_index, tiny_model):
    assert cli("export-vectors", demo_index, "--out", tmp_path / "v.parquet", "--json").json["dimension"] == 32
    table = pyarrow.parquet.read_table(tmp_path / "v.parquet").to_pydict()
    assert table["id"] == [row["id"] for row in read_jsonl(demo["corpus"])]

    def bring_in(vectors):
        np.save(tmp_path / "v.npy", vectors)
        return cli(
            "index", demo["corpus"], "--vectors", tmp_path / "v.npy", "--model", tiny_model, "--out", tmp_path / "i"
        )

    vectors = np.array(table["vector"], dtype=np.float16)
    assert "shape (199, 32)" in bring_in(vectors[1:]).err
    assert "not what" in bring_in(-vectors).err
    assert (
        f"'{table['id'][50]}', is all zeros or holds NaN"
        in bring_in(np.where(np.arange(200)[:, None] == 50, np.nan, vectors)).err
    )
    assert "not a whole .npy" in bring_in(np.array([{}], dtype=object)).err
    assert bring_in(vectors).code == 0
    np.testing.assert_allclose(
        Index.open(tmp_path / "i").vectors(range(200)), Index.open(demo_index).vectors(range(200)), atol=1e-3
    )


@given(
    st.lists(st.lists(st.sampled_from(["salt", "wool", "ship", "town"]), max_size=6), min_size=1, max_size=12).filter(
        any
    )
)
def test_streamed_postings_equal_those_of_bm25s(tmp_path_factory, texts):
    folder, reference = tmp_path_factory.mktemp("bm25"), bm25s.BM25(k1=0.9, b=0.4, method="lucene")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(postings, "_BLOCK", 5)
        postings.write_lexicon(folder, (Document("d", " ".join(text)) for text in texts), Bm25Settings())
    reference.index(texts, show_progress=False)
    terms = [term for text in texts for term in text][:4]
    ours = Lexicon.load(folder, Analyzer("english"), may_bound=False).match(terms)
    np.testing.assert_allclose(ours.of(np.arange(len(texts))), reference.get_scores(terms), rtol=1e-5)
