"""From logs and questions to episodes, split for training and testing."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentir.errors import AgentIRError
from agentir.evaluation.comparison import has_mostly_gold, scorable
from agentir.evaluation.splits import QuestionKeys, apart_from, split
from agentir.formats.questions import add_judgements, read_qrels, read_questions, unrelated_judgements
from agentir.index.index import Index
from agentir.logs.episodes import JoinedLog, join_log, read_joined, read_log
from agentir.logs.join import QuestionFinder, QuestionSet
from agentir.records import PRACTICE, Document, Episode, Question
from agentir.settings import Inputs
from agentir.synth.evidence import with_evidence
from agentir.util.progress import log
from agentir.util.text import normalize

_MOST_HELD_OUT = 1000  # episodes, which show a gain of under two points


@dataclass(frozen=True)
class Split:
    train: list[Episode]
    test: list[Episode]
    summary: dict[str, Any]


class Questions(NamedTuple):
    """Either list is empty where the inputs name no file for it."""

    train: list[Question]
    test: list[Question]


def read_all_questions(inputs: Inputs, corpus_ids: Container[str] | None) -> Questions:
    """`test_questions` and `test_qrels` each default to the training file."""
    test_source = inputs.test_questions or (inputs.questions if inputs.test_qrels else None)
    if (inputs.qrels and not (inputs.questions or test_source)) or (inputs.test_qrels and not test_source):
        raise AgentIRError("Judgements need their questions. Give --questions too.")
    if not test_source:
        return Questions(read_questions(inputs.questions, inputs.qrels, corpus_ids) if inputs.questions else [], [])
    if inputs.test_qrels:
        train = read_questions(inputs.questions, inputs.qrels, corpus_ids) if inputs.questions else []
        test = read_questions(test_source, inputs.test_qrels, corpus_ids)
        judged = read_qrels(inputs.test_qrels)
        return Questions(train, [question for question in test if inputs.test_questions or question.id in judged])

    train_by_id = _by_id(inputs.questions, corpus_ids)
    test_by_id = _by_id(test_source, corpus_ids)
    if inputs.qrels:
        qrels = read_qrels(inputs.qrels, corpus_ids)
        # Where both files use an id for different questions, its judgements are the training question's.
        shared = {key for key in test_by_id if key not in train_by_id or train_by_id[key].text == test_by_id[key].text}
        judges_train = add_judgements(train_by_id, qrels)
        judges_test = add_judgements(test_by_id, {key: qrels[key] for key in shared & qrels.keys()})
        if not (judges_train or judges_test):
            raise unrelated_judgements(inputs.qrels, inputs.questions or test_source)
    return Questions(list(train_by_id.values()), list(test_by_id.values()))


def read_logs(inputs: Inputs, documents: Sequence[Document]) -> JoinedLog:
    """All of `logs`, for the commands that make no split."""
    questions = read_all_questions(inputs, source_ids(documents)).train
    return read_joined(inputs.logs, QuestionSet(questions) if questions else None, documents, inputs.read)


def read_split(inputs: Inputs, documents: Sequence[Document], test_share: float, seed: int) -> Split:
    """Test on the test logs, else on the episodes of the test questions, else on a share of the questions."""
    questions = read_all_questions(inputs, source_ids(documents))
    train_set, test_set = (QuestionSet(each) if each else None for each in questions)
    logs = read_log(inputs.logs, documents, inputs.read)
    summary: dict[str, Any] = {}
    if inputs.test_logs:
        test_logs = read_log(inputs.test_logs, documents, inputs.read)
        both = [*logs.trajectories, *test_logs.trajectories]
        joined = join_log(logs, QuestionFinder([train_set], both))
        joined_test = join_log(test_logs, QuestionFinder([test_set or train_set], both))
        test = joined_test.episodes
        summary["test_logs"] = joined_test.summary
    elif test_set:
        joined = join_log(logs, QuestionFinder([test_set, train_set], logs.trajectories))
        test = [episode for episode, found in zip(joined.episodes, joined.found_in, strict=True) if found is test_set]
    else:
        joined = join_log(logs, QuestionFinder([train_set]))
        share = min(test_share, _MOST_HELD_OUT / len(joined.episodes))
        test = split(joined.episodes, test_share=share, seed=seed)[1]

    known = {normalize(question.text) for question in (*questions.train, *questions.test)}
    keys = QuestionKeys((episode.trajectory for episode in joined.episodes + test), known if test_set else ())
    tested = {keys(episode.trajectory) for episode in test}
    train = apart_from(test, joined.episodes, keys)
    left_out = len(joined.episodes) - len(train)
    if inputs.test_logs and left_out:
        log.warning(
            "Left %d episode(s) out of training: their questions or conversations are in the test logs.", left_out
        )
    trained = len({keys(episode.trajectory) for episode in train})
    if trained < 2 or not test:
        raise AgentIRError(
            f"The logs leave {trained} question(s) for training and validation, and {len(tested)} for testing. "
            "Give logs of at least three different questions, with none on both sides."
        )
    sizes = {"train_episodes": len(train), "train_questions": trained, "test_questions": len(tested)}
    return Split(train, test, {"logs": joined.summary, **summary, **sizes})


def read_test_logs(inputs: Inputs, documents: Sequence[Document]) -> Split:
    """Make the split of a run that has no logs to train on."""
    if not inputs.test_logs:
        return Split([], [], {})
    questions = read_all_questions(inputs, source_ids(documents)).test
    test = read_joined(inputs.test_logs, QuestionSet(questions) if questions else None, documents, inputs.read)
    asked = QuestionKeys(episode.trajectory for episode in test.episodes).all()
    return Split([], test.episodes, {"test_logs": test.summary, "test_questions": len(asked)})


def scored_episodes(episodes: Sequence[Episode], index: Index) -> tuple[list[Episode], dict[str, int]]:
    """The episodes that can be scored, and a count by kind of evidence."""
    scored = scorable(episodes if has_mostly_gold(episodes) else with_evidence(episodes, index))
    sources = Counter(episode.source for episode in scored)
    counts = {"gold": sources["gold"], "log": sources["log"], "unscored": len(episodes) - len(scored)}
    return scored, counts | {source: sources[source] for source in ("judge", PRACTICE) if sources[source]}


def source_ids(documents: Sequence[Document]) -> set[str]:
    return {document.source_id for document in documents}


def _by_id(source: str | None, corpus_ids: Container[str] | None) -> dict[str, Question]:
    return {question.id: question for question in read_questions(source, None, corpus_ids)} if source else {}
