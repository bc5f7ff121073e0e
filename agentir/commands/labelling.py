"""`agentir synth`, `judge` and `review`, which give episodes their labels."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentir.commands.assembly import ChatModels, cross_encoder, listwise_scorer
from agentir.commands.corpus import Corpus
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.formats.questions import QUESTIONS_FORMAT, check_labels_file, read_questions, write_questions
from agentir.formats.rows import ROWS_FORMAT, write_rows
from agentir.index.index import Index
from agentir.library.episodes import Split, read_logs
from agentir.library.labels import labelled
from agentir.logs.join import labelled_question
from agentir.protocols import Oracle
from agentir.records import Episode, Question
from agentir.runs.version import published
from agentir.synth.judge import HindsightJudge
from agentir.synth.labels import Labelled
from agentir.synth.oracles import ListwiseOracle, ScorerOracle
from agentir.synth.review import Progress, Review
from agentir.teacher.notes import Notes
from agentir.teacher.research import request_key
from agentir.util.cluster import on_cluster
from agentir.util.outputs import check_output_file
from agentir.util.progress import log
from agentir.util.storage import read_stored, write_json


def synthesize(config: Config, out: Path, force: bool) -> dict[str, Any]:
    check_output_file(out, own_format=ROWS_FORMAT, force=force)
    corpus = Corpus(config)
    with on_cluster(config.vectors.ray):
        logs = read_logs(config, corpus.documents)
        check_labellable(logs.episodes, config)
        index = corpus.open_or_build(out)
        chat = ChatModels(config, out.with_name(f"{out.name}.llm"))
        labels = write_labels(logs.episodes, index, chat, out)
    return labels | {"logs": logs.summary, "index": str(published(index.stored.path)), "usage": chat.meter.summary()}


def check_labellable(episodes: Sequence[Episode], config: Config) -> None:
    """Refuse, before any encoding, settings that would leave no rows."""
    config.helper_identity()  # refuses an LLM oracle with no server
    if config.synth.labels == "gold" and not any(episode.evidence for episode in episodes):
        raise AgentIRError("synth.labels is 'gold', and no question has gold ids. Add them, or set it to 'auto'.")
    if config.synth.correct_only and not any(episode.trajectory.correct for episode in episodes):
        raise AgentIRError("synth.correct_only is on, and no episode is marked correct. Turn it off.")


def make_oracle(chat: ChatModels) -> Oracle | None:
    """Give the oracle that the settings name, or None for the local one."""
    config = chat.config
    if config.synth.oracle == "llm":
        return ListwiseOracle(listwise_scorer(chat), config.agent.concurrency)
    if config.synth.oracle == "cross-encoder":
        return ScorerOracle(cross_encoder(config), "cross-encoder")
    return None


def write_labels(episodes: Sequence[Episode], index: Index, chat: ChatModels, out: Path) -> dict[str, Any]:
    return save_labels(labelled(episodes, index, make_oracle(chat), chat.config.synth), out)


def save_labels(labels: Labelled, out: Path) -> dict[str, Any]:
    examples = labels.checked_examples()
    write_rows(out, examples)
    sources = Counter(example.source for example in examples)
    return {"rows": len(examples), "skipped": dict(labels.skipped), "sources": dict(sources)}


def judge(config: Config, out: Path, force: bool, estimate_only: bool) -> dict[str, Any]:
    check_labels_file(out, "model", force)
    config.chat_settings(config.labeller)  # refuses a missing server before the long work
    corpus = Corpus(config)
    logs = read_logs(config, corpus.documents)
    index = corpus.open_or_build(out)
    chat = ChatModels(config, out.with_name(f"{out.name}.llm"))
    hindsight, estimate = _prepared(logs.episodes, index, chat)
    if estimate_only:
        return estimate
    judged = [episode for episode in hindsight.judged(config.agent.concurrency) if episode.source == "judge"]
    write_questions(out, (labelled_question(each.trajectory, each.evidence) for each in judged), "model")
    found = {"judged": len(judged), "documents": sum(len(episode.evidence) for episode in judged)}
    return found | {"estimate": estimate, "usage": chat.meter.summary(), "logs": logs.summary, "path": str(out)}


def judged_split(split: Split, index: Index, chat: ChatModels) -> Split:
    """Each side's pools draw only on that side's episodes."""
    judges = [_prepared(episodes, index, chat)[0] for episodes in (split.train, split.test)]
    train, test = (each.judged(chat.config.agent.concurrency) for each in judges)
    return Split(train, test, split.summary)


def _prepared(episodes: Sequence[Episode], index: Index, chat: ChatModels) -> tuple[HindsightJudge, dict[str, Any]]:
    role = chat.config.labeller
    hindsight = HindsightJudge(episodes, index, chat.prompter(role, charged_to="helper"), chat.config.hindsight)
    estimate = hindsight.estimate()
    cost = chat.config.chat_settings(role).cost(estimate.input_tokens, estimate.output_tokens)
    log.info(
        "Judging %d episodes, of which %d are cached: about %d tokens in and %d out%s.",
        *(*estimate, f", for {cost:.2f}" if cost else ""),
    )
    return hindsight, estimate._asdict() | {"cost": cost}


def open_review(config: Config, out: Path) -> Review:
    """Start from the labels in `questions`, with the teacher's reasons if its notes are beside that file."""
    progress_file = out.with_name(f".{out.name}.progress.json")
    has_progress = progress_file.is_file() and out.is_file()
    if has_progress:  # it may hold a model's labels of the episodes that are still untouched
        check_output_file(out, own_format=QUESTIONS_FORMAT, force=False)
    else:
        check_labels_file(out, "person")
    corpus = Corpus(config)
    episodes = read_logs(config, corpus.documents).episodes
    index = corpus.open_or_build(out)
    decided = read_questions(out) if out.is_file() and out.stat().st_size else []
    progress = read_stored(progress_file, Progress) if has_progress else Progress([each.id for each in decided])
    findings = Notes(Path(config.questions).parent if config.questions else None).findings

    def save(labels: Sequence[Question] | None, progress: Progress) -> None:
        if labels is not None or not out.exists():
            write_questions(out, labels or [], "person")
        write_json(progress_file, progress)

    def reasons_for(episode: Episode) -> dict[str, str]:
        finding = findings.get(request_key(episode.trajectory))
        return finding.needed if finding else {}

    return Review(episodes, index, config.hindsight.pool, decided, progress, save, reasons_for)
