"""The query of a prediction request, whose options every protocol shares."""

from dataclasses import fields
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ConfigDict, Field, ValidationError, create_model

from polylogit.errors import PolylogitError, quoted
from polylogit.runtime.predict_options import PREDICT_OPTION_SPECS, PredictOptions

MAX_COMPARED = 20  # unknown names in one query, which bounds the time that a long one takes


def _declare_fields() -> dict[str, Any]:
    """Return a pydantic field for each of the library's prediction options."""
    declared = {}
    for option in fields(PredictOptions):
        spec = PREDICT_OPTION_SPECS[option.name]
        kind = spec.type | None if option.default is None else spec.type
        declared[option.name] = kind, Field(option.default, description=spec.description, **spec.bounds)
    return declared


_CONFIG = ConfigDict(frozen=True, allow_inf_nan=False)
_Fields: Any = create_model("_Fields", __config__=_CONFIG, **_declare_fields())


class QueryOptions(_Fields):
    """`PredictOptions` as they are parsed from text, and as OpenAPI describes them."""

    @cached_property
    def predict_options(self) -> PredictOptions:
        return PredictOptions(**self.model_dump())

    @cached_property
    def given(self) -> dict[str, object]:
        """The options that differ from their defaults."""
        return dict(self.model_dump(exclude_defaults=True))


@lru_cache(maxsize=256)
def parse_query(query: str) -> QueryOptions:
    given = dict(parse_qsl(query, keep_blank_values=True))
    # Gateways add parameters of their own, so only what looks like a misspelt option is refused.
    unknown = [name for name in given if name not in PREDICT_OPTION_SPECS]
    for name in unknown[:MAX_COMPARED]:
        if meant := get_close_matches(name.lower(), PREDICT_OPTION_SPECS, n=1, cutoff=0.8):
            raise PolylogitError(
                f"there is no option {quoted(name)}. Did you mean {meant[0]}?", code="unknown_option"
            )
    try:
        options: QueryOptions = QueryOptions.model_validate(given)
    except ValidationError as error:
        detail = error.errors()[0]
        raise PolylogitError(
            f"the option {detail['loc'][0]} cannot be {quoted(detail['input'])}: {detail['msg']}"
        ) from None
    return options
