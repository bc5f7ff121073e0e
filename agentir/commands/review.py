"""`agentir review`: reads the logs and the decisions so far."""

from pathlib import Path

from agentir.commands.corpus import Corpus
from agentir.commands.episodes import read_logs
from agentir.config import Config
from agentir.formats.questions import check_labels_file, read_questions, write_questions
from agentir.synth.review import Review


def open_review(config: Config, out: Path) -> Review:
    """The gold in `questions`, such as a judge's, is offered as what is likely."""
    check_labels_file(out, "person")
    corpus = Corpus(config)
    episodes = read_logs(config, corpus.documents).episodes
    base = corpus.open_or_build(out.with_name(f"{out.name}.index"), corpus.load_encoder())
    decided = read_questions(out) if out.is_file() and out.stat().st_size else []
    return Review(
        episodes, base.searchable, config.hindsight.pool, decided, lambda rows: write_questions(out, rows, "person")
    )
