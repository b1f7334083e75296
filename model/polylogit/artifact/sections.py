"""The optional sections of a model file: for sets, drift, the encoder and so on. None holds a row."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from polylogit.errors import quoted
from polylogit.schema.decision import Rule
from polylogit.transforms.axes import CalendarPart
from polylogit.transforms.splines import TIMES


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Quantiles(_Section):
    """Of the probability that held-out rows gave their true class."""

    rows: int
    ranks: list[int]  # ascending from 1
    cutoffs: list[float]  # at most the probability of that rank, counting from the smallest

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if self.ranks[:1] != [1] or len(self.ranks) != len(self.cutoffs):
            raise ValueError("expected a cut-off for each rank, from rank 1")
        return self


class ClassGroup(Quantiles):
    """Of the rows of one class, or of all the classes that have too few rows each."""

    classes: list[int]  # by their places


class Coverage(Quantiles):
    """Of all the held-out rows. These hold for a class that is in no group."""

    groups: list[ClassGroup] | None = None


class Importance(_Section):
    """The mean absolute contribution of a column or a pair, over a sample of the training rows."""

    columns: list[str] = Field(min_length=1, max_length=2)
    importance: float = Field(ge=0)

    @property
    def feature(self) -> str:
        return TIMES.join(self.columns)


CurveErrors = list[list[float]]
"""A curve's standard errors, [classes, cells]: of each class against the average one or, of two, one row."""


class Range(_Section):
    """Of a column's numbers in training. The median is that of a sample, and is one of the values."""

    least: float
    median: float
    greatest: float


class Pretrained(_Section):
    """The encoder that the file carries, and how it is used."""

    name: str
    revision: str | None = None  # the commit, if it came from Hugging Face
    sha256: str  # of the ONNX file that it came as
    size: int = Field(ge=1)  # of a vector
    pooling: list[str]  # none, if its own graph gives one vector for the whole text or picture
    unit_length: bool
    batched: bool  # if not, a vector would depend on the others in its batch

    def facts(self) -> list[str]:
        """As a summary or a report gives them."""
        revision = f" at {self.revision[:12]}" if self.revision else ""
        steps = [f"{' and '.join(self.pooling)} pooling" if self.pooling else "its own pooling"]
        if self.unit_length:
            steps.append("unit length")
        facts = [f"{self.name}{revision}, SHA-256 {self.sha256[:12]}", f"{', '.join(steps)}, {self._usage()}"]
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
    """Its graph scales and normalises the pixels. Its column says how a picture is resized."""

    takes: Literal["pictures"] = "pictures"

    def _usage(self) -> str:
        return "with pictures prepared by its preprocessor_config.json"


def _input_of(encoder: Any) -> str:
    return str(
        encoder.get("takes", "texts") if isinstance(encoder, dict) else getattr(encoder, "takes", "texts")
    )


AnyEncoder: TypeAlias = Annotated[
    Annotated[TextEncoder, Tag("texts")] | Annotated[PictureEncoder, Tag("pictures")],
    Discriminator(_input_of),
]

MOST_EDGES = 17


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
    edges: list[float] = Field(max_length=MOST_EDGES)
    shares: list[float] = []  # of the rows: missing, unseen, then each bin

    @model_validator(mode="after")
    def _one_share_a_bin(self) -> Self:
        if self.shares and len(self.shares) != len(self.edges) + 3:
            raise ValueError("expected a share for each bin")
        return self


class Drift(_Section):
    """What training looked like. `rows` and `predicted_rows` are effective sizes, where rows have weights."""

    rows: float
    signals: list[Signal]
    predicted_rows: float
    predicted: list[float]  # the share of rows that the model gave each class
    rule: Rule = None  # by which it did, if the file has another now
