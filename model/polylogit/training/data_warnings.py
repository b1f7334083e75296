"""What trains, but is often a fault in the data, as warnings."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from polylogit.artifact.metadata import Metadata
from polylogit.data.cells import is_figure
from polylogit.data.source import Source
from polylogit.dates import day_text
from polylogit.errors import listed, quoted
from polylogit.missing import USUAL
from polylogit.schema.accents import normalised
from polylogit.schema.spelling import TRUTHS, folded
from polylogit.training.kinds import ID_NAME
from polylogit.training.lookalikes import unread_figure
from polylogit.training.survey import FEW_ROWS, Levels, Numbers, Survey
from polylogit.transforms.columns import Column
from polylogit.transforms.embedding import Embedded
from polylogit.transforms.numbers import Date
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.tf_idf import Text

FIGURES_TO_A_WORD = 4  # distinct values; codes such as playing cards or ticket numbers have fewer
_FAR_DAYS = 3650


def data_warnings(survey: Survey, metadata: Metadata, chosen: Collection[str]) -> Iterator[str]:
    """`chosen` holds the columns whose kind the user named."""
    form = metadata.stated.get("date_format")
    if survey.unlabelled:
        rows = "1 row has" if survey.unlabelled == 1 else f"{survey.unlabelled:,} rows have"
        yield f"{rows} no label, and so no part in training."
    classes = len(metadata.classes)
    if survey.rows > FEW_ROWS and 3 * classes > survey.rows:
        yield f"The label has {classes:,} classes in {survey.rows:,} rows. Is it a measurement?"
    if alike := _alike(map(str, metadata.classes), _label_key):
        yield f"These labels are spelled almost alike, and are separate classes: {listed(alike)}."
    if "missing" not in metadata.stated:
        yield from _missing_labels(list(map(str, metadata.classes)))
    if form and not any(isinstance(column, Date) and column.format == form for column in metadata.columns):
        yield f"No column has dates that fit --date-format {quoted(form)}."
    for column in metadata.columns:
        if isinstance(column, Categorical) and (alike := _alike(column.levels + column.rare, folded)):
            yield f"In column {quoted(column.name)}, these are separate categories: {listed(alike)}."
        summary = survey.columns[column.name]
        if column.name in chosen:
            continue
        if isinstance(summary, Levels) and summary.present:
            yield from islice(_misread(column, summary), 1)
        elif isinstance(column, Date) and isinstance(summary, Numbers) and column.format != form:
            yield from _wrong_century(column, summary)
        elif isinstance(summary, Numbers) and summary.reading.padded and not column.ignored:
            yield (
                f"Column {quoted(column.name)} is read as numbers, but {quoted(summary.reading.padded)} "
                "starts with a zero, as a code does. Pass --categorical, or confirm with --numeric."
            )


def log_warnings(source: Source, columns: Iterable[Column], chosen: Collection[str]) -> Iterator[str]:
    """Of the keys that a prediction log has in only some rows."""
    if source.logged is None:
        return
    yield from source.unsent_warnings({column.name for column in columns if not column.ignored})
    if extra := [name for name in source.logged.extra if name not in chosen and name != source.key]:
        yield (
            f"Keys that the served model did without are left out: {listed(extra)}. "
            "To use one, name it with --numeric, --categorical or --text."
        )


def _wrong_century(column: Date, summary: Numbers) -> Iterator[str]:
    if "%y" in column.format and summary.greatest[0] > time.time() / 86_400 + _FAR_DAYS:
        yield (
            f"Column {quoted(column.name)} has years of two digits, read as far ahead as "
            f"{day_text(summary.greatest[0])}. Write four digits, or confirm with --date-format "
            f"{quoted(column.format)}."
        )


def _missing_labels(classes: list[str]) -> Iterator[str]:
    """Among words, NA may be a class like the others."""
    absent = [label for label in classes if label in USUAL.among_numbers]
    others = [label for label in classes if label not in absent]
    if absent and all(is_figure(label) or folded(label) in TRUTHS for label in others):
        yield (
            f"The label {quoted(absent[0])} is a class of its own. If it marks a row with no label, "
            f"pass --missing {quoted(absent[0])}."
        )


def _misread(column: Column, summary: Levels) -> Iterator[str]:
    """Strings that were probably meant as something else. The likeliest cause comes first."""
    name = quoted(column.name)
    values = summary.counts or ()
    if values and all(value[0] + value[-1] in ("{}", "[]") for value in values):
        yield (
            f"Column {name} holds objects or lists, which are read as plain strings. "
            "Give each of their fields a column of its own."
        )
    if isinstance(column, Categorical) and not column.ignored:
        words = [value for value in values if not is_figure(value)]
        if words and len(values) - len(words) > FIGURES_TO_A_WORD * len(words):
            yield (
                f"Column {name} is read as categories, since it has {listed(words, 5)} among its numbers. "
                "Give those as --missing to use the numbers, or confirm with --categorical."
            )
    if not ID_NAME.search(column.name) and (cell := unread_figure(summary.sample)):
        fate = "read as text" if isinstance(column, Text | Embedded) else "read as categories"
        yield (
            f"Column {name} is {'left out' if column.ignored else fate}, though cells such as {quoted(cell)} "
            "look like numbers or dates. Read dates with --date-format, and numbers in one unit with "
            "--numeric, or confirm with --categorical, --text or --drop."
        )


def _label_key(label: str) -> str:
    return folded(normalised("NFKC", label)).removesuffix(".0").rstrip(".,;")


def _alike(values: Iterable[str], key: Callable[[str], str]) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(key(value), []).append(value)
    return [value for group in spellings.values() if len(group) > 1 for value in group]
