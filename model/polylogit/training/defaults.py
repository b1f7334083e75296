"""Which terms a model gets where the user names none, and what becomes of the `--time` column."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from polylogit.data.column_formats import ColumnFormat
from polylogit.data.source import Source
from polylogit.errors import quoted
from polylogit.fit.settings import FitSettings
from polylogit.rows import Rows
from polylogit.schema.date_field import DateField
from polylogit.table import Table
from polylogit.training.roles import Roles
from polylogit.training.survey import Levels, survey
from polylogit.training.terms.choice import MAX_CLASSES


def default_terms(
    source: Source, roles: Roles, settings: FitSettings, has_bases: bool, tables: Rows[Table]
) -> tuple[str, list[str]]:
    """The terms, and any note for the summary."""
    has_pictures = source.served is not None and source.served.picture is not None
    if not source.first.is_table or has_pictures or settings.is_classical or has_bases:
        return "linear", []
    found = tables.reduce(partial(survey, replace(roles, features=[])))
    labels = found.columns[roles.label] if found else None
    if isinstance(labels, Levels) and labels.distinct > MAX_CLASSES:
        return "linear", [f"The model is linear, since further terms take at most {MAX_CLASSES:,} classes."]
    return "auto", []


def place_time(
    source: Source, roles: Roles, formats: Mapping[str, ColumnFormat], terms: str
) -> tuple[Roles, list[str]]:
    """The roles, with the time among the features if it can have calendar terms, and a note of which."""
    if roles.time is None:
        return roles, []
    time = f"The time column {quoted(roles.time)}"
    if roles.requested and roles.time not in roles.requested:
        return roles, [f"{time} only orders the rows. It is not among the features that were named."]
    if not isinstance(formats[roles.time].field, DateField):
        return roles, [f"{time} only orders the rows. It holds no dates, so it is not in the model."]
    if terms == "linear":
        return roles, [f"{time} only orders the rows. It is not in a linear model."]
    if source.logged and roles.time in (*source.logged.own, *source.logged.extra):
        return roles, [f"{time} only orders the rows, so that the model takes the same requests."]
    features = {*roles.features, roles.time}
    roles = replace(roles, features=[name for name in source.names if name in features])
    return roles, [f"{time} is in the model by its calendar terms alone, such as the weekday."]
