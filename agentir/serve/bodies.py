"""The JSON that the routes take and give."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from agentir.formats.filters import parse_filter
from agentir.formats.logs.hits import parse_hit
from agentir.records import Hit, SearchRequest, Step
from agentir.util.text import replace_surrogates

MOST_ITEMS = 10_000


def _mended(value: Any) -> Any:
    return replace_surrogates(value)[0] if isinstance(value, str) else "" if value is None else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Give some text")
    return text


def _none_as_empty(value: Any) -> Any:
    return [] if value is None else value


Text = Annotated[str, BeforeValidator(_mended)]
Query = Annotated[Text, AfterValidator(_not_blank)]
Id = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else _mended(value))]
K = Annotated[int, Field(ge=1, strict=True)]
Filter = Annotated[
    dict[str, Any] | None,
    AfterValidator(parse_filter),
    Field(description='Conditions on metadata: {"tenant": "a"}, a list for any of, or {"year": {"gte": 2020}}.'),
]
Listed = BeforeValidator(_none_as_empty)


class EarlierStep(BaseModel):
    query: Text = ""
    reasoning: Text = ""
    hits: Annotated[list[Id | dict[str, Any]], Field(max_length=MOST_ITEMS), Listed] = []

    def step(self) -> Step:
        hits = (Hit(item) if isinstance(item, str) else parse_hit(item) or Hit() for item in self.hits)
        return Step(self.query, self.reasoning, tuple(hits))


class SearchBody(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `reasoning` would be dropped in silence

    query: Query
    reasoning: Text = Field(default="", description="What the agent wrote just before this search.")
    question: Text = Field(default="", description="The overall question that the agent is working on.")
    history: Annotated[list[EarlierStep], Field(max_length=MOST_ITEMS), Listed] = []
    exclude: Annotated[list[Id], Field(max_length=MOST_ITEMS), Listed] = []
    filter: Filter = None
    k: K | None = None
    episode: Id = Field(default="", description="Joins the searches of one episode in the request log.")
    log: bool = Field(default=True, description="False keeps this search out of the request log.")

    def request(self) -> SearchRequest:
        history = tuple(step.step() for step in self.history)
        return SearchRequest(self.query, self.reasoning, self.question, history, frozenset(self.exclude), self.filter)


class FoundHit(BaseModel):
    id: str | None
    score: float | None
    title: str
    text: str
    parent: str | None = None
    metadata: dict[str, Any] | None = None

    @classmethod
    def of(cls, hit: Hit) -> "FoundHit":
        metadata = hit.metadata or None
        return cls(id=hit.id, score=hit.score, title=hit.title, text=hit.text, parent=hit.parent, metadata=metadata)


class Hits(BaseModel):
    hits: list[FoundHit]


class RetrieveBody(BaseModel):
    """Search-R1's body has `queries`, and BrowseComp-Plus's has `query`."""

    queries: Annotated[list[Text], Field(max_length=MOST_ITEMS)] | None = None
    query: Query | None = None
    topk: K | None = None
    return_scores: bool | None = False
    reasoning: Text | list[Text] = Field(default="", description="One text for all queries, or one for each.")
    question: Text | list[Text] = ""


class EmbeddingsBody(BaseModel):
    model: Text
    input: Any = Field(description="A text, or a list of texts.")
    encoding_format: Literal["float", "base64"] | None = "float"
    dimensions: int | None = None
