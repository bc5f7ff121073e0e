"""Makes what a cell needs. Indexes, labels, models and scores are each named by all that decides them."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from agentir.commands.ablation.estimate import Pace, searches_of
from agentir.commands.ablation.grid import Cell, is_live
from agentir.commands.assembly import RUN_FILE, load_encoder, open_folder, open_retriever
from agentir.commands.corpus import Base, Corpus
from agentir.commands.episodes import Split, read_split, scorable
from agentir.commands.stages import Stages, stage_key
from agentir.commands.synth import check_labellable, write_labels
from agentir.commands.train import SplitRows, build_base, tune
from agentir.config import Config
from agentir.evaluation.replay import EpisodeScore, replay
from agentir.formats.rows import RowSource
from agentir.index.index import MANIFEST_FILE, Index
from agentir.llm.account import Account
from agentir.records import Episode
from agentir.retrievers.retrievers import DenseRetriever
from agentir.util.outputs import claim_folder
from agentir.util.storage import read_stored, stream_digest, write_json

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder


class Scores(Struct, tag_field="format", tag="agentir.scores.v1"):
    plain: list[EpisodeScore]
    skipping: list[EpisodeScore]


class Workshop:
    def __init__(self, config: Config, cells: list[Cell], out: Path) -> None:
        self.corpus = Corpus(config)
        self.config, self._given, self._out = self.corpus.config, config, out
        self._first_model = next((cell.model for cell in cells if cell.model), self.config.model)
        self._fingerprints: dict[str | None, Any] = {}
        self._indexes: dict[str | None, Index] = {}
        self._vectors: tuple[Path | None, dict] = (None, {})
        for cell in cells:
            if cell.trained:
                check_labellable(self.split.train, cell.settings(self.config))

    @cached_property
    def split(self) -> Split:
        """Made with the base seed, so that all cells are tested on the same questions."""
        return read_split(self.config, self.corpus.documents)

    @cached_property
    def test(self) -> tuple[list[Episode], dict[str, int]]:
        return scorable(self.split.test, self.index(None))

    def estimate(self, cells: list[Cell]) -> float:
        """Seconds of encoding, training and replay. Time spent waiting for an LLM is not known, and left out."""
        jobs: dict[Path, float] = {}
        pending = [cell for cell in cells if cell.retriever and not (self._scores_path(cell) or self._out).is_file()]
        for model in dict.fromkeys(cell.model or self._first_model for cell in pending):
            pace = Pace(self._encoder(model), self.corpus.documents)
            if not ((self._index_path(model) / MANIFEST_FILE).is_file() or self._is_lent(model)):
                jobs[self._index_path(model)] = pace.indexing()
            for cell in (cell for cell in pending if (cell.model or self._first_model) == model):
                context, train = str(cell.context), self.config.train
                if (path := self._scores_path(cell)) and cell.retriever != "bm25":
                    jobs[path] = pace.searching(searches_of(self.split.test), context)
                if cell.trained and not (self._run_path(cell) / RUN_FILE).is_file():
                    passages, rows = (
                        (1 + train.hard_negatives) * (train.towers == "both"),
                        searches_of(self.split.train),
                    )
                    jobs[self._run_path(cell)] = pace.training(rows, context, train.epochs, passages)
        return sum(jobs.values())

    def replay(self, cell: Cell) -> tuple[Scores, bool]:
        """The cell's scores, and whether they were there already."""
        if (path := self._scores_path(cell) or self._out).is_file():
            return read_stored(path, Scores), True
        folder, config = self.searchable(cell)
        index, config = open_folder(folder, config.changed({"search": {"skip_seen": False}}))
        retriever = open_retriever(index, config, account=Account(config, self._out))
        if isinstance(dense := getattr(retriever, "dense", retriever), DenseRetriever):
            self._vectors = self._vectors if self._vectors[0] == folder else (folder, {})
            dense.cache = self._vectors[1]
        episodes, k = self.test[0], config.eval.k
        skipping = replay(retriever, episodes, k, skip_seen=True) if self.config.search.skip_seen else []
        write_json(path, scores := Scores(replay(retriever, episodes, k), skipping))
        return scores, False

    def searchable(self, cell: Cell) -> tuple[Path, Config]:
        """The cell's index or run, made if need be, and the settings to open it with."""
        config = cell.settings(self._given)
        folder = self._train(cell) if cell.trained else self.index(cell.model).path
        return folder, Config.model_validate(config.model_dump(exclude_unset=True, exclude={"model"}))

    def index(self, model: str | None) -> Index:
        if (model := model or self._first_model) not in self._indexes:
            corpus = self._corpus(model)
            self._indexes[model] = corpus.build(self._index_path(model), corpus.load_encoder()).index
        return self._indexes[model]

    def _train(self, cell: Cell) -> Path:
        if ((out := self._run_path(cell)) / RUN_FILE).is_file():
            return out
        index = self.index(cell.model)
        corpus = Corpus(
            cell.settings(self._given).changed({"index": index.path, "corpus": None, "vectors": {"file": None}})
        )
        encoder, config = corpus.load_encoder(), corpus.config
        rows = self._out / "labels" / f"{self._key(self._label_inputs(cell))}.jsonl"
        if not rows.is_file():
            write_labels(self.split.train, Base(index, encoder, 0), Account(config, self._out), rows)
        with claim_folder(out, "run"):
            tune(SplitRows(RowSource(str(rows)), config), build_base(corpus, encoder, out), config, out, Stages(out))
        return out

    def _corpus(self, model: str | None) -> Corpus:
        """A given index lends its documents to every model, and its vectors to its own."""
        if self._is_lent(model):
            return self.corpus
        changes = {"model": model, "index": None, **self.config.model_dump(include={"bm25", "passages"})}
        return Corpus(self._given.changed(changes), documents=lambda: self.corpus.documents)

    def _is_lent(self, model: str | None) -> bool:
        return bool(self.config.index) and model == self.config.model

    def _encoder(self, model: str | None) -> "LocalEncoder":
        return load_encoder(self._corpus(model).config)

    def _index_inputs(self, model: str | None) -> list[Any]:
        if (model := model or self._first_model) not in self._fingerprints:
            encoder = self._encoder(model)
            self._fingerprints[model] = [encoder.weights_fingerprint(), encoder.prefixes, encoder.max_tokens]
        settings = self.config.model_dump(include={"bm25": True, "vectors": {"kind", "memory_gb", "recall"}})
        return [self._digests["documents"], self._fingerprints[model], settings]

    def _label_inputs(self, cell: Cell) -> list[Any]:
        config = cell.settings(self.config)
        return [
            self._index_inputs(cell.model),
            self._digests["train"],
            config.synth.model_dump(),
            config.helper_identity(),
        ]

    def _run_inputs(self, cell: Cell) -> list[Any]:
        return [self._label_inputs(cell), self.config.train.model_dump(), cell.context, cell.seed, self.config.eval.k]

    def _index_path(self, model: str | None) -> Path:
        return self._out / "indexes" / self._key(self._index_inputs(model))

    def _run_path(self, cell: Cell) -> Path:
        return self._out / "models" / self._key(self._run_inputs(cell))

    def _scores_path(self, cell: Cell) -> Path | None:
        if is_live(self.config):
            return None
        config = cell.settings(self.config)
        made_from = self._run_inputs(cell) if cell.trained else self._index_inputs(cell.model)
        scoring = [config.search.model_dump(), cell.context, config.eval.k, config.helper_identity()]
        return self._out / "scores" / f"{self._key([made_from, self._digests['test'], scoring])}.json"

    @cached_property
    def _digests(self) -> dict[str, str]:
        episodes = {"train": self.split.train, "test": self.split.test} if self.config.logs else {}
        return {
            name: stream_digest(records) for name, records in {"documents": self.corpus.documents, **episodes}.items()
        }

    @staticmethod
    def _key(inputs: Any) -> str:
        return stage_key(inputs)[:16]
