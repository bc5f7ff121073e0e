"""The parts of `agentir run` that use a live agent in place of logs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentir.agent.store import Rollout
from agentir.commands.agent import compare_runs, live_run
from agentir.commands.corpus import Base
from agentir.commands.environments import retrieving
from agentir.commands.episodes import Split, read_episodes
from agentir.commands.rollouts import LiveRun, check_complete, check_live_settings
from agentir.commands.synth import save_labels
from agentir.commands.train import INDEX, MODEL, encoder_inputs
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.evaluation.splits import hold_out
from agentir.formats.join import QuestionBook
from agentir.formats.questions import read_questions
from agentir.index.index import Index
from agentir.llm.account import Account
from agentir.records import Document, Example, Question
from agentir.retrievers.retrievers import DenseRetriever
from agentir.synth.live import OracleRetriever
from agentir.synth.oracles import make_oracle
from agentir.util.progress import log
from agentir.util.text import normalize


def with_live_defaults(config: Config) -> Config:
    """As in the paper: an LLM oracle, and only correct rollouts."""
    return config.with_defaults({"synth": {"oracle": "llm", "correct_only": True}})


class LiveSynthesis:
    """Episodes are kept in a folder per set-up, so changing a setting never discards what has been paid for."""

    def __init__(self, config: Config, documents: Sequence[Document], out: Path) -> None:
        check_live_settings(config)
        if config.agent.tools != "search" or config.agent.command or config.agent.task != "answer":
            raise AgentIRError(
                "A live run labels searches. For other tools, use `agentir agent`, and give its folder as --logs."
            )
        self._config, self._out, self._folders = config, out, dict[str, Path]()
        self._train, self._test = _split_questions(config, {document.source_id for document in documents})

    def play(self, base: Base, account: Account) -> tuple[Split, dict[str, Any]]:
        """Label the training questions' episodes, and run the test questions with the untrained retriever."""
        examples, skipped = self._examples(base, account)
        labels = save_labels(examples, skipped, self._out / "rows.jsonl")
        self._run("untrained", live_run(base.index, account), self._test)
        summary: dict[str, Any] = {"train_episodes": len(self._train), "train_questions": len(self._train)}
        documents = base.index.documents
        train, summary["logs"] = read_episodes(
            [str(self._folders["training"])], [QuestionBook(self._train)], documents, self._config
        )
        test, summary["test_logs"] = read_episodes(
            [str(self._folders["untrained"])], [QuestionBook(self._test)], documents, self._config
        )
        return Split(train, test, summary), labels

    def compare(self, account: Account) -> dict[str, Any]:
        """Run the test questions again with the tuned retriever. A remote one can only be the baseline."""
        search = self._config.search.model_copy(update={"remote": None})
        tuned = self._config.model_copy(update={"model": str(self._out / MODEL), "search": search})
        self._run("tuned", live_run(Index(self._out / INDEX), account, tuned), self._test)
        folders = {name: folder.relative_to(self._out).as_posix() for name, folder in self._folders.items()}
        return compare_runs(self._folders["untrained"], self._folders["tuned"]) | {"folders": folders}

    def _examples(self, base: Base, account: Account) -> tuple[list[Example], Counter[str]]:
        config, first_stage = self._config, DenseRetriever(base.index, base.encoder, "query", cache={})
        oracle = make_oracle(first_stage, account)
        identity = [
            encoder_inputs(base, config),
            config.synth.model_dump(exclude={"correct_only"}, exclude_defaults=True),
            config.helper_identity(),
        ]

        def retriever_for(question: Question) -> OracleRetriever:
            return OracleRetriever(question, base.index, first_stage, oracle, config.synth)

        run = LiveRun(retrieving(base.index, retriever_for, f"{oracle.name} oracle", identity, config), account)
        examples, skipped = [], Counter[str]()
        for rollout in self._run("training", run, self._train):
            skipped.update(rollout.skipped_labels)
            if rollout.trajectory.correct or not config.synth.correct_only:
                examples += [label.example(rollout.trajectory, rollout.question.gold_ids) for label in rollout.labels]
            else:
                skipped["wrong_answer"] += len(rollout.labels)
        return examples, +skipped

    def _run(self, name: str, run: LiveRun, questions: Sequence[Question]) -> list[Rollout]:
        self._folders[name] = folder = self._out / "live" / f"{name}-{run.setup_key}"
        log.info("Live episodes (%s): %d questions, in %s.", name, len(questions), folder)
        rollouts, summary = run.run(questions, folder)
        check_complete(rollouts, summary)
        return rollouts


def _split_questions(config: Config, corpus_ids: set[str]) -> tuple[list[Question], list[Question]]:
    if not config.questions or config.test_logs:
        raise AgentIRError("A live run takes --questions, and optionally --test-questions, in place of logs.")
    questions = read_questions(config.questions, config.qrels, corpus_ids)[: config.agent.limit]
    if config.test_questions:
        test = read_questions(config.test_questions, config.test_qrels, corpus_ids)[: config.agent.limit]
    else:
        test = hold_out(questions, lambda q: normalize(q.text), config.eval.test_share, f"test {config.seed}")[1]
    tested = {normalize(question.text) for question in test}
    train = [question for question in questions if normalize(question.text) not in tested]
    if config.synth.oracle != "llm":
        train = [question for question in train if question.gold_ids]
    if config.synth.correct_only:
        train = [question for question in train if question.answers]
    if len(train) < 2 or not test:
        raise AgentIRError(
            f"{config.questions} leaves {len(train)} question(s) to train on, and needs two and one to test on. "
            "Keeping correct rollouts needs answers, and every oracle but 'llm' needs gold ids."
        )
    return train, test
