import pytest
from helpers import chat_episode, write_jsonl

import agentir
from agentir import SearchRequest
from agentir.encoders.pretrained import PretrainedEncoder

HITS = [{"docid": "1", "title": "[bold]One"}]


def test_shows_the_exact_input_and_what_was_cut(tmp_path, cli, tiny_model):
    reasoning = "salt " * 30 + "river " * 57
    log = write_jsonl(tmp_path / "log.jsonl", [chat_episode("Q?", (reasoning, "tower", HITS))])
    command = ["inspect", log, "--model", tiny_model, "--set", "encoder.query_prefix=town "]
    (step,) = cli(*command, "--json").json["episode"]["steps"]
    assert step["encoder_input"] == "town Reasoning: " + "river " * 55 + "river\n\nQuery: tower"
    assert step["cut_reasoning"] == "salt " * 30 + "river "
    assert all(text in cli(*command).out for text in ("Cut from the reasoning", "[bold]One"))


@pytest.mark.parametrize("folder", ["demo_index", "demo_run"])
def test_the_inputs_shown_are_those_that_search_sends(tmp_path, monkeypatch, request, cli, folder):
    path = request.getfixturevalue(folder)
    log = write_jsonl(tmp_path / "log.jsonl", [chat_episode("Which ship?", ("A salt town.", "tower", HITS))])
    (step,) = cli("inspect", log, "--index", path, "--json").json["episode"]["steps"]
    sent, encode = [], PretrainedEncoder._encode_for_search
    monkeypatch.setattr(
        PretrainedEncoder, "_encode_for_search", lambda self, some: sent.extend(some) or encode(self, some)
    )
    agentir.load(path, mode="dense").search([SearchRequest("tower", "A salt town.", "Which ship?")])
    assert [part["text"] for part in step["encoder_inputs"]] == sent
    assert (step["encoder_input"], len(sent)) == (sent[0], 1 if folder == "demo_index" else 4)


def test_flags_repeats_and_missing_reasoning(tmp_path, cli, tiny_model):
    looping = chat_episode("Q?", ("", "river", HITS), ("", "River!", []), ("", "town", HITS), id="loop")
    log = write_jsonl(tmp_path / "log.jsonl", [chat_episode("Q?", ("", "a", []), ("", "b", [])), looping])
    result = cli("inspect", log, "--model", tiny_model, "--episode", "loop", "--json").json
    assert [step["flags"] for step in result["episode"]["steps"]] == [{}, {"repeated_query": 1}, {"repeated_hits": 1}]
    assert result["flags"] == {"repeated_query": 1, "repeated_hits": 1, "no_reasoning": True}
    shown = cli("inspect", log, "--model", tiny_model, "--episode", "2").out
    assert "repeats the query of step 1" in shown
    assert "carries no reasoning" in shown
    assert "from 1 to 2" in cli("inspect", log, "--episode", "3").err


def test_index_shows_hits_with_and_without_reasoning_and_marks_gold(cli, demo, demo_index):
    options = ["--index", demo_index, "--questions", demo["questions"], "--mode", "bm25", "-k", "2"]
    for number in range(20, 30):
        episode = cli("inspect", demo["logs"], *options, "--episode", number, "--json").json["episode"]
        if not episode["correct"]:
            break
    vague = episode["steps"][1]
    assert episode["gold_ids"][1] in [hit["id"] for hit in vague["with_reasoning"] if hit["gold"]]
    assert episode["gold_ids"][1] not in [hit["id"] for hit in vague["without_reasoning"]]
