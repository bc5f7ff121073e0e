"""`agentir synth`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentir.commands.corpus import Base, Corpus
from agentir.commands.episodes import read_book, read_episodes, with_evidence
from agentir.config import Config
from agentir.errors import AgentIRError
from agentir.formats.rows import ROWS_FORMAT, write_rows
from agentir.llm.account import Account
from agentir.records import Episode, Example
from agentir.retrievers.retrievers import DenseRetriever
from agentir.synth.labels import label_steps
from agentir.synth.oracles import make_oracle
from agentir.util.outputs import check_output_file


def synthesize(config: Config, out: Path, force: bool) -> dict[str, Any]:
    check_output_file(out, own_format=ROWS_FORMAT, force=force)
    corpus = Corpus(config)
    book = read_book(config.questions, config.qrels, corpus.documents)
    episodes, logs = read_episodes(config.logs, [book], corpus.documents, config)
    check_labellable(episodes, config)
    base = corpus.open_or_build(out.with_name(f"{out.name}.index"), corpus.load_encoder())
    account = Account(config, out.with_name(f"{out.name}.llm"))
    labels = write_labels(episodes, base, account, out)
    return labels | {"logs": logs, "index": str(base.index.path), "usage": account.summary()}


def check_labellable(episodes: Sequence[Episode], config: Config) -> None:
    """Refuse, before any encoding, settings that would leave no rows."""
    config.helper_identity()  # refuses an LLM oracle with no server
    if config.synth.labels == "gold" and not any(episode.evidence for episode in episodes):
        raise AgentIRError("synth.labels is 'gold', and no question has gold ids. Add them, or set it to 'auto'.")
    if config.synth.correct_only and not any(episode.trajectory.correct for episode in episodes):
        raise AgentIRError("synth.correct_only is on, and no episode is marked correct. Turn it off.")


def write_labels(episodes: Sequence[Episode], base: Base, account: Account, out: Path) -> dict[str, Any]:
    config, retriever = account.config.synth, DenseRetriever(base.index, base.encoder, "query", cache={})
    episodes = with_evidence(episodes, base.index, config.labels)
    return save_labels(*label_steps(episodes, base.index, retriever, make_oracle(retriever, account), config), out)


def save_labels(examples: Sequence[Example], skipped: Counter[str], out: Path) -> dict[str, Any]:
    if not examples:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in skipped.items()) or "there were none"
        raise AgentIRError(f"No search could be labelled ({reasons}). docs/method.md explains each reason.")
    write_rows(out, examples)
    sources = Counter(example.source for example in examples)
    return {"rows": len(examples), "skipped": dict(skipped), "sources": dict(sources)}
