"""The retriever that `fit` returns, and how it is saved as a run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from agentir.agent.excerpts import usual_budget
from agentir.encoders.base import TextEncoder
from agentir.encoders.card import read_card, store_model_name
from agentir.encoders.loading import fits, is_frozen
from agentir.encoders.pretrained import PretrainedEncoder
from agentir.errors import AgentIRError
from agentir.fitting.summary import FitSummary
from agentir.index.index import Index
from agentir.index.stored import StoredParts
from agentir.index.tokens import TOKENS_FOLDER
from agentir.index.writing import link_index, write_copy
from agentir.last_stages.stage import LATE, RERANKER, LastStage, open_last_stages, with_last_stages
from agentir.library.held_out import save_training_questions
from agentir.library.model_card import write_model_card
from agentir.library.versions import publish, searches
from agentir.protocols import Retriever, Scorer
from agentir.ranker.document_side import push_vectors
from agentir.ranker.ranker import Ranker
from agentir.records import Choice, Hit, SearchRequest
from agentir.retrievers.wrappers import RepeatDocuments, SkipSeen
from agentir.runs.owner import RunFolder
from agentir.runs.version import INDEX, MODEL, VARIANTS, Version, published
from agentir.settings import Context, LastStageSettings, LateSettings, Mode, SearchSettings
from agentir.stores.base import Store
from agentir.util.storage import StrPath, atomic_folder, remove, share


@dataclass(frozen=True, repr=False)
class Tuned:
    """The retriever that won validation. It skips what a request's history was shown."""

    index: Index
    encoder: TextEncoder
    ranker: Ranker
    context: Context  # the one input to give the encoder where it is used without agentir
    base: Index  # what it was fitted on, with the encoder that the fit started from
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    last_stages: Mapping[str, LastStage] = field(default_factory=dict)
    summary: FitSummary | None = None
    trained_on: Collection[str] = ()  # hashes of the questions
    ablations: Callable[[], Mapping[str, Ranker]] = dict  # the ranker fitted again with parts taken out, over `base`

    @classmethod
    def open(cls, version: Version, base: Index, summary: FitSummary) -> "Tuned":
        """Read back what `write` wrote. Where the weights are the base model's, its cached vectors are used again."""
        index = Index.open(version.index)
        if isinstance(base.parts, StoredParts) and base.parts.path == version.index:
            index = base  # with the searches that it remembers
        model = str(version.model)
        runtime = base.encoder.settings
        card = read_card(model)
        if card and isinstance(base.encoder, PretrainedEncoder):
            base = base.with_encoder(base.encoder.in_precision(card.request_precision))
        encoder = index.load_encoder(model, runtime) if summary.tuned_the_encoder else base.encoder
        stages = open_last_stages(model, {LATE: LateSettings(), RERANKER: LastStageSettings()}, runtime, index)
        ablations = {folder.name: Ranker.load(folder) for folder in (version.folder / VARIANTS).glob("*")}
        return cls(index, encoder, Ranker.load(model), summary.context, base, {}, stages, summary, (), ablations.copy)

    def __repr__(self) -> str:
        return f"Tuned({self.ranker.recipe.mode}, {self.index})"

    def search(self, requests: Sequence[SearchRequest], *, k: int = 5) -> list[list[Hit]]:
        return self._retriever.search(requests, k=k)

    @property
    def choices(self) -> Mapping[str, Choice]:
        return self.summary.choices if self.summary else {}

    @property
    def reranker(self) -> Scorer:
        """The cross-encoder that `fit` tuned, for `label(teacher=...)` or `Rerank`."""
        if RERANKER not in self.last_stages:
            raise AgentIRError("This retriever has no reranker. Name a cross-encoder in fit(reranker=...).")
        return self.last_stages[RERANKER].scorer

    def first_stage(self, search: SearchSettings | None = None) -> Retriever:
        return self.ranker.retriever(self.index, lambda: self.encoder, search, self.scorers)

    def save(self, folder: StrPath) -> None:
        """Write a run, which `agentir.load` and every command open. Its model holds no text of a training request."""
        with RunFolder(Path(folder)).locked("save") as run:
            run.start_from(None)
            self.write(run)
            publish(run, run.drafted(new_run_settings(SearchSettings(), self.ranker.recipe.mode, self.index)))

    def push(self, store: Store, name: str) -> int:
        """Write the tuned document vectors to the store's new column or collection `name`."""
        return push_vectors(self.index, self.ranker.documents, store, name)

    def write(self, run: RunFolder, name: str = MODEL) -> None:
        """Put the model and its index into the run's draft."""
        model = run.draft / name
        self.write_model(model, run.path)
        self._write_index(run, model)
        if LATE in self.last_stages:
            documents = Index.open(run.draft / INDEX).documents
            self.last_stages[LATE].scorer.store.write(run.draft / INDEX / TOKENS_FOLDER, documents)
        else:
            remove(run.draft / INDEX / TOKENS_FOLDER)

    def write_model(self, model: Path, run: Path) -> None:
        parts = self.index.parts
        encodes_documents = fits(self.encoder, parts.encoding) and not self.encoder.adapts_queries_only
        is_self_contained = encodes_documents and not is_frozen(self.encoder)
        if not is_self_contained:
            check_base_model_survives(self.index.model, run)
        with atomic_folder(model) as draft:
            document_model = "./" if is_self_contained else store_model_name(self.index.model, model)
            self.encoder.save(draft, self.context, replace(parts.encoding, model=document_model))
            self.ranker.save(draft)
            save_training_questions(draft, self.trained_on)
            if self.summary and self.summary.best_epoch:
                write_model_card(draft, self.base.encoder.name, self.summary)
            for kind, stage in self.last_stages.items():
                stage.save(draft / kind)

    def write_beside(self, same_weights: Path, model: Path) -> None:
        """Write a model that differs from a saved one only in its ranker, and shares the rest of its files."""
        with atomic_folder(model) as draft:
            for path in same_weights.iterdir():
                share(path, draft)
            self.ranker.save(draft)
            save_training_questions(draft, self.trained_on)

    def _write_index(self, run: RunFolder, model: Path) -> None:
        """An index that was opened from this run may have been updated since, and the update is kept."""
        folder = run.draft / INDEX
        origin = self.base.parts.path.resolve() if isinstance(self.base.parts, StoredParts) else None
        is_reencoded = self.index.parts is not self.base.parts
        is_drafted = origin is not None and origin.parent == run.draft.resolve()
        if run.current and origin and not is_drafted and published(origin) == (run.path / INDEX).resolve():
            current = Index.open(run.current.index)
            if not is_reencoded and searches(model, current):
                return link_index(current.stored, folder, self.index.model)
            if current.stored.identity != self.base.stored.identity:
                raise AgentIRError(f"{run.path} has changed since its index was opened. Open it and fit again.")
        if is_reencoded or origin != folder.resolve():
            write_copy(folder, self.index.parts, self.encoder, str(run.draft / MODEL) if is_reencoded else None)

    @cached_property
    def _retriever(self) -> Retriever:
        retriever = with_last_stages(self.first_stage(), self.last_stages, self.index)
        return SkipSeen(RepeatDocuments(retriever) if self.index.has_structure else retriever)


def new_run_settings(given: SearchSettings, won: Mode, index: Index, k: int = 5) -> SearchSettings:
    """Fill in how a new run searches: in the mode that won validation, skipping what was seen, within a budget."""
    mode = won if given.fusion == "auto" else "hybrid"
    defaults = {"mode": mode, "skip_seen": True, "repeat_documents": True, "characters": usual_budget(index, k)}
    return given.with_defaults(defaults)


def check_base_model_survives(model: str, run: Path) -> None:
    if Path(model).resolve() == (run / MODEL).resolve():
        raise AgentIRError(f"The base model is {run / MODEL}, which this run would replace. Choose another folder.")
