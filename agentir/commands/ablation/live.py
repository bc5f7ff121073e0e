"""Scores cells by running a live agent on the test questions."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from agentir.commands.ablation.grid import Cell
from agentir.commands.ablation.work import Workshop
from agentir.commands.environments import open_environment
from agentir.commands.rollouts import LiveRun, check_complete
from agentir.errors import AgentIRError
from agentir.evaluation.live import QuestionScore, summarize_scores
from agentir.evaluation.replay import EpisodeScore, score_results
from agentir.formats.questions import read_questions
from agentir.llm.account import Account
from agentir.records import Episode, Question


class Played(NamedTuple):
    episodes: list[Episode]
    scores: list[EpisodeScore]
    questions: list[QuestionScore]
    summary: dict[str, Any]


def live_questions(workshop: Workshop, trains: bool) -> list[Question]:
    """Those of the test logs where cells are trained, so that no model has seen them."""
    config, ids = workshop.config, {document.source_id for document in workshop.corpus.documents}
    if trains:
        questions = list({episode.question.id: episode.question for episode in workshop.split.test}.values())
    elif config.test_questions:
        questions = read_questions(config.test_questions, config.test_qrels, ids)
    else:
        questions = read_questions(config.questions, config.qrels, ids) if config.questions else []
    if not (questions := [question for question in questions if question.gold_ids][: config.agent.limit]):
        raise AgentIRError("A live grid needs questions with gold ids. Give --questions.")
    return questions


def play(workshop: Workshop, cell: Cell, questions: list[Question], account: Account, out: Path) -> Played:
    if cell.retriever:
        source, config = workshop.searchable(cell)
    else:
        source, config = workshop.index(None).path, cell.settings(workshop.config)
    with open_environment(source, account, config) as environment:
        run = LiveRun(environment, account, config)
        rollouts, summary = run.run(questions, folder := out / "live" / run.setup_key)
    check_complete(rollouts, summary)
    marks = msgspec.convert(summary["per_question"], list[QuestionScore])
    episodes = [Episode(r.trajectory, r.question, dict.fromkeys(r.question.gold_ids, 1.0)) for r in rollouts]
    scores = []
    for episode, mark in zip(episodes, marks, strict=True):
        results = [[hit.source_id for hit in (*step.hits, *step.opened)] for step in episode.trajectory.steps]
        scores.append(msgspec.structs.replace(score_results(results, episode), recall=mark.recall))
    return Played(episodes, scores, marks, summarize_scores(marks) | {"folder": folder.relative_to(out).as_posix()})
