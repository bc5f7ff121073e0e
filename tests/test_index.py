import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import make_tiny_model, read_jsonl, snapshot, write_jsonl
from sentence_transformers import SentenceTransformer

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.encoders.pretrained import PretrainedEncoder
from agentir.index import shards
from agentir.index.index import Index
from agentir.util.outputs import claim_folder


@pytest.fixture
def index(tmp_path, demo_index):
    return shutil.copytree(demo_index, tmp_path / "index")


def ids(folder, query="River", **options):
    return [hit.id for hit in agentir.load(folder, **options).search([SearchRequest(query)], k=500)[0]]


def test_only_new_texts_are_encoded(tmp_path, cli, demo, index, tiny_model):
    assert cli("index", demo["corpus"], "--out", index, "--json").json["encoded"] == 0
    rows = read_jsonl(demo["corpus"])
    changed = [
        {"id": "new", "text": "A new river."},
        {**rows[1], "text": "Changed."},
        {**rows[2], "id": "renamed"},
        *rows[3:],
    ]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", changed)
    result = cli("index", corpus, "--out", index, "--json").json
    assert (result["documents"], result["encoded"]) == (200, 2)

    agentir.build_index(corpus, out=tmp_path / "fresh", model=tiny_model)
    assert set(ids(index)) == {row["id"] for row in changed}
    np.testing.assert_allclose(
        Index.open(index).vectors(range(200)), Index.open(tmp_path / "fresh").vectors(range(200)), atol=1e-2
    )


def test_another_model_reuses_nothing(tmp_path, demo, index):
    other = make_tiny_model(tmp_path / "other", "river", seed=1)
    assert agentir.build_index(demo["corpus"], out=index, model=other)["encoded"] == 200
    assert len(list(index.glob("vectors-*"))) == 1


def test_interrupted_build_keeps_the_old_index_and_resumes(tmp_path, monkeypatch, index):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"id": str(n), "text": f"river {n}"} for n in range(30)])
    before, encode = ids(index), PretrainedEncoder.encode_documents

    def dies_in_third_shard(self, documents, on_batch):
        if documents[0].id == "20":
            raise KeyboardInterrupt
        return encode(self, documents, on_batch)

    monkeypatch.setattr(shards, "SHARD_DOCUMENTS", 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PretrainedEncoder, "encode_documents", dies_in_third_shard)
        agentir.build_index(corpus, out=index)
    assert ids(index) == before
    assert agentir.build_index(corpus, out=index)["encoded"] == 10


@pytest.mark.parametrize("pattern", ["vectors-*", "documents-*", "catalog-*/places*", "bm25-*/data*", "index.json"])
def test_half_zeroed_file_is_refused_and_then_rebuilt(demo, index, pattern, tiny_model):
    before, (path,) = ids(index), index.glob(pattern)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(AgentIRError, match="damaged"):
        ids(index)
    encoded = agentir.build_index(demo["corpus"], out=index, model=tiny_model)["encoded"]
    assert encoded == (200 if pattern == "vectors-*" else 0)
    assert ids(index) == before


def test_other_model_of_the_same_width_is_refused(tmp_path, demo_index):
    with pytest.raises(AgentIRError, match="does not match the vectors"):
        agentir.load(demo_index, model=make_tiny_model(tmp_path, "river", seed=1))


def test_index_remembers_the_pooling_it_was_given(tmp_path, demo, demo_index, tiny_model):
    agentir.build_index(demo["corpus"], out=tmp_path, model=tiny_model, encoder={"pooling": "lasttoken"})
    assert ids(tmp_path, mode="dense") != ids(demo_index, mode="dense")
    assert agentir.build_index(demo["corpus"], out=tmp_path)["encoded"] == 0


def test_a_model_that_truncates_its_vectors_is_searched_at_that_width(tmp_path, demo, demo_index, tiny_model):
    SentenceTransformer(tiny_model, truncate_dim=8).save(str(tmp_path / "short"))
    agentir.build_index(demo["corpus"], out=tmp_path / "index", model=tmp_path / "short")
    index = Index.open(tmp_path / "index")
    expected = SentenceTransformer(str(tmp_path / "short")).encode(
        index.documents[0].content, normalize_embeddings=True
    )
    np.testing.assert_allclose(index.vectors([0])[0], expected, atol=2e-2)
    assert (len(expected), len(ids(tmp_path / "index"))) == (8, 200)
    with pytest.raises(AgentIRError, match="does not match"):
        agentir.load(demo_index, model=tmp_path / "short")


def test_newer_format_is_refused_with_the_cause(index):
    manifest = index / "index.json"
    manifest.write_text(manifest.read_text().replace("index.v4", "index.v9"))
    with pytest.raises(AgentIRError, match=r"agentir.index.v9.*upgrade"):
        agentir.load(index)


def test_second_writer_is_refused(demo, index):
    with claim_folder(index, "index"), ThreadPoolExecutor(1) as pool:
        refusal = pool.submit(agentir.build_index, demo["corpus"], out=index).exception()
    assert "Another agentir process" in str(refusal)


def test_folder_with_a_users_files_is_left_alone(tmp_path, demo, tiny_model):
    (tmp_path / "index.json").write_text("{}")
    with pytest.raises(AgentIRError, match="new or empty folder"):
        agentir.build_index(demo["corpus"], out=tmp_path, model=tiny_model)
    assert snapshot(tmp_path) == {tmp_path / "index.json": b"{}"}


def test_tuned_query_tower_indexes_documents_with_its_base(tmp_path, demo, demo_run, demo_index):
    agentir.build_index(demo["corpus"], out=tmp_path / "new", model=demo_run / "model")
    assert Index.open(tmp_path / "new").stored.manifest.encoding == Index.open(demo_index).stored.manifest.encoding
    assert ids(tmp_path / "new", model=demo_run / "model") == ids(demo_run) != ids(demo_index)
