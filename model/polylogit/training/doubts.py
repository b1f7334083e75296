"""What trains, but is often a fault in the data, as warnings."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator

from polylogit.artifact.metadata import Metadata
from polylogit.errors import quoted
from polylogit.features.columns import Categorical
from polylogit.features.names import folded, listed
from polylogit.training.survey import FEW_ROWS, Survey


def doubts(survey: Survey, metadata: Metadata) -> Iterator[str]:
    if survey.unlabelled:
        rows = "1 row has" if survey.unlabelled == 1 else f"{survey.unlabelled:,} rows have"
        yield f"{rows} no label, and so no part in training."
    classes = len(metadata.classes)
    if survey.rows > FEW_ROWS and 3 * classes > survey.rows:
        yield f"The label has {classes:,} classes in {survey.rows:,} rows. Is it a measurement?"
    if alike := _alike(map(str, metadata.classes), _label_key):
        yield f"These labels are spelled almost alike, and are separate classes: {listed(alike)}."
    for column in metadata.columns:
        if isinstance(column, Categorical) and (alike := _alike(column.levels + column.rare, folded)):
            yield f"In column {quoted(column.name)}, these are separate categories: {listed(alike)}."


def _label_key(label: str) -> str:
    return folded(unicodedata.normalize("NFKC", label)).removesuffix(".0").rstrip(".,;")


def _alike(values: Iterable[str], key: Callable[[str], str]) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(key(value), []).append(value)
    return [value for group in spellings.values() if len(group) > 1 for value in group]
