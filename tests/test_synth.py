import json

import pytest
from helpers import chat_episode, index_texts, read_jsonl, snapshot, tool_call, write_jsonl

import agentir
from agentir import AgentIRError
from agentir.formats.rows import RowSource
from agentir.records import Document, Episode, Hit, Pool, Question, Step, Trajectory
from agentir.settings import SynthSettings
from agentir.synth.labels import make_label

TEXTS = {
    "ship": "The cargo steamer was launched by Kelwick Shipworks.",
    "yard": "Dunmoor slipways employ copper riveters near Farholm harbour.",
    "yard-copy": "Dunmoor slipways employ copper riveters near Farholm harbour.",
    "decoy": "Seabirds nest on chalk cliffs during spring.",
    **{f"filler{number}": f"A port town of {number} people." for number in range(60)},
}


@pytest.fixture(scope="module")
def index(tmp_path_factory, tiny_model):
    return index_texts(tmp_path_factory.mktemp("synth"), TEXTS, tiny_model)


@pytest.fixture
def label(tmp_path, index):
    def call(episodes, gold=None, **synth):
        questions = [{"id": text, "question": text, "gold_ids": ids} for text, ids in (gold or {}).items()]
        result = agentir.synthesize(
            logs=write_jsonl(tmp_path / "logs.jsonl", episodes),
            questions=write_jsonl(tmp_path / "questions.jsonl", questions) if questions else None,
            index=index,
            out=tmp_path / "rows.jsonl",
            synth=synth,
        )
        return list(RowSource(str(tmp_path / "rows.jsonl"))), result

    return call


TWO_HOPS = chat_episode("Q?", ("First.", "cargo steamer launched", []), ("Then.", "copper slipways harbour", []))
GOLD = {"Q?": ["ship", "yard"]}


def test_oracle_tells_which_gold_document_each_step_was_after(tmp_path, label):
    rows, result = label([TWO_HOPS], GOLD)
    assert [max(row.positives, key=row.positives.get) for row in rows] == ["ship", "yard"]
    assert result["sources"] == {"gold:local": 2}
    for row in rows:
        assert sum(row.positives.values()) == pytest.approx(1, abs=1e-3)
        assert len(row.negatives) == 7
    assert (tmp_path / "rows.jsonl").read_text().count("First.") == 1


def test_gold_and_its_copies_are_never_negatives(label):
    rows, _ = label([TWO_HOPS], GOLD, pool=100, negatives=100)
    assert [set(TEXTS) - set(row.negatives) for row in rows] == [{"ship", "yard", "yard-copy"}] * 2


def test_negatives_are_the_oracles_last(label):
    every = label([TWO_HOPS], GOLD, negatives=100)[0][0].negatives
    assert len(every) in (47, 48)  # the pool of 50, less the gold and perhaps its copy
    assert label([TWO_HOPS], GOLD)[0][0].negatives == every[-7:]


def test_step_after_both_documents_has_two_weighted_positives(label):
    both = chat_episode("Q?", ("", "cargo steamer copper harbour", []))
    assert set(label([both], GOLD)[0][0].positives) == {"ship", "yard"}
    assert list(label([both], GOLD, positives=1)[0][0].positives.values()) == [1]


def test_labels_aim_at_the_evidence_that_is_still_missing(label):
    episode = chat_episode(
        "Q?",
        ("", "cargo steamer", [{"docid": "ship"}]),
        ("", "steamer launched", [{"docid": "yard"}]),
        ("", "steamer", []),
    )
    first, second, last = (row.positives for row in label([episode], GOLD)[0])
    assert (list(first), first["yard"] > 0.4) == (["ship", "yard"], True)
    assert (second, next(iter(last))) == ({"yard": 1}, "ship")  # with nothing missing, the label is DR-Synth's
    assert [next(iter(row.positives)) for row in label([episode], GOLD, aim="step")[0]] == ["ship"] * 3


def test_evidence_that_a_grep_surfaced_outranks_the_llms_first_choice():
    step = Step("copper", hits=(Hit("yard"),), arguments="copper")
    episode = Episode(Trajectory("e", steps=(step,)), Question("q", "Q?"), {"ship": 1.0, "yard": 1.0})
    pool = Pool(episode, 0, tuple(Document(key, TEXTS[key]) for key in ("ship", "decoy", "yard")))
    for scores in ([0, -20, -10], [0, -10, -20]):
        assert make_label(pool, scores, "llm", SynthSettings(aim="step")).positives == {"yard": 1}


def test_skips_are_counted_by_reason(label):
    episodes = [
        TWO_HOPS | {"correct": True},
        TWO_HOPS | {"correct": False},
        TWO_HOPS,
        chat_episode("Q?", ("", "", []), correct=True),
        chat_episode("Other?", ("", "steamer", []), correct=True),
    ]
    _, result = label(episodes, GOLD, correct_only=True, labels="gold")
    assert result["rows"] == 2
    assert result["skipped"] == {"wrong_answer": 2, "outcome_unknown": 2, "empty_query": 1, "no_gold": 1}
    assert label(episodes, GOLD, labels="gold")[1]["rows"] == 6


SHOWN = ("", "something vague", [{"docid": "decoy"}, {"docid": "yard"}])


def opening(document):
    episode = chat_episode("Which?", SHOWN)
    episode["messages"].insert(
        -1, {"role": "assistant", "tool_calls": [tool_call("get_document", {"docid": document})]}
    )
    return episode


@pytest.mark.parametrize(
    "episode",
    [
        opening("yard"),
        chat_episode("Which?", SHOWN, reply="See [yard]."),
        chat_episode("Which?", SHOWN, reply="So riveters work at Dunmoor, close to Farholm."),
    ],
    ids=["opened", "cited", "picked-up"],
)
def test_without_gold_the_document_that_the_agent_used_is_the_positive(label, episode):
    (row,), _ = label([episode])
    assert (row.source, max(row.positives, key=row.positives.get)) == ("log:local", "yard")
    assert "decoy" not in row.relevant


def test_a_row_weighs_as_much_as_its_evidence_is_sure(label):
    cited = chat_episode("Which?", SHOWN, reply="See [yard].")
    best_hit = chat_episode("What?", ("", "nest", [{"docid": "decoy"}, {"docid": "yard"}]))
    rows, _ = label([TWO_HOPS, cited, best_hit], GOLD)
    assert [(row.weight, next(iter(row.positives))) for row in rows[1:]] == [(1, "yard"), (0.9, "yard"), (0.5, "decoy")]


def test_known_answer_points_to_its_document(label):
    episode = chat_episode("What is there in spring?", ("", "spring", []), answer="chalk cliffs")
    assert list(label([episode])[0][0].positives) == ["decoy"]


def test_hits_that_were_ignored_give_no_label(label):
    with pytest.raises(AgentIRError, match="no_evidence_in_log: 1"):
        label([chat_episode("Which?", SHOWN, reply="No idea.")])


def test_gold_and_log_labels_mix(label):
    assert label([TWO_HOPS, opening("yard")], GOLD)[1]["sources"] == {"gold:local": 2, "log:local": 1}


def test_given_index_is_not_changed_by_a_new_corpus(tmp_path, index):
    before = snapshot(index)
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"id": key, "text": TEXTS[key]} for key in ("yard", "decoy", "ship")])
    logs = write_jsonl(tmp_path / "l.jsonl", [opening("yard")])
    agentir.synthesize(logs=logs, corpus=corpus, index=index, out=tmp_path / "rows.jsonl")
    assert set(read_jsonl(tmp_path / "rows.jsonl")[0]["rows"][0]["negatives"]) == {"decoy", "ship"}
    assert snapshot(index) == before


@pytest.mark.parametrize("form", ["tevatron", "tevatron-ids"])
def test_tevatron_rows_round_trip(tmp_path, cli, label, index, tiny_model, form):
    rows, _ = label([TWO_HOPS], GOLD)
    out = tmp_path / "tevatron.jsonl"
    command = [
        "export",
        tmp_path / "rows.jsonl",
        "--format",
        form,
        "--index",
        index,
        "--model",
        tiny_model,
        "--out",
        out,
    ]
    assert cli(*command, "--json").json["rows"] == 2
    first = read_jsonl(out)[0]
    assert (
        first["query" if form == "tevatron" else "query_text"] == "Reasoning: First.\n\nQuery: cargo steamer launched"
    )
    back = RowSource(str(out))
    assert [(e.request.reasoning, e.request.query, e.negatives) for e in list(back)] == [
        (e.request.reasoning, e.request.query, e.negatives) for e in rows
    ]
    assert [next(iter(example.positives)) for example in list(back)] == ["ship", "yard"]
    assert ("ship" in [document.id for document in back.inline_documents()]) == (form == "tevatron")
    assert "--force" in cli(*command).err


def test_export_fits_queries_to_the_indexs_own_model(tmp_path, label, index):
    label([chat_episode("Q?", ("salt " * 200, "cargo steamer", []))], GOLD)
    agentir.export_rows(tmp_path / "rows.jsonl", format="tevatron-ids", index=index, out=tmp_path / "out.jsonl")
    assert 50 < read_jsonl(tmp_path / "out.jsonl")[0]["query_text"].count("salt") < 64


def test_export_loads_as_a_sentence_transformers_data_set(tmp_path, label, index, tiny_model):
    import datasets

    label([TWO_HOPS], GOLD)
    out = tmp_path / "st.jsonl"
    agentir.export_rows(tmp_path / "rows.jsonl", format="sentence-transformers", index=index, model=tiny_model, out=out)
    rows = datasets.Dataset.from_json(str(out), cache_dir=str(tmp_path))
    assert rows.column_names == ["anchor", "positive", *(f"negative_{number}" for number in range(1, 8))]
    assert list(rows["positive"]) == [TEXTS["ship"], TEXTS["yard"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"negatives": "abc"}, "Expected `array`, got `str`"),
        ({"positives": {}}, "length >= 1"),
        ({"positives": {"ship": -1}}, "> 0"),
        ({"step": 9}, "step 9 is not a search"),
        ({"positives": {"nope": 1}}, "the document 'nope' is not in the corpus"),
    ],
)
def test_bad_rows_are_located(tmp_path, label, index, change, message):
    label([TWO_HOPS], GOLD)
    line = json.loads((tmp_path / "rows.jsonl").read_text())
    line["rows"][0] |= change
    with pytest.raises(AgentIRError, match=f"bad.jsonl:1: .*{message}"):
        agentir.train(write_jsonl(tmp_path / "bad.jsonl", [line]), index=index, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_string_in_place_of_tevatron_positives_is_refused(tmp_path):
    path = write_jsonl(tmp_path / "r.jsonl", [{"query_text": "q", "positive_document_ids": "abc"}])
    with pytest.raises(AgentIRError, match="is a string, not a list"):
        list(RowSource(str(path)))
