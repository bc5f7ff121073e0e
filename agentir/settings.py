"""One small group of settings for each part. `docs/configuration.md` explains them."""

import math
import os
from collections.abc import Mapping
from string import Formatter
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from agentir.errors import AgentIRError, suggest

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"

BM25_WEIGHT = 0.3

CONTEXTS = ("query", "question", "queries", "history", "documents", "reasoning", "question-reasoning")
TEMPLATE_FIELDS = ("query", "reasoning", "question", "queries", "history", "documents")

Mode = Literal["dense", "bm25", "hybrid"]
Labels = Literal["auto", "gold", "log"]
OracleName = Literal["local", "cross-encoder", "llm"]
ToolSet = Literal["search", "shell", "grep", "pull"]
Level = Literal["L0", "L1", "L2", "L3", "L4"]


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | os.PathLike) else value


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give a URL such as http://localhost:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise ValueError("settings are saved, so a URL may hold no login or query. Keys go in the environment.")
    return url


def _check_context(context: str) -> str:
    if "{" not in context and context not in ("auto", *CONTEXTS):
        raise ValueError(f"'{context}' is not a context or a template. {suggest(context, ('auto', *CONTEXTS))}")
    for _, field, form, conversion in Formatter().parse(context):
        if field is not None and (field not in TEMPLATE_FIELDS or form or conversion):
            raise ValueError(f"a template takes only plain fields, not {{{field}}}. {suggest(field, TEMPLATE_FIELDS)}")
    if "{" in context and "query" not in template_fields(context):
        raise ValueError("a template needs the field {query}.")
    return context


def checked_context(context: str) -> str:
    """For a context that comes from Python, where no settings group has checked it."""
    try:
        return _check_context(context)
    except ValueError as error:
        raise AgentIRError(f"context: {error}") from None


def template_fields(template: str) -> list[str]:
    return [field for _, field, _, _ in Formatter().parse(template) if field]


Context = Annotated[str, AfterValidator(_check_context)]  # a name in CONTEXTS, or a template
_Listed = BeforeValidator(_as_list)
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Url = Annotated[str, AfterValidator(_check_url)]
Source = Annotated[str, BeforeValidator(_path_as_text)]
Sources = Annotated[list[Source], _Listed]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown setting '{key}'. {suggest(str(key), cls._known_names())}")
        return values

    @classmethod
    def _known_names(cls) -> list[str]:
        return list(cls.model_fields)

    @classmethod
    def parse(cls, values: Mapping[str, Any] | None, where: str = "") -> Self:
        """Validate what a user gave, and name the first setting that is wrong."""
        try:
            return cls.model_validate(values or {})
        except ValidationError as error:
            first = error.errors()[0]
        if first["type"] == "value_error":
            problem = str(first["ctx"]["error"])
        else:
            problem = f"{first['msg']}, not {first['input']!r}."
        setting = ".".join(map(str, first["loc"]))
        raise AgentIRError(f"{where}{setting}: {problem}" if setting else f"{where}{problem}")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return self.parse(merge(self.model_dump(exclude_unset=True), changes))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Fill in the settings that the user did not give."""
        return self.parse(merge(defaults, self.model_dump(exclude_unset=True)))


class Inherited(Section):
    """A group whose settings, where they are at their defaults, are filled in from an index, a model or `llm`."""

    @model_validator(mode="before")
    @classmethod
    def _drop_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        defaults = {name: field.default for name, field in cls.model_fields.items()}
        return {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}


class ReadSettings(Section):
    search_tools: Annotated[list[str], _Listed] = []
    query_argument: str | None = None
    strict: bool = False
    feedback: Source | None = None
    rating_max: Count = 1


class Inputs(Inherited):
    """The files that a command reads, and how it reads their logs."""

    logs: Sources = []
    corpus: Source | None = None
    questions: Source | None = None
    qrels: Source | None = None
    test_logs: Sources = []
    test_questions: Source | None = None
    test_qrels: Source | None = None
    index: Source | None = None
    practice: Source | None = None
    read: ReadSettings = ReadSettings()


class EncoderSettings(Inherited):
    context: Context = "auto"
    query_prefix: str | None = None
    document_prefix: str | None = None
    pooling: Literal["mean", "cls", "lasttoken"] | None = None
    query_tokens: Annotated[int, Field(ge=16)] | None = None
    document_tokens: Annotated[int, Field(ge=16)] | None = None
    batch_tokens: Count | None = None
    device: str | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    request_precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    attention: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    url: Url | None = None
    api_key_env: str = "OPENAI_API_KEY"
    dimensions: Count | None = None
    input_types: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None


class PassageSettings(Section):
    structure: bool = True
    words: Count | None = None
    overlap: float = Field(default=0.15, ge=0, le=0.5)

    @model_validator(mode="before")
    @classmethod
    def _words_take_the_place_of_structure(cls, values: Any) -> Any:
        return {"structure": False} | values if isinstance(values, dict) and "words" in values else values


class VectorSettings(Section):
    kind: str = "auto"
    memory_gb: Positive | None = None
    recall: float = Field(default=0.97, gt=0, le=1)
    file: Source | None = None
    check_file: bool = True
    ray: str | None = None


class Bm25Settings(Section):
    language: str = "english"
    k1: float = Field(default=0.9, ge=0)
    b: float = Field(default=0.4, ge=0, le=1)
    analyzer: int = Field(default=3, ge=1, le=3)  # the version of the terms, which an index keeps through updates


class IndexSettings(Section):
    passages: PassageSettings = PassageSettings()
    vectors: VectorSettings = VectorSettings()
    bm25: Bm25Settings = Bm25Settings()

    @property
    def splitting(self) -> PassageSettings:
        """How to split the documents that are being read. One that brings its own vector stays whole."""
        return self.passages.changed({"structure": False}) if self.vectors.file else self.passages


class LlmSettings(Inherited):
    url: Url | None = None
    model: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    temperature: Annotated[float, Field(ge=0)] | None = None
    max_tokens: Count | None = None
    extra: dict[str, Any] = {}
    timeout: Positive = 600
    retries: int = Field(default=4, ge=0)
    input_price: float = Field(default=0, ge=0)
    output_price: float = Field(default=0, ge=0)

    @property
    def is_named(self) -> bool:
        return bool(self.model or self.url)

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that decide a reply."""
        return self.model_dump(include={"model", "temperature", "max_tokens", "extra"})


class AgentSettings(Section):
    tools: ToolSet = "search"
    task: Literal["answer", "rank"] = "answer"
    level: Level | None = None
    command: str | None = None
    command_seconds: Positive = 1800
    pull_documents: int = Field(default=300, ge=1, le=10_000)
    dialect: Literal["native", "tongyi", "search-r1"] = "native"
    prompt: str | None = None
    show_example: bool = False
    get_document: bool = False
    snippet_tokens: Count = 512
    document_characters: Count = 25_000
    max_calls: Count = 100
    context_tokens: Count = 110_592
    tokenizer: str | None = None
    concurrency: int = Field(default=8, ge=1, le=1024)
    token_budget: Count | None = None
    limit: Count | None = None


class LevelSettings(Section):
    l1_characters: Count = 50_000
    l2_characters: Count = 20_000
    total_characters: Count = 240_000
    kept_turns: Count = 12
    summary_characters: Count = 240_000
    kept_tokens: Count = 20_000


class ShellSettings(Section):
    seconds: Positive = 30
    output_lines: Count = 2000
    output_bytes: Count = 50_000
    memory_mb: int = Field(default=2048, ge=64)
    scratch_mb: Count = 512
    processes: int = Field(default=64, ge=8)
    unsandboxed: bool = False


def _check_redis_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("redis", "rediss", "unix"):
        raise ValueError("give a URL such as redis://localhost:6379/0.")
    if parts.password or "password" in parts.query:
        raise ValueError("settings are saved, so a URL may hold no password. Put it in REDIS_PASSWORD.")
    return url


class ServeSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    token_env: str | None = None
    body_bytes: Count = 4_000_000
    max_k: Count = 1000
    queue: Count = 1024
    batch: Count = 32
    log: Source | None = None
    files: bool = False
    tokens: dict[str, dict[str, Any]] = {}
    upstream: Url | None = None
    relay_bytes: Count = 64_000_000
    candidate: Source | None = None
    share: float = Field(default=0.0, ge=0, le=1)
    redis: Annotated[str, AfterValidator(_check_redis_url)] | None = None
    mask: Annotated[bool | str, Field(union_mode="left_to_right")] = True
    keep_days: Count | None = None

    @model_validator(mode="after")
    def _a_share_needs_a_candidate(self) -> Self:
        if self.share and not self.candidate:
            raise ValueError("a share is the candidate's. Give --candidate too.")
        return self


def _check_store_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.password or "password" in parts.query:
        raise ValueError("settings are saved, so a URL may hold no password. Put it in PGPASSWORD or QDRANT_API_KEY.")
    return url


class StoreSettings(Section):
    url: Annotated[Source, AfterValidator(_check_store_url)] | None = None
    collection: str | None = None
    vector: str | None = None
    id: str = "id"
    text: str | None = None
    distance: Literal["cosine", "dot", "euclidean"] = "cosine"


class RankSettings(Section):
    cross_encoder: Source = "cross-encoder/ms-marco-MiniLM-L6-v2"
    window: Annotated[int, Field(ge=2)] = 50
    snippet_tokens: Count = 512
    attempts: Count = 3


class SynthSettings(Section):
    oracle: OracleName = "local"
    labels: Labels = "auto"
    aim: Literal["missing", "step"] = "missing"
    pool: Annotated[int, Field(ge=2)] = 50
    positives: Count = 4
    cap_positives: bool = False
    negatives: Count = 7
    correct_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthands(cls, values: Any) -> Any:
        """The paper's oracle brings the paper's labels, and a number of positives is also their limit."""
        if not isinstance(values, dict):
            return values
        aim = {"aim": "step"} if values.get("oracle") == "llm" else {}
        return aim | ({"cap_positives": True} if "positives" in values else {}) | values


class HindsightSettings(Section):
    judge: bool = False
    pool: int = Field(default=60, ge=2, le=1000)
    snippet_tokens: Count = 200


class StudySettings(Section):
    tokens: Count | None = None
    money: Positive | None = None
    cases: int = Field(default=200, ge=0, le=100_000)

    @property
    def token_limit(self) -> float:
        """With no budget at all there is still a limit, so that a large log cannot run up a large bill."""
        return self.tokens or (math.inf if self.money else 5_000_000)


class ColdStartSettings(Section):
    """`questions` is an earlier name of `study.cases`. The teacher decides how many documents a case needs."""

    questions: int = Field(default=200, ge=4, le=100_000)
    multi_document_share: float = Field(default=0.5, ge=0, le=1)


class TrainSettings(Section):
    tune_encoder: bool | None = None
    minutes: Positive | None = None
    learn_documents: bool = True
    new_evidence_margin: float = Field(default=0.05, ge=0, le=1)
    towers: Literal["query", "both"] = "query"
    epochs: Count = 3
    learning_rate: Positive = 1e-4
    base_share: float = Field(default=0.3, ge=0, lt=1)
    batch_size: Count | None = None
    temperature: Positive | None = None
    warmup_share: float = Field(default=0.1, ge=0, lt=1)
    hard_negatives: int = Field(default=7, ge=0)
    validation_share: float = Field(default=0.1, gt=0, lt=1)
    drop_parts: float = Field(default=0.2, ge=0, lt=1)
    learn_fusion: bool = True
    accumulation: Count = 1
    cache_gradients: bool = False
    checkpoint_layers: bool = False
    full_softmax: int = Field(default=200_000, ge=0)
    lora_rank: Count | None = None
    lora_alpha: Positive = 64
    lora_dropout: float = Field(default=0.1, ge=0, lt=1)
    lora_modules: Annotated[list[str], _Listed] = []
    lora_save: Literal["adapter", "merged"] = "adapter"
    checkpoint_steps: Count = 200
    loggers: Annotated[list[str], _Listed] = []
    keep_better: bool = True

    @model_validator(mode="before")
    @classmethod
    def _a_trainer_setting_means_tuning(cls, values: Any) -> Any:
        others = {"learn_documents", "learn_fusion", "new_evidence_margin", "validation_share", "keep_better"}
        others.add("minutes")
        return {"tune_encoder": True} | values if isinstance(values, dict) and values.keys() - others else values

    @property
    def rows_per_batch(self) -> int:
        """Both-tower batches are smaller, because each row brings its passages."""
        return self.batch_size or (32 if self.towers == "query" else 8)


class LastStageSettings(Section):
    model: Source | None = None
    tune: bool = True
    context: Context = "question-reasoning"
    depth: int = Field(default=20, ge=2, le=1000)
    weight: Annotated[float, Field(ge=0)] | None = None
    request_tokens: int = Field(default=96, ge=32)
    document_tokens: int = Field(default=180, ge=16)
    epochs: Count = 1
    learning_rate: Positive = 2e-5
    batch_size: Count = 8
    negatives: Count = 4
    temperature: Positive = 1.0


def _check_bits(bits: int) -> int:
    if bits not in (2, 3, 4, 16, 32):
        raise ValueError("give 2, 3, 4, 16 or 32.")
    return bits


class LateSettings(LastStageSettings):
    negatives: Count = 7
    bits: Annotated[int, AfterValidator(_check_bits)] = 3
    towers: Literal["query", "both"] = "query"
    query_prefix: str = ""


class SearchSettings(Section):
    mode: Mode = "hybrid"
    fusion: Literal["auto", "fixed", "learned"] = "auto"
    bm25_weight: float = Field(default=BM25_WEIGHT, ge=0)
    skip_seen: bool = False
    repeat_documents: bool = False
    characters: int = Field(default=0, ge=0)
    rerank: Literal["cross-encoder", "llm"] | None = None
    rerank_depth: Count = 20
    rewrite: bool = False
    remote: Url | None = None
    remote_protocol: Literal["agentir", "search-r1", "browsecomp-plus"] = "agentir"
    remote_key_env: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_weight_means_fixed_fusion(cls, values: Any) -> Any:
        return {"fusion": "fixed"} | values if isinstance(values, dict) and "bm25_weight" in values else values

    @property
    def uses_encoder(self) -> bool:
        return self.mode != "bm25" and not self.remote

    @property
    def extras(self) -> list[str]:
        """The names of what is wrapped around the first stage."""
        names = ["rewriting"] if self.rewrite else []
        if self.rerank:
            names.append(f"{self.rerank} reranking")
        return names


class EvalSettings(Section):
    k: Count = 5
    segment_characters: Count = 200
    test_share: float = Field(default=0.25, gt=0, lt=1)
    skip_seen: bool = False


class GridSettings(Section):
    score: Literal["replay", "live"] = "replay"
    context: Annotated[list[Context], _Listed] = []
    trained: Annotated[list[bool], _Listed, Field(min_length=1)] = [False, True]
    labels: Annotated[list[Labels], _Listed] = []
    oracle: Annotated[list[OracleName], _Listed] = []
    retriever: Annotated[list[Mode], _Listed] = []
    model: Sources = []
    seed: Annotated[list[Seed], _Listed] = []
    tools: Annotated[list[ToolSet], _Listed] = []
    level: Annotated[list[Level], _Listed] = []
    last_stage: Annotated[list[Literal["none", "late", "reranker"]], _Listed] = []


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_nested else value
    return merged


def read_key(variable: str, required: bool = False) -> str:
    """A key or token from the environment. Errors name the variable, and never what it holds."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise AgentIRError(f"{variable} holds characters that no key has. Set it again.")
    if required and not key:
        raise AgentIRError(f"{variable} holds no key. Put one in that environment variable.")
    return key
