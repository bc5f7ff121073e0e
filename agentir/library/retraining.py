"""Keeps a recipe while the logs that chose it have hardly changed, so that only the document side is learned again."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentir.errors import AgentIRError
from agentir.fitting.cross_validation import kind_of
from agentir.fitting.options import ENOUGH_QUESTIONS, SplitRows
from agentir.fitting.summary import FitSummary
from agentir.formats.rows import by_episode
from agentir.library.held_out import question_hash
from agentir.library.tuned import Tuned
from agentir.ranker.ranker import Ranker, Recipe
from agentir.records import Episode, Example
from agentir.util.storage import read_stored, value_digest, write_json

_SHARED_EPISODES = 0.8
_SPOILED_TESTS = 0.1


class ChosenRecipe(Struct, frozen=True, tag_field="format", tag="agentir.chosen-recipe.v1"):
    """What a fit decided, and hashes of what it decided from."""

    settings: str
    labels: dict[str, str]  # by episode
    kinds: set[str]
    questions: set[str]
    recipe: Recipe
    has_documents: bool
    ablations: dict[str, tuple[Recipe, bool]]  # each with whether it has a document side
    summary: FitSummary


class KeptRecipe:
    def __init__(self, path: Path, settings: str) -> None:
        """`settings` names all that decides a recipe, apart from the rows."""
        self._path = path
        self._settings = settings

    def suiting(self, rows: SplitRows, test: Iterable[Episode] = ()) -> ChosenRecipe | None:
        """A corrected label, a new kind of label or a fifth of other episodes calls for a whole fit."""
        try:
            chosen = read_stored(self._path, ChosenRecipe)
        except AgentIRError:
            return None
        labels = _labels_by_episode(rows.all)
        shared = labels.keys() & chosen.labels.keys()
        tested = {question_hash(episode.trajectory) for episode in test}
        suits = (
            chosen.settings == self._settings
            and len(shared) >= _SHARED_EPISODES * max(len(labels), len(chosen.labels))
            and all(labels[episode] == chosen.labels[episode] for episode in shared)
            and set(map(kind_of, rows.all)) == chosen.kinds
            and len(chosen.questions & tested) <= _SPOILED_TESTS * len(tested)
        )
        return chosen if suits else None

    def keep(self, tuned: Tuned, rows: SplitRows, ablations: Mapping[str, Ranker]) -> None:
        """A recipe is not kept where few questions chose it, where it learned nothing, or with tuned weights."""
        summary = tuned.summary
        assert summary
        is_plain = summary.has_learned_ranker and not (summary.tuned_the_encoder or tuned.last_stages)
        if len(rows.questions) < ENOUGH_QUESTIONS or not is_plain:
            return self._path.unlink(missing_ok=True)
        chosen = ChosenRecipe(
            self._settings,
            _labels_by_episode(rows.all),
            set(map(kind_of, rows.all)),
            set(tuned.trained_on),
            tuned.ranker.recipe,
            bool(tuned.ranker.documents),
            {name: (ranker.recipe, bool(ranker.documents)) for name, ranker in ablations.items()},
            replace(summary, risen=[]),  # which quotes requests
        )
        write_json(self._path, chosen)


def _labels_by_episode(rows: Iterable[Example]) -> dict[str, str]:
    """An episode is known by what it asked, since its id may be its place in a file that has been rotated."""
    labels = {}
    for first, *_ in by_episode(rows):
        asked = [question_hash(first.trajectory), [step.query for step in first.trajectory.steps]]
        labels[value_digest(ascii(asked))[:16]] = value_digest(sorted(first.relevant))[:8]
    return labels
