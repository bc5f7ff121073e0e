"""From logs and questions to episodes with evidence, split for training and testing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.evaluation.splits import hold_out, question_key
from agentir.formats.join import QuestionBook
from agentir.formats.logs.reader import LogReader
from agentir.formats.matching import HitMatcher
from agentir.formats.questions import read_questions
from agentir.index.index import Index
from agentir.records import Document, Episode
from agentir.synth.evidence import infer_evidence
from agentir.util.progress import log, progress_bar


@dataclass(frozen=True)
class Split:
    train: list[Episode]
    test: list[Episode]
    summary: dict[str, Any]


def read_book(questions: str | None, qrels: str | None, documents: Sequence[Document]) -> QuestionBook | None:
    if qrels and not questions:
        raise AgentIRError("Judgements need their questions. Give --questions too.")
    return QuestionBook(read_questions(questions, qrels, {doc.source_id for doc in documents})) if questions else None


def read_episodes(
    logs: Sequence[str], books: Sequence[QuestionBook | None], documents: Sequence[Document], config: Config
) -> tuple[list[Episode], dict[str, Any]]:
    """Read logs, match their hits to the corpus, and join each episode to the first book that has its question."""
    if not logs:
        raise AgentIRError("There are no logs. Give --logs a file, a folder or a glob.")
    reader, matcher, given = LogReader(logs, config.read), HitMatcher(documents), [book for book in books if book]
    episodes, unjoined = [], 0
    for trajectory in reader:
        book = next((book for book in given if book.find(trajectory)), None)
        unjoined += book is None
        episodes.append((book or QuestionBook([])).join(matcher.match(trajectory)))
    if given and unjoined == len(episodes):
        raise AgentIRError(
            f"No episode in {', '.join(logs)} is about one of the given questions. "
            "Episodes join by question_id, or else by the question's text; check that the files belong together."
        )
    summary = reader.summary() | matcher.summary() | {"without_question": unjoined if given else 0}
    if summary["match_rate"] is not None:
        log.info(
            "Read %d episodes; %.0f%% of their hits are in the corpus.", len(episodes), 100 * summary["match_rate"]
        )
    if not summary["with_reasoning"]:
        log.warning("%s: no search has reasoning, so only the queries can be used.", ", ".join(logs))
    return episodes, summary


def read_split(config: Config, documents: Sequence[Document]) -> Split:
    """Test on the test logs, else on the episodes of the test questions, else on a share of the questions."""
    book = read_book(config.questions, config.qrels, documents)
    test_book = read_book(config.test_questions, config.test_qrels, documents)
    summary: dict[str, Any] = {}
    if config.test_logs:
        train, summary["logs"] = read_episodes(config.logs, [book], documents, config)
        test, summary["test_logs"] = read_episodes(config.test_logs, [test_book or book], documents, config)
    elif test_book:
        train, summary["logs"] = read_episodes(config.logs, [test_book, book], documents, config)
        test = [episode for episode in train if test_book.find(episode.trajectory)]
    else:
        train, summary["logs"] = read_episodes(config.logs, [book], documents, config)
        test = hold_out(train, _key, config.eval.test_share, f"test {config.seed}")[1]

    tested = set(map(_key, test))
    kept = [episode for episode in train if _key(episode) not in tested]
    if config.test_logs and len(kept) < len(train):
        log.warning("Left %d episode(s) out of training: their questions are in the test logs.", len(train) - len(kept))
    questions = len(set(map(_key, kept)))
    if questions < 2 or not test:
        raise AgentIRError(
            f"The logs leave {questions} question(s) for training and validation, and {len(tested)} for testing. "
            "Give logs of at least three different questions, with none on both sides."
        )
    summary |= {"train_episodes": len(kept), "train_questions": questions}
    return Split(kept, test, summary)


def with_evidence(episodes: Sequence[Episode], index: Index, labels: str) -> list[Episode]:
    """Infer evidence from the log wherever `labels` asks for it: `auto` does so only where there is no gold."""
    labelled = []
    with progress_bar("Finding evidence", len(episodes), "episodes") as bar:
        for episode in episodes:
            infer = labels == "log" or (labels == "auto" and not episode.evidence)
            labelled.append(infer_evidence(episode, index) if infer else episode)
            bar.update()
    return labelled


def scorable(episodes: Sequence[Episode], index: Index) -> tuple[list[Episode], dict[str, int]]:
    """The episodes that can be scored, and a count by kind of evidence. Gold stands alone where most have it."""
    mostly_gold = 2 * sum(bool(episode.evidence) for episode in episodes) >= len(episodes)
    scored = [
        episode for episode in with_evidence(episodes, index, "gold" if mostly_gold else "auto") if episode.evidence
    ]
    if not scored:
        raise AgentIRError("No test episode has gold documents or shows any evidence. Give --questions with gold_ids.")
    sources = Counter(episode.source for episode in scored)
    return scored, {"gold": sources["gold"], "log": sources["log"], "unscored": len(episodes) - len(scored)}


def _key(episode: Episode) -> str:
    return question_key(episode.trajectory)
