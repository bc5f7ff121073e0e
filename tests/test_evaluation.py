import math

import ir_measures
import numpy as np
import pytest
from helpers import chat_episode, index_texts, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from agentir import compare
from agentir.evaluation.intervals import bootstrap_interval
from agentir.evaluation.metrics import (
    episode_gain,
    episode_recall,
    new_evidence_recall,
    searches_to_complete,
    step_recall,
)
from agentir.evaluation.splits import hold_out, question_key
from agentir.records import Episode, Hit, Question, Step, Trajectory

IDS = st.sampled_from("abcdefgh")
CORPUS = {"1": "salt " * 12, "2": "salt tower", "3": "wool", "4": "slate"}


@pytest.fixture(scope="module")
def index(tmp_path_factory, tiny_model):
    """Document 1 is split into three passages."""
    return index_texts(tmp_path_factory.mktemp("passages"), CORPUS, tiny_model, passages={"words": 4})


def test_worked_example():
    results, evidence = [["x", "a", "a"], [], ["b", "a"], ["c"]], ["a", "b"]
    assert [episode_recall(results[:n], evidence) for n in range(4)] == [0, 0.5, 0.5, 1]
    assert (searches_to_complete(results, evidence), searches_to_complete(results[:2], evidence)) == (3, None)
    assert episode_gain(results, evidence) == pytest.approx((1 / math.log2(3) + 1) / 2)


@given(st.lists(st.lists(IDS, min_size=1), min_size=1), st.sets(IDS, min_size=1))
def test_recall_agrees_with_trec_eval(results, evidence):
    run = {"q": {found: 1.0 for result in results for found in result}}
    reference = ir_measures.calc_aggregate([ir_measures.SetR], {"q": dict.fromkeys(evidence, 1)}, run)
    assert episode_recall(results, evidence) == pytest.approx(reference[ir_measures.SetR])
    assert (searches_to_complete(results, evidence) is not None) == (episode_recall(results, evidence) == 1)


@given(st.lists(IDS, unique=True), st.sets(IDS, min_size=1), st.integers(1, 6))
def test_step_recall_is_the_larger_of_trec_evals_precision_and_recall(found, missing, k):
    run = {"q": {key: -float(rank) for rank, key in enumerate(found)}}
    reference = ir_measures.calc_aggregate(
        [ir_measures.P @ k, ir_measures.R @ k], {"q": dict.fromkeys(missing, 1)}, run
    )
    assert step_recall(found, missing, k) == pytest.approx(max(reference.values()))


def test_new_evidence_recall_is_pooled():
    assert new_evidence_recall([[["a"], ["b"]], [["x"]], [["y"]]], [{"a", "b", "c"}, {"d"}, set()]) == 0.5
    assert new_evidence_recall([[["a"]]], [set()]) is None


@pytest.mark.parametrize("obeys_exclude", [False, True])
def test_step_recall_leaves_out_what_the_log_had_shown(obeys_exclude):
    histories = []

    class InOrder:
        def search(self, requests, *, k):
            histories.extend([hit.id for hit in request.seen] for request in requests)
            return [[Hit(key) for key in "axbyc" if not (obeys_exclude and key in r.exclude)][:k] for r in requests]

    def episode(gold, *shown):
        steps = tuple(Step("query", hits=tuple(map(Hit, hits))) for hits in shown)
        return Episode(Trajectory(gold, gold, steps=steps), Question(gold, gold), dict.fromkeys(gold, 1.0))

    # With k=2, the first episode's searches find a of abc, b of bc and c of c. Its last has nothing to find.
    episodes = [episode("abc", "a", "xb", "c", ""), episode("y", "")]
    row = compare({"mine": InOrder()}, episodes, k=2, training=[episode("bc")])["mine"]
    assert row["step_recall"] == pytest.approx(((1 / 2 + 1 / 2 + 1) / 3 + 0) / 2)
    assert (row["recall"], row["new_evidence_recall"]) == (pytest.approx(1 / 6), 0.5)
    assert ["a", "x", "b", "c"] in histories
    assert row["step_interval"] == [0, 1]


def test_interval_resamples_questions_and_not_episodes():
    values, questions = np.random.default_rng(0).normal(size=400).tolist(), [str(n) for n in range(400)]
    low, high = bootstrap_interval(values, questions)
    assert high - low == pytest.approx(2 * 1.96 * np.std(values) / 20, rel=0.1)
    assert bootstrap_interval(values * 9, questions * 9) == pytest.approx((low, high))


@given(st.lists(st.integers(0, 30), min_size=1), st.floats(0.01, 0.99))
def test_no_question_falls_on_both_sides(numbers, share):
    episodes = [
        Trajectory(str(n), f"Q {number}?" if n % 2 else f"q {number}", str(n)) for n, number in enumerate(numbers)
    ]
    kept, held = hold_out(episodes, question_key, share, "salt")
    assert not {numbers[int(e.id)] for e in kept} & {numbers[int(e.id)] for e in held}
    assert len(kept) + len(held) == len(episodes)
    assert kept
    assert bool(held) == (len(set(numbers)) > 1)


def test_replay_scores_whole_documents_and_counts_failures(tmp_path, cli, index):
    questions = [
        {"id": "q", "question": "A?", "gold_ids": ["1", "3"]},
        {"id": "r", "question": "B?", "gold_ids": ["4"]},
    ]
    episodes = [
        chat_episode("A?", ("", "salt", []), ("", "slate", []), ("", "wool", []), agent="x"),
        chat_episode("A?", ("", "salt", []), agent="x"),
        chat_episode("B?", ("", "nothing matches", []), agent="y"),
        chat_episode("B?", reply="No search.", agent="y"),
        chat_episode("Not among the questions", ("", "salt", [])),
    ]
    logs, gold = write_jsonl(tmp_path / "l.jsonl", episodes), write_jsonl(tmp_path / "q.jsonl", questions)
    command = ["eval", index, "--logs", logs, "--questions", gold, "--mode", "bm25"]
    result = cli(*command, "--json").json
    assert (result["recall"], result["complete"], result["searches_to_complete"]) == (0.375, 0.25, 3)
    assert {agent: scores["recall"] for agent, scores in result["agents"].items()} == {"x": 0.75, "y": 0}
    assert result["evidence"] == {"gold": 4, "log": 0, "unscored": 1}
    assert "37.5" in cli(*command).out


def test_beir_credits_a_document_once_and_keeps_queries_with_no_hits(tmp_path, cli, index):
    write_jsonl(tmp_path / "queries.jsonl", [{"_id": "1", "text": "salt"}, {"_id": "9", "text": "nothing matches"}])
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n1\t2\t1\n9\t3\t1\n")
    command = ["eval", index, "--beir", tmp_path, "--mode", "bm25", "--json"]
    result = cli(*command).json
    assert (result["nDCG@10"], result["recall"], result["skip_own_id"]) == (
        pytest.approx(0.5 / math.log2(3)),
        0.5,
        False,
    )
    result = cli(*command, "--skip-own-id").json
    assert (result["nDCG@10"], result["skip_own_id"]) == (0.5, True)
