"""What trains, but is often a fault in the data, as warnings."""

from collections.abc import Callable, Collection, Iterable, Iterator

from polylogit.artifact.metadata import Metadata
from polylogit.data.cells import is_figure
from polylogit.errors import listed, quoted
from polylogit.schema.accents import normalised
from polylogit.schema.spelling import folded
from polylogit.training.survey import FEW_ROWS, Levels, Survey
from polylogit.transforms.columns import Column
from polylogit.transforms.one_hot import Categorical

FIGURES_TO_A_WORD = 4  # distinct values; codes such as playing cards or ticket numbers have fewer


def doubts(survey: Survey, metadata: Metadata, chosen: Collection[str]) -> Iterator[str]:
    """`chosen` holds the columns whose kind the user named."""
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
        summary = survey.columns[column.name]
        if column.name not in chosen and isinstance(summary, Levels) and summary.counts:
            yield from _misread(column, summary.counts)


def _misread(column: Column, values: Collection[str]) -> Iterator[str]:
    """Strings that were probably meant as something else."""
    name = quoted(column.name)
    if all(value[0] + value[-1] in ("{}", "[]") for value in values):
        yield (
            f"Column {name} holds objects or lists, which are read as plain strings. "
            "Give each of their fields a column of its own."
        )
    elif isinstance(column, Categorical) and not column.ignored:
        words = [value for value in values if not is_figure(value)]
        if words and len(values) - len(words) > FIGURES_TO_A_WORD * len(words):
            yield (
                f"Column {name} is read as categories, since it has {listed(words, 5)} among its numbers. "
                "Empty those cells to use the numbers, or confirm with --categorical."
            )


def _label_key(label: str) -> str:
    return folded(normalised("NFKC", label)).removesuffix(".0").rstrip(".,;")


def _alike(values: Iterable[str], key: Callable[[str], str]) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(key(value), []).append(value)
    return [value for group in spellings.values() if len(group) > 1 for value in group]
