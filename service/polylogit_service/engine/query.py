"""The query options of a prediction, which every protocol shares."""

from difflib import get_close_matches
from functools import cached_property, lru_cache
from itertools import islice
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from polylogit.errors import PolylogitError, quoted
from polylogit.runtime.predict_options import PredictOptions

MAX_COMPARED = 20  # unknown names in one query, which bounds the time that a long one takes


class QueryOptions(BaseModel):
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
    abstain: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="Add `abstained`: true for unfamiliar rows, and this share of the least certain.",
    )
    strict: bool = Field(False, description="Refuse an unseen category instead of warning of it.")

    @cached_property
    def question(self) -> PredictOptions:
        return PredictOptions(**self.model_dump())

    @cached_property
    def given(self) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True)


@lru_cache(maxsize=256)
def parse_options(query: str) -> QueryOptions:
    given = dict(parse_qsl(query, keep_blank_values=True))
    # Gateways add parameters of their own, so only what looks like a misspelt option is refused.
    for name in islice((name for name in given if name not in QueryOptions.model_fields), MAX_COMPARED):
        if meant := get_close_matches(name.lower(), QueryOptions.model_fields, n=1, cutoff=0.8):
            raise PolylogitError(
                f"there is no option {quoted(name)}. Did you mean {meant[0]}?", code="unknown_option"
            )
    try:
        return QueryOptions.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise PolylogitError(
            f"the option {fault['loc'][0]} cannot be {quoted(fault['input'])}: {fault['msg']}"
        ) from None
