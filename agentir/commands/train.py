"""`agentir train`, and the part of `agentir run` that makes a model and its index."""

import functools
import hashlib
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from agentir.commands.assembly import RUN_FILE, RunManifest
from agentir.commands.corpus import Base, Corpus
from agentir.commands.stages import Stages, stage_key
from agentir.config import Config
from agentir.context import FULL_CONTEXT
from agentir.encoders.card import store_model_name
from agentir.errors import AgentIRError
from agentir.evaluation.splits import hold_out, question_key
from agentir.formats.rows import RowSource
from agentir.index.writing import write_index
from agentir.records import Example
from agentir.report.files import REPORT_FILES
from agentir.retrievers.retrievers import Bm25Retriever, DenseRetriever, HybridRetriever
from agentir.settings import Context
from agentir.util.outputs import check_output_folder, claim_folder
from agentir.util.storage import atomic_folder, write_json

if TYPE_CHECKING:
    from agentir.encoders.local import LocalEncoder

MODEL, INDEX, BASE_INDEX, CHECKPOINTS, TENSORBOARD = "model", "index", "base-index", "checkpoints", "tensorboard"

_MOST_VALIDATION_QUESTIONS = 1000
_UNSAVED_SETTINGS = {"loggers", "checkpoint_steps", "cache_gradients", "checkpoint_layers"}  # they change no weight

Command = Callable[..., dict[str, Any]]


class SplitRows:
    """Rows split by question. Only those for validation are held in memory."""

    def __init__(self, rows: RowSource, config: Config) -> None:
        self._rows, keys, digest = rows, set[str](), hashlib.sha256()
        self._count = with_question = 0
        episode = None
        for example in rows:
            if example.trajectory is not episode:
                keys.add(question_key(episode := example.trajectory))
                digest.update(msgspec.json.encode(episode))
            digest.update(
                msgspec.json.encode(
                    [example.step, example.positives, example.negatives, example.relevant, example.weight]
                )
            )
            self._count, with_question = self._count + 1, with_question + bool(episode.question)
        share = min(config.train.validation_share, _MOST_VALIDATION_QUESTIONS / len(keys))
        self._held = set(hold_out(list(keys), str, share, f"validation {config.seed}")[1])
        if not self._held:
            raise AgentIRError("All rows are about one question, so none can be held out for validation. Add more.")
        self.digest, self.contexts = digest.hexdigest(), _contexts(config, 2 * with_question >= self._count)

    def training(self) -> Iterator[Example]:
        return (example for example in self._rows if question_key(example.trajectory) not in self._held)

    def validation(self) -> list[Example]:
        return [example for example in self._rows if question_key(example.trajectory) in self._held]

    def sample(self, size: int, seed: int) -> list[Example]:
        """About `size` of the training rows."""
        chance = random.Random(seed)
        return [example for example in self.training() if chance.random() * self._count < size]


def _contexts(config: Config, has_questions: bool) -> list[Context]:
    """The context to train on, then the others that the same model could be searched with."""
    if config.encoder.context != "auto":
        return [config.encoder.context]
    return [FULL_CONTEXT, "reasoning", "question", "query"] if has_questions else ["reasoning", "query"]


def on_first_process(command: Command) -> Command:
    """Under `accelerate launch`, only the first process runs the command. The others help it train, and give {}."""

    @functools.wraps(command)
    def run(config: Config, *arguments: Any) -> dict[str, Any]:
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return command(config, *arguments)
        from agentir.training import processes, trainer

        processes.join(config.encoder.device)
        result = {}
        if processes.rank():
            trainer.assist()
        else:
            result = command(config, *arguments)
            processes.from_first(None)
        processes.leave()
        return result

    return run


@on_first_process
def train(config: Config, rows_source: str, out: Path) -> dict[str, Any]:
    check_output_folder(out, "run")
    source = RowSource(rows_source)
    next(iter(source))  # a fault in the rows is named before one in the corpus
    corpus = Corpus(config, fallback=source.inline_documents)
    source.check_ids(corpus.ids)
    rows = SplitRows(source, config)
    encoder = load_base_encoder(corpus, out)
    with claim_folder(out, "run"):
        base, stages = build_base(corpus, encoder, out), Stages(out)
        training = tune(rows, base, corpus.config, out, stages)
        if "training" not in stages.skipped:
            for stale in REPORT_FILES:  # they describe the model that was just replaced
                (out / stale).unlink(missing_ok=True)
    return training | {"index": base.summary, "model": str(out / MODEL)}


def load_base_encoder(corpus: Corpus, out: Path) -> "LocalEncoder":
    if Path(corpus.model).resolve() == (out / MODEL).resolve():
        raise AgentIRError(f"The base model is {out / MODEL}, which this run would replace. Choose another --out.")
    return corpus.load_encoder()


def build_base(corpus: Corpus, encoder: "LocalEncoder", out: Path) -> Base:
    """A query tower searches the base index itself. With both towers it is kept apart, for the baselines."""
    own, other = (INDEX, BASE_INDEX) if corpus.config.train.towers == "query" else (BASE_INDEX, INDEX)
    return corpus.build(out / own, encoder, reuse=[out / other])


def encoder_inputs(base: Base, config: Config) -> list[Any]:
    """All that decides what the base retriever returns."""
    manifest, encoder = base.index.manifest, base.encoder
    settings = [encoder.prefixes, encoder.max_tokens, config.encoder.precision, manifest.settings]
    inputs = [manifest.documents, manifest.encoding.fingerprint, encoder.weights_fingerprint(), settings]
    return inputs + [manifest.tuning] * bool(manifest.tuning)


def tune(rows: SplitRows, base: Base, config: Config, out: Path, stages: Stages) -> dict[str, Any]:
    """Make `out` a searchable run. This trains `base.encoder` in place."""
    from agentir.training.processes import count
    from agentir.training.trainer import clear_checkpoints

    settings = [config.train.model_dump(exclude=_UNSAVED_SETTINGS), rows.contexts, config.seed, config.eval.k, count()]
    inputs = [rows.digest, encoder_inputs(base, config), settings]
    checkpoints = out / CHECKPOINTS / stage_key(inputs)[:16]
    result = stages.run("training", inputs, out / MODEL, lambda: _fit(rows, base, config, out / MODEL, checkpoints))
    clear_checkpoints(out / CHECKPOINTS, out / TENSORBOARD)

    if config.train.towers == "both":
        from agentir.encoders.local import LocalEncoder

        encoded_here = config.changed({"vectors": {"file": None}})
        write_index(
            out / INDEX,
            base.index.documents,
            LocalEncoder(str(out / MODEL), config.encoder),
            encoded_here,
            [base.index.path],
        )
    search = config.search
    write_json(out / RUN_FILE, RunManifest(MODEL, INDEX, search.mode, search.bm25_weight, search.fusion))
    return result


def _fit(rows: SplitRows, base: Base, config: Config, folder: Path, checkpoints: Path) -> dict[str, Any]:
    from agentir.training.fusion import MOST_ROWS, learn_fusion, validate_fusion
    from agentir.training.trainer import fine_tune

    def hybrid(context: Context) -> HybridRetriever:
        dense = DenseRetriever(base.index, base.encoder, context, cache={})
        return HybridRetriever(dense, Bm25Retriever(base.index, context), Config().search.bm25_weight)

    validation, query_tower = rows.validation(), config.train.towers == "query"
    fusion, scores = None, dict[str, float]()
    if config.train.learn_fusion:
        fusion = learn_fusion(hybrid(rows.contexts[0]), rows.sample(MOST_ROWS, config.seed))
    if fusion and not query_tower:  # after training, the base index no longer fits the model
        fusion, scores = validate_fusion(hybrid(rows.contexts[0]), fusion, validation, config.eval.k)
    result = fine_tune(base.encoder, base.index, rows.training(), validation, config, rows.contexts, checkpoints)
    if fusion and query_tower:
        fusion, scores = validate_fusion(hybrid(result["context"]), fusion, validation, config.eval.k)
    if query_tower:
        documents = replace(base.index.manifest.encoding, model=store_model_name(base.index.model, folder))
    else:
        documents = replace(base.encoder.document_encoding(), model="./")
    with atomic_folder(folder) as draft:
        base.encoder.save(draft, result["context"], documents, fusion)
    return result | {"fusion": "learned" if fusion and fusion.chosen else "fixed", "fusion_scores": scores}
