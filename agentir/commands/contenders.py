"""The retrievers that a run's report compares: the saved one, its rivals, and the same with parts taken out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agentir.commands.assembly import load_learned, load_query_encoder, open_folder, with_extras
from agentir.commands.chat import ChatModels
from agentir.commands.corpus import Base
from agentir.config import Config
from agentir.context import FULL_CONTEXT, describe_context
from agentir.protocols import Retriever
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.dense import Dense
from agentir.retrievers.mix import Mix
from agentir.retrievers.recipe import UNTRAINED, Learned, Recipe
from agentir.retrievers.remote import Remote
from agentir.retrievers.tuned import VARIANTS, assemble
from agentir.settings import Context, Mode
from agentir.training.summary import FitSummary

BASELINE = "untrained_query"

_VARIANT_LABELS = {
    "no_encoder": "No encoder",
    "no_documents": "No document side",
    "unprotected": "No protection for new evidence",
    "untrained_encoder": "Untrained encoder",
}


class Contender(NamedTuple):
    name: str
    label: str
    input: str
    retriever: Retriever
    kind: Literal["rival", "trained", "variant"] = "rival"


class Contenders:
    """The saved model is loaded from disk, so its scores are those of what was saved."""

    def __init__(self, base: Base, run: Path, training: FitSummary, chat: ChatModels, has_questions: bool) -> None:
        self._base = base
        self._run = run
        self._training = training
        self._chat = chat
        self._has_questions = has_questions
        self._index, self._config = open_folder(run, Config(encoder=chat.config.encoder))
        self.learned = load_learned(self._index, self._config)
        self.context = self.learned.recipe.mix.fullest_context
        # Where the weights are the base model's, the vectors that it has already made are used again.
        self.encoder = load_query_encoder(self._index, self._config) if training.best_epoch else base.encoder
        self._untrained = "Starting model" if base.encoder.card else "Untrained"

    @property
    def saved(self) -> str:
        mode = self._config.search.mode
        return _name("bm25", self.learned.recipe.bm25_context) if mode == "bm25" else f"tuned_{mode}"

    def all(self) -> list[Contender]:
        trained = list(self._trained())
        return [*self._rivals(), *trained, *self._variants(trained[-1])]

    def _rivals(self) -> Iterator[Contender]:
        index = self._base.index
        encoder = self._base.encoder
        if self._chat.config.search.remote or self._chat.config.search.extras:
            yield self._configured()
        validated = self._training.choices
        for context in self._contexts(list(validated["bm25_context"].scores)):
            yield Contender(_name("bm25", context), "BM25", describe_context(context), BM25(index, context))
        for context in self._contexts(list(validated["context"].scores)):
            dense = Dense(index, context, encoder=encoder)
            yield Contender(_name("untrained", context), self._untrained, describe_context(context), dense)
        best = Recipe(Mix.of(validated["context"].chosen), validated["bm25_context"].chosen)
        for name, recipe in {"untrained_hybrid": UNTRAINED, "untrained_hybrid_chosen": best}.items():
            if name == "untrained_hybrid" or recipe != UNTRAINED:
                yield Contender(name, f"{self._untrained} + BM25", _inputs(recipe), self._on_base(Learned(recipe)))
        if encoder.card:
            yield Contender("earlier_run", "The earlier run", "its own", self._on_base(Learned.load(encoder.name)))

    def _contexts(self, validated: Sequence[Context]) -> list[Context]:
        usual = ["query", "reasoning", *([FULL_CONTEXT] if self._has_questions else [])]
        contexts = dict.fromkeys([*usual, *validated])
        return sorted(contexts, key=lambda context: len(describe_context(context)))

    def _configured(self) -> Contender:
        config = self._chat.config
        if config.search.remote:
            first_stage: Retriever = Remote(self._base.index, config.search, config.agent.concurrency)
        else:
            first_stage = Dense(self._base.index, encoder=self._base.encoder)
        label = " + ".join(["Remote" if config.search.remote else self._untrained, *config.search.extras])
        given = "whole request" if config.search.remote and config.search.remote_protocol == "agentir" else "query"
        return Contender("configured", label, given, with_extras(first_stage, self._chat))

    def _trained(self) -> Iterator[Contender]:
        recipe = self.learned.recipe
        learned_nothing = self._training.choices["retriever"].chosen.startswith("untrained")
        label = self._untrained if learned_nothing and not self._training.best_epoch else "Tuned"
        given = _describe_mix(recipe.mix)
        if recipe.mix != UNTRAINED.mix:
            yield Contender(
                "tuned_query", label, "query", self._saved("dense", self.learned.reading("query")), "trained"
            )
        yield Contender("tuned_dense", label, given, self._saved("dense", self.learned), "trained")
        fusion = self._config.search.fusion
        is_fused = recipe.fusion and (fusion == "learned" or (fusion == "auto" and recipe.fusion.chosen))
        fixed = self._saved("hybrid", self.learned._replace(recipe=replace(recipe, fusion=None)), fusion="fixed")
        if recipe.fusion:
            yield Contender("tuned_fixed", f"{label} + BM25", _inputs(recipe), fixed, "trained")
        if is_fused:
            fused = self._saved("hybrid", self.learned, fusion="learned")
            yield Contender(
                "tuned_hybrid", f"{label} + learned fusion", describe_context(recipe.fusion_context), fused, "trained"
            )
        else:
            yield Contender("tuned_hybrid", f"{label} + BM25", _inputs(recipe), fixed, "trained")

    def _variants(self, hybrid: Contender) -> Iterator[Contender]:
        for name, label in _VARIANT_LABELS.items():
            if (self._run / VARIANTS / name).is_dir():
                learned = Learned.load(self._run / VARIANTS / name)
                is_saved = learned.recipe == self.learned.recipe and self.encoder is self._base.encoder
                retriever = (
                    hybrid.retriever if is_saved and self._config.search.fusion == "auto" else self._on_base(learned)
                )
                yield Contender(name, label, hybrid.input, retriever, "variant")
        recipe = self.learned.recipe
        given = _describe_mix(recipe.mix)
        if recipe.mix.pointing:
            unpointed = self.learned._replace(recipe=replace(recipe, mix=replace(recipe.mix, pointing=0.0)))
            yield Contender(
                "dense_unpointed", "Dense, not following names", given, self._saved("dense", unpointed), "variant"
            )
        if self.learned.documents:
            yield Contender(
                "dense_no_offsets", "Dense, with no offsets", given, self._saved("dense", Learned(recipe)), "variant"
            )

    def _saved(self, mode: Mode, learned: Learned, fusion: str = "auto") -> Retriever:
        search = self._config.search.changed({"mode": mode, "fusion": fusion})
        return assemble(self._index, lambda: self.encoder, learned, search)

    def _on_base(self, learned: Learned) -> Retriever:
        search = self._config.search.changed({"mode": "hybrid", "fusion": "auto"})
        return assemble(self._base.index, lambda: self._base.encoder, learned, search)


def _name(retriever: str, context: Context) -> str:
    is_usual = context in ("query", "reasoning", FULL_CONTEXT)
    return f"{retriever}_{context.replace('-', '_') if is_usual else 'context'}"


def _describe_mix(mix: Mix) -> str:
    parts = list(mix.with_question)
    return describe_context(parts[0]) if len(parts) == 1 else "its parts, mixed"


def _inputs(recipe: Recipe) -> str:
    return f"{_describe_mix(recipe.mix)}; BM25: {describe_context(recipe.bm25_context)}"
