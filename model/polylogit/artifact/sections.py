"""The optional sections of a model's metadata: prediction sets, drift, the encoder and so on.

None of them holds a training row. The range of each value is declared on its field.
"""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from polylogit.errors import quoted
from polylogit.schema.decision import MIN_COST
from polylogit.transforms.axes import CalendarPart
from polylogit.transforms.splines import TIMES

MAX_MAGNITUDE = 1e150  # the product of two such numbers is still finite
MAX_EDGES = 17  # of a drift histogram

Probability: TypeAlias = Annotated[float, Field(ge=0, le=1)]
BoundedFloat: TypeAlias = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
NonNegativeFloat: TypeAlias = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
ClassCosts: TypeAlias = tuple[Annotated[float, Field(ge=MIN_COST, le=1 / MIN_COST)], ...]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Quantiles(_Section):
    """Quantiles of the probability that held-out rows gave their true class."""

    rows: int = Field(ge=1)
    ranks: list[int]  # ascending from 1
    cutoffs: list[Probability]  # at most the probability of that rank, counting from the smallest

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.ranks[:1] != [1] or len(self.ranks) != len(self.cutoffs):
            raise ValueError("expected a cut-off for each rank, from rank 1")
        return self


class ClassGroup(Quantiles):
    """The quantiles of one class, or of all the classes that have too few rows each."""

    classes: list[int]  # as indices


class Coverage(Quantiles):
    """The quantiles of all the held-out rows. They apply to any class that is in no group."""

    groups: list[ClassGroup] | None = None


class Importance(_Section):
    """The mean absolute contribution of a column or a pair, over a sample of the training rows."""

    columns: list[str] = Field(min_length=1, max_length=2)
    importance: float = Field(ge=0)

    @property
    def feature(self) -> str:
        return TIMES.join(self.columns)


CurveErrors = list[list[NonNegativeFloat]]
"""A curve's standard errors [classes, cells], each class against the average. Two classes have one row."""


class ValueRange(_Section):
    """The range of a column in training. The median is that of a sample, and is one of the values."""

    least: float
    median: float
    greatest: float


class Pretrained(_Section):
    """Describes the pretrained encoder that is bundled in the file, and how it is used."""

    name: str
    revision: str | None = None  # the commit, if it came from Hugging Face
    sha256: str  # of the ONNX file that it came as
    size: int = Field(ge=1)  # of a vector
    pooling: list[str]  # none, if its own graph gives one vector for the whole text or picture
    unit_length: bool
    batched: bool  # if not, a vector would depend on the others in its batch

    def facts(self) -> list[str]:
        """Return the lines that describe the encoder in a summary or a report."""
        source = self.name
        if self.revision:
            source += f" at {self.revision[:12]}"
        steps = [f"{' and '.join(self.pooling) or 'its own'} pooling"]
        if self.unit_length:
            steps.append("unit length")
        steps.append(self._usage())
        facts = [f"{source}, SHA-256 {self.sha256[:12]}", ", ".join(steps)]
        if not self.batched:
            facts.append("one row at a time, which is slower: in a batch, its answers would vary")
        return facts

    def _usage(self) -> str:
        raise NotImplementedError


class TextEncoder(Pretrained):
    configured: bool  # whether it had a sentence-transformers configuration, or got the defaults
    most_tokens: int = Field(ge=3, lt=2**31)
    prompt: str = ""  # stands before every text
    lower_case: bool = False

    def _usage(self) -> str:
        usage = f"up to {self.most_tokens:,} tokens"
        if self.prompt:
            usage += f", the prompt {quoted(self.prompt)}"
        source = "following its" if self.configured else "by default, as it has no"
        return f"{usage}: {source} sentence-transformers configuration"


class PictureEncoder(Pretrained):
    """An image encoder. Its graph normalises the pixels, and its column says how to resize."""

    takes: Literal["pictures"] = "pictures"

    def _usage(self) -> str:
        return "with pictures prepared by its preprocessor_config.json"


def _input_of(encoder: Any) -> str:
    """Return what an encoder takes. A text encoder stores no `takes` key."""
    if isinstance(encoder, dict):
        return str(encoder.get("takes", "texts"))
    return str(getattr(encoder, "takes", "texts"))


AnyEncoder: TypeAlias = Annotated[
    Annotated[TextEncoder, Tag("texts")] | Annotated[PictureEncoder, Tag("pictures")],
    Discriminator(_input_of),
]


class Signal(_Section):
    """One number in each row that is watched for drift, with its histogram in training.

    It is the input behind the term `first`: a number, or whether a word is there. For a category, which has
    `terms` terms, it is the rank of the row's term among them: from 1, and 0 for the base level. For a date,
    it may instead be a `part` of it, or the days `since` another.
    """

    column: int
    first: int
    part: CalendarPart | None = None
    since: str | None = None
    terms: int = 1
    edges: list[BoundedFloat] = Field(max_length=MAX_EDGES)
    shares: list[Probability] = []  # of the rows: missing, unseen, then each bin

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.shares and len(self.shares) != len(self.edges) + 3:
            raise ValueError("expected a share for each bin")
        return self


class Drift(_Section):
    """What training looked like. `rows` and `predicted_rows` are effective sizes, where rows have weights."""

    rows: NonNegativeFloat
    signals: list[Signal] = Field(min_length=1)
    predicted_rows: NonNegativeFloat
    predicted: list[Probability]  # the share of rows that the model gave each class
    rule: Probability | ClassCosts | None = None  # the rule behind `predicted`, if it has since been changed
