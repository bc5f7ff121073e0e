"""Chooses a recipe by cross-validated step recall. The untrained retrievers compete."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from agentir.context import FULL_CONTEXT, describe_context
from agentir.encoders.base import TextEncoder
from agentir.encoders.card import Fusion, FusionWeights
from agentir.index.index import Index
from agentir.retrievers.bm25 import BM25
from agentir.retrievers.candidates import visible
from agentir.retrievers.dense import Dense
from agentir.retrievers.document_side import DocumentSide
from agentir.retrievers.fusion import MOST_PROTECTED
from agentir.retrievers.hybrid import Hybrid
from agentir.retrievers.mix import Mix
from agentir.retrievers.recipe import UNTRAINED, Learned, Recipe
from agentir.settings import Context
from agentir.training.documents import DocumentLearner
from agentir.training.fusion import FEWEST_SEARCHES, FusionFit, FusionInputs
from agentir.training.losses import EachAgainstNegatives
from agentir.training.mix import fit_mix
from agentir.training.options import FitOptions
from agentir.training.searches import TrainingSearch, Validation, sample_questions
from agentir.training.summary import Choice
from agentir.util.progress import log

Recalls = list[float]  # step recall, for each validation episode

_MOST_VALIDATED_SEARCHES = 1000
_LONG_QUESTION_WORDS = 100  # in one text with the query, such a question drowns it
_POINTING = (0.0, 0.3, 0.6)
_OFFSET_PENALTIES = (4.0, 32.0)


class _DenseChoice(NamedTuple):
    mix: Mix
    penalty: float | None  # None where there is no document side
    by_fold: Mapping[int, Dense]


class Selection:
    """Makes each choice when it is first needed, and records it in `choices`."""

    def __init__(
        self, index: Index, encoder: TextEncoder, searches: Sequence[TrainingSearch], options: FitOptions
    ) -> None:
        self._index = index
        self._encoder = encoder
        self._searches = searches
        self._options = options
        self._loss = options.loss or EachAgainstNegatives()
        self._validation = Validation(
            sample_questions(searches, _MOST_VALIDATED_SEARCHES, options.seed), index, options.k
        )
        self._has_enough = len(searches) >= FEWEST_SEARCHES and len(self._validation.by_fold()) > 1
        self.choices: dict[str, Choice] = {}

    # What each side reads

    @cached_property
    def _contexts(self) -> list[Context]:
        if self._options.context != "auto":
            return [self._options.context]
        asked = sum(bool(search.request.question.strip()) for search in self._searches)
        return ["query", "reasoning", *(["question", FULL_CONTEXT] if 2 * asked >= len(self._searches) else [])]

    @cached_property
    def dense_contexts(self) -> list[Context]:
        """The last is the fullest, and the one that an encoder is tuned on."""
        lengths = [len(search.request.question.split()) for search in self._searches]
        return self._contexts[:2] if median(lengths) > _LONG_QUESTION_WORDS else self._contexts

    @cached_property
    def _bm25_recalls(self) -> dict[Context, Recalls]:
        return {context: self._validation.of(BM25(self._index, context)) for context in self._contexts}

    @cached_property
    def _dense_recalls(self) -> dict[Context, Recalls]:
        return {context: self._validation.of(self._dense(context)) for context in self.dense_contexts}

    @cached_property
    def _bm25_context(self) -> Context:
        return self._highest("bm25_context", self._bm25_recalls)

    @cached_property
    def dense_context(self) -> Context:
        return self._highest("context", self._dense_recalls)

    # The dense side

    def _fitted_mix(self, dense: Dense, joint_contexts: Sequence[Context]) -> tuple[Mix, Recalls]:
        """The parts' weights, and then the weight of what the best documents point to."""
        joint = next((context for context in joint_contexts if "question" in context), None)
        mix = fit_mix(dense.index, dense.encoder, self._validation.searches, joint, self._loss)
        mixes = {str(weight): replace(mix, pointing=weight) for weight in _POINTING}
        validation = Validation(self._validation.searches, dense.index, self._options.k)
        recalls = {name: validation.of(Dense(dense.index, each, encoder=dense.encoder)) for name, each in mixes.items()}
        chosen = self._simplest("pointing", recalls)
        return mixes[chosen], recalls[chosen]

    @cached_property
    def _learner(self) -> DocumentLearner:
        return DocumentLearner(self._dense(self._mix[0]), self._searches, self._loss)

    @cached_property
    def _mix(self) -> tuple[Mix, Recalls]:
        if self._options.context != "auto" or not self._has_enough:
            return Mix.of(self.dense_context), self._dense_recalls[self.dense_context]
        best_first = sorted(self._dense_recalls, key=lambda context: -fmean(self._dense_recalls[context]))
        return self._fitted_mix(self._dense("query"), best_first)

    @cached_property
    def _dense_choice(self) -> _DenseChoice:
        folds = self._validation.by_fold()
        mix, mix_recalls = self._mix
        mixes = {"parts mixed": mix, "one context": Mix.of(self.dense_context)}
        recalls = {"parts mixed": mix_recalls, "one context": self._dense_recalls[self.dense_context]}
        plain = self._simplest("request_vector", recalls)
        options = {"none": _DenseChoice(mixes[plain], None, dict.fromkeys(folds, self._dense(mixes[plain])))}
        if not (self._options.train.learn_documents and self._has_enough):
            return options["none"]
        log.info("Learning the document side.")
        scores = {"none": recalls[plain]}
        for penalty in _OFFSET_PENALTIES:
            sides = {fold: DocumentSide(self._index, self._learner.fit(penalty, fold)) for fold in folds}
            by_fold = {fold: self._dense(mix, side) for fold, side in sides.items()}
            name = f"offsets, penalty {penalty:g}"
            options[name] = _DenseChoice(mix, penalty, by_fold)
            scores[name] = self._validation.step_recalls(self._validation.results(by_fold.__getitem__))
        return options[self._simplest("document_side", scores)]

    # The fusion

    @cached_property
    def _fusion_bm25(self) -> BM25:
        return BM25(self._index, UNTRAINED.reading(self._options.context).fusion_context)

    def _fusion_fits(
        self, by_fold: Mapping[int, Dense], uses_encoder: bool = True, both: bool = False
    ) -> list[FusionFit | None]:
        """For requests with a question, and for those with none. Unless `both`, only for the kind that most are."""
        unpointed = {
            fold: self._dense(replace(dense.mix, pointing=0.0) if uses_encoder else Mix({}, {}, {}), dense.side)
            for fold, dense in by_fold.items()
        }
        inputs = FusionInputs(unpointed, self._fusion_bm25, self._options.scorers, self._loss, uses_encoder)
        searches = self._validation.searches
        seen = [visible(search.request, self._fusion_bm25) for search in searches]
        asked = sum(bool(request.question.strip()) for request in seen) >= FEWEST_SEARCHES
        reasoned = sum(bool(request.reasoning.strip()) for request in seen) >= FEWEST_SEARCHES
        with_question = FusionFit(inputs, self._validation) if asked else None
        if not reasoned or (asked and not both):
            return [with_question, None]
        unasked = [search._replace(request=replace(search.request, question="")) for search in searches]
        return [with_question, FusionFit(inputs, Validation(unasked, self._index, self._options.k))]

    def _protected(self, fit: FusionFit) -> int:
        """The depth with the best step recall among those whose new-evidence recall is near enough to BM25's."""
        if self._dense_choice.penalty is None:
            return 0
        results = {str(depth): fit.held_out_results(depth) for depth in range(MOST_PROTECTED + 1)}
        results["BM25"] = self._validation.results(lambda _: BM25(self._index, "query"))
        scores = {name: fmean(self._validation.step_recalls(found)) for name, found in results.items()}
        new = {name: self._validation.new_evidence_recall(found, self._searches) for name, found in results.items()}
        floor = (new["BM25"] or 0) - self._options.train.new_evidence_margin
        depths = [str(depth) for depth in range(MOST_PROTECTED, 0, -1)]
        safe = [depth for depth in depths if (new[depth] or 0) >= floor]
        chosen = max(safe or depths[:1], key=scores.__getitem__)
        self.choices["protection"] = Choice(chosen, scores, new)
        return int(chosen)

    @cached_property
    def _fusion(self) -> tuple[Fusion | None, Recalls]:
        """The learned fusion, if there can be one, and the recalls of whichever fusion is to be used."""
        by_fold = self._dense_choice.by_fold
        bm25 = BM25(self._index, self._bm25_context)
        fixed = self._validation.results(lambda fold: Hybrid(self._index, dense=by_fold[fold], bm25=bm25))
        recalls = {"fixed": self._validation.step_recalls(fixed)}
        fits = self._fusion_fits(by_fold, both=True) if self._options.train.learn_fusion else []
        main = next(filter(None, fits), None)
        if main is None:
            return None, recalls["fixed"]
        protected = self._protected(main)
        recalls = {"learned": self._validation.step_recalls(main.held_out_results(protected)), **recalls}
        chosen, means = self._validation.choose(recalls)
        if protected:  # the fixed fusion cannot protect new evidence
            chosen = "learned"
        self.choices["fusion"] = Choice(chosen, means)
        return Fusion(*_weights_of(fits), chosen=chosen == "learned", protected=protected), recalls[chosen]

    # The result

    @cached_property
    def trained(self) -> Learned:
        """All that was learned, whether or not it beats the untrained retrievers."""
        dense = self._dense_choice
        recipe = UNTRAINED.reading(self._options.context)
        recipe = replace(recipe, mix=dense.mix, bm25_context=self._bm25_context, fusion=self._fusion[0])
        return Learned(recipe, None if dense.penalty is None else self._learner.fit(dense.penalty))

    @cached_property
    def winner(self) -> Learned:
        """Where BM25 wins, the trained parts are kept for the other modes."""
        trained = self.trained
        options = {"trained": trained}
        recalls = {"trained": self._fusion[1]}
        name = f"BM25 ({describe_context(self._bm25_context)})"
        options[name] = trained._replace(recipe=replace(trained.recipe, mode="bm25"))
        recalls[name] = self._bm25_recalls[self._bm25_context]
        best = Recipe(Mix.of(self.dense_context), self._bm25_context)
        name = f"untrained dense ({describe_context(self.dense_context)})"
        options[name] = Learned(replace(best, mode="dense"))
        recalls[name] = self._dense_recalls[self.dense_context]
        for name, recipe in {"untrained hybrid": best, "bare index": UNTRAINED.reading(self._options.context)}.items():
            hybrid = Hybrid(self._index, dense=self._dense(recipe.mix), bm25=BM25(self._index, recipe.bm25_context))
            options[name] = Learned(recipe)
            recalls[name] = self._validation.of(hybrid)
        return options[self._simplest("retriever", recalls)]

    def refitted(self, index: Index, encoder: TextEncoder) -> Learned:
        """The winner, moved to a tuned encoder's vectors.

        The fusion keeps its weights: the tuned encoder has seen these searches, and would seem too good on them.
        """
        tuned_on = self.dense_contexts[-1]
        mix = Mix.of(tuned_on)
        if self._options.context == "auto" and self._has_enough:
            recorded = dict(self.choices)
            mix, _ = self._fitted_mix(Dense(index, encoder=encoder), [tuned_on])
            self.choices = recorded
        penalty = self._dense_choice.penalty if self.winner.documents else None
        learner = DocumentLearner(Dense(index, mix, encoder=encoder), self._searches, self._loss) if penalty else None
        return Learned(replace(self.winner.recipe, mix=mix), learner.fit(penalty) if learner and penalty else None)

    def variants(self) -> dict[str, Learned]:
        """The trained retriever with parts taken out and its fusion fitted again, all with the untuned encoder."""
        trained = self.trained
        fusion = trained.recipe.fusion
        variants = {"untrained_encoder": trained}
        if fusion is None:
            return variants

        def refused(by_fold: Mapping[int, Dense], uses_encoder: bool = True) -> Recipe:
            weights = _weights_of(self._fusion_fits(by_fold, uses_encoder))
            return replace(trained.recipe, fusion=Fusion(*weights, chosen=True, protected=fusion.protected))

        by_fold = self._dense_choice.by_fold
        variants["no_encoder"] = Learned(replace(refused(by_fold, False), mix=Mix({}, {}, {})), trained.documents)
        if trained.documents:
            variants["no_documents"] = Learned(refused(dict.fromkeys(by_fold, self._dense(trained.recipe.mix))))
            variants["unprotected"] = trained._replace(
                recipe=replace(trained.recipe, fusion=replace(fusion, protected=0))
            )
        return variants

    def _dense(self, context: Context | Mix, side: DocumentSide | None = None) -> Dense:
        return Dense(self._index, context, encoder=self._encoder, side=side)

    def _simplest(self, choice: str, recalls: Mapping[str, Recalls]) -> str:
        """The first option, unless another leads it by more than a standard error."""
        self.choices[choice] = Choice(*self._validation.choose(recalls))
        return self.choices[choice].chosen

    def _highest(self, choice: str, recalls: Mapping[str, Recalls]) -> str:
        means = {name: fmean(values) for name, values in recalls.items()}
        self.choices[choice] = Choice(max(means, key=means.__getitem__), means)
        return self.choices[choice].chosen


def _weights_of(fits: Sequence[FusionFit | None]) -> tuple[FusionWeights | None, FusionWeights | None]:
    with_question, without_question = (fit.weights if fit else None for fit in fits)
    return with_question, without_question
