"""The query options of a prediction, which every protocol shares."""

from functools import lru_cache
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from polylogit.errors import PolylogitError, quoted


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    top_k: int | None = Field(
        None, ge=1, description="Give only this many of the likeliest classes, as `top`."
    )
    threshold: float | None = Field(
        None, ge=0, le=1, description="For two classes: the second wins at or above this probability."
    )
    explain: int | None = Field(
        None, ge=1, description="Add `explanations`, each with this many of the largest contributions."
    )
    toward: str | None = Field(None, description="Explain this class, and list only what speaks for it.")
    coverage: float | None = Field(
        None, gt=0, lt=1, description="Add `sets` of labels, which hold the true one this often."
    )
    strict: bool = Field(False, description="Refuse an unseen category instead of warning of it.")


@lru_cache(maxsize=256)
def parse_options(query: str) -> Options:
    """Equal queries give the same object, by which the batcher knows what it may merge."""
    try:
        return Options.model_validate(dict(parse_qsl(query, keep_blank_values=True)))
    except ValidationError as error:
        fault = error.errors()[0]
        raise PolylogitError(
            f"the option {fault['loc'][0]} cannot be {quoted(fault['input'])}: {fault['msg']}"
        ) from None
