"""Warnings about what is unusual in the data, including columns that leak the label."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.data.column_formats import ColumnFormat
from polylogit.data.source import Source
from polylogit.errors import Excerpt, MessagePart, Option, PolylogitWarning, any_of, listed, quoted
from polylogit.metrics.histograms import SignalReader, choose_signals
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.labels import label_key
from polylogit.schema.schema import Schema
from polylogit.schema.spelling import folded, normalised, visible
from polylogit.training.chunker import LabelledBatch
from polylogit.training.column_choice import IDENTIFIER
from polylogit.training.column_kinds import ID_NAME
from polylogit.training.column_stats import FEW_ROWS, NumberStats, StringStats, TableStats
from polylogit.training.roles import Roles
from polylogit.training.suspect_cells import numeric_looking_cell, placeholder_date
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import ImputedColumn
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.tf_idf import Text
from polylogit.values.numerals import looks_like_value
from polylogit.values.table import Array

MAX_QUOTED = 5
MIN_NUMBERS_PER_WORD = 4  # distinct values; codes such as playing cards or ticket numbers have fewer
ONLY_ORDERS = "the time column, which only orders the rows here"


MIN_BASELINE_ERRORS = 10  # of always guessing the commonest class; with fewer, a perfect column may be chance
MAX_ERROR_SHARE = 0.01  # the share of those errors that a column may still make
MIN_ROWS_PER_VALUE = 5  # fewer, and looking a value up is only remembering the rows


def data_warnings(
    stats: TableStats, metadata: Metadata, formats: Mapping[str, ColumnFormat], roles: Roles
) -> Iterator[PolylogitWarning]:
    label = roles.label
    if stats.unlabelled:
        rows = "1 row has" if stats.unlabelled == 1 else f"{stats.unlabelled:,} rows have"
        yield PolylogitWarning(
            f"{rows} no label, and so no part in training.", code="unlabelled_rows", column=label
        )
    classes = len(metadata.classes)
    if stats.rows > FEW_ROWS and 3 * classes > stats.rows:
        message = f"The label has {classes:,} classes in {stats.rows:,} rows. Is it a measurement?"
        yield PolylogitWarning(message, code="many_classes", column=label)
    if not roles.labels_as_written:
        yield from _label_warnings(roles.label, stats, metadata)
    for column in metadata.columns:
        if isinstance(column, Categorical) and (alike := _alike(column.levels + column.rare, folded)):
            message = f"In column {quoted(column.name)}, these are separate categories: {listed(alike)}."
            yield PolylogitWarning(message, code="similar_values", column=column.name)
        summary = stats.columns[column.name]
        if isinstance(summary, NumberStats) and column.name in roles.inherited and len(summary.days):
            yield from _logged_date_warnings(column.name, summary)
        if column.name not in roles.chosen and isinstance(summary, StringStats) and summary.present:
            likeliest = next(_string_warnings(column, summary, formats[column.name]), None)
            if likeliest is not None:
                yield likeliest
    yield from _unused_feature_warnings(roles, metadata.columns)


def _unused_feature_warnings(roles: Roles, columns: Iterable[Column]) -> Iterator[PolylogitWarning]:
    """Warn of columns that `features` named and the model does not use, once for each reason."""
    reasons = {column.name: column.ignored for column in columns}
    unused: dict[str, list[str]] = {}
    for name in roles.requested:
        if reason := reasons.get(name, ONLY_ORDERS):
            unused.setdefault(reason, []).append(name)
    for reason, names in unused.items():
        subject = "it is" if len(names) == 1 else "each is"
        message: list[MessagePart] = [f"The model does not use {listed(names)} of ", Option("features")]
        message.append(f", since {subject} {reason}.")
        if reason == IDENTIFIER or names[0] in roles.inherited:
            message += [
                " To use it all the same, name it with ",
                *any_of("numeric", "categorical", "text"),
                ".",
            ]
        yield PolylogitWarning(*message, code="unused_feature", column=names[0])


def _label_warnings(label: str, stats: TableStats, metadata: Metadata) -> Iterator[PolylogitWarning]:
    labels = stats.columns[label]
    assert isinstance(labels, StringStats)
    if merged := _alike(sorted(set(map(visible, labels.counts or ()))), label_key):
        message = f"These labels are spelled almost alike, and count as one class: {listed(merged)}. "
        remedy: list[MessagePart] = [Option("categorical", label), " keeps them apart."]
        yield PolylogitWarning(message, *remedy, code="merged_labels", column=label)
    if alike := _alike(map(str, metadata.classes), _label_key):
        message = f"These labels are spelled almost alike, and are separate classes: {listed(alike)}."
        yield PolylogitWarning(message, code="similar_values", column=label)


def _logged_date_warnings(name: str, summary: NumberStats) -> Iterator[PolylogitWarning]:
    """Warn of a placeholder date in a prediction log. A request that was answered must not stop training."""
    if day := placeholder_date(summary.days):
        message = f"In column {quoted(name)}, {day} lies far from all the other dates. If it is none, pass "
        yield PolylogitWarning(message, Option("missing", day), ".", code="placeholder_date", column=name)


def log_warnings(
    source: Source, columns: Collection[Column], chosen: Collection[str]
) -> Iterator[PolylogitWarning]:
    """Warn of keys that only some rows of a prediction log have, and of constraints that were dropped."""
    if source.logged is None:
        return
    yield from source.unsent_warnings({column.name for column in columns if not column.ignored})
    free = {column.name for column in columns if not column.ignored and not column.sign}
    served_fields = source.served.used if source.served else ()
    for served in served_fields:
        if served.monotone and served.name in free:
            yield PolylogitWarning(
                f"The served model is {served.monotone} in {quoted(served.name)}, and this one need not be. "
                "To keep the constraint, give ",
                Option(served.monotone, served.name),
                ", and the same ",
                Option("positive"),
                " if it had one.",
                code="dropped_constraint",
                column=served.name,
            )
    named = {*chosen, source.key, *(column.name for column in columns)}
    if extra := [name for name in source.logged.extra if name not in named]:
        yield PolylogitWarning(
            f"Keys that the served model did without are left out: {listed(extra)}. "
            "To use one, name it with ",
            *any_of("numeric", "categorical", "text"),
            ".",
            code="extra_keys",
        )


def _string_warnings(
    column: Column, summary: StringStats, written: ColumnFormat
) -> Iterator[PolylogitWarning]:
    """Warn of strings that might be more useful as another kind. The likeliest cause comes first."""
    name = quoted(column.name)
    values = summary.counts or ()
    fate = "read as text" if isinstance(column, Text | Embedded) else "read as categories"
    if column.ignored:
        fate = "left out"
    if written.kind in ("words", "code"):
        return
    if values and all(map(_is_container, values)):
        yield PolylogitWarning(
            f"Column {name} holds objects or lists, which are read as plain strings. "
            "Give each of their fields a column of its own.",
            code="nested_values",
            column=column.name,
        )
    if isinstance(column, Categorical) and not column.ignored:
        words = [value for value in values if not looks_like_value(value)]
        if words and len(values) - len(words) > MIN_NUMBERS_PER_WORD * len(words):
            yield PolylogitWarning(
                f"Column {name} is read as categories, since it has ",
                _quoting(words, summary),
                " among its numbers. Give those as ",
                Option("missing"),
                " to use the numbers, or confirm with ",
                Option("categorical"),
                ".",
                code="words_among_numbers",
                column=column.name,
            )
    if not ID_NAME.search(column.name) and (cell := numeric_looking_cell(summary.sample)):
        yield PolylogitWarning(
            f"Column {name} is {fate}, though cells such as ",
            _quoting([cell], summary),
            " look like numbers or dates. Read dates with ",
            Option("date_format"),
            ", and numbers in one unit with ",
            Option("numeric"),
            ", or confirm with ",
            *any_of("categorical", "text", "drop"),
            ".",
            code="unread_column",
            column=column.name,
        )


def _quoting(values: list[str], summary: StringStats) -> str:
    """List the values.

    If one is a single row's, the list is an `Excerpt`, which the model file leaves out.
    """
    text = listed(values, MAX_QUOTED)
    rows = summary.rows or {}
    are_repeated = all(rows.get(value, 1) > 1 for value in values[:MAX_QUOTED])
    return text if are_repeated else Excerpt(text)


def _is_container(value: str) -> bool:
    return value[0] + value[-1] in ("{}", "[]")


def _label_key(label: str) -> str:
    return folded(normalised("NFKC", label)).removesuffix(".0").rstrip(".,;")


def _alike(values: Iterable[str], key: Callable[[str], str]) -> list[str]:
    """Return the values that share their key with another."""
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(key(value), []).append(value)
    alike = []
    for group in spellings.values():
        if len(group) > 1:
            alike += group
    return alike


def leak_warnings(
    columns: Sequence[Column], schema: Schema, sample: LabelledBatch
) -> Iterator[PolylogitWarning]:
    """Warn of columns that give the label away alone, as one that is recorded after the outcome does."""
    y = np.unique(sample.y, return_inverse=True)[1]
    baseline_errors = len(y) - np.bincount(y).max()
    if baseline_errors < MIN_BASELINE_ERRORS:
        return
    leaking = []
    for name, x in _variables(columns, schema, sample.inputs):
        if _rule_errors(x, y) <= MAX_ERROR_SHARE * baseline_errors and name not in leaking:
            leaking.append(name)
    if leaking:
        yield PolylogitWarning(
            f"The label follows from one column alone: {listed(leaking)}. "
            "If that is not known when you predict, leave it out with ",
            Option("drop"),
            ".",
            code="label_leak",
            column=leaking[0],
        )


def _variables(
    columns: Sequence[Column], schema: Schema, rows: ValidatedBatch
) -> Iterator[tuple[str, Array]]:
    """Yield a column's name with its values, and also with whether they are missing."""
    checked = [column for column in columns if isinstance(column, ImputedColumn | Categorical)]
    watched = choose_signals(checked, (), schema, rows)
    for (column, *_), x in zip(watched, SignalReader(watched, schema).read(rows).T, strict=True):
        missing = np.isnan(x)
        if missing.all():
            continue
        if missing.any():
            yield column.name, missing
            # A missing number lies among the others, and a missing category is one more level.
            stand_in = x[~missing].mean() if isinstance(column, ImputedColumn) else column.width
            x = np.where(missing, stand_in, x)
        yield column.name, x


def _rule_errors(x: Array, y: Array) -> int:
    """Count the errors of a rule on x alone: a class for each value if values are few, or else each range."""
    values, codes = np.unique(x, return_inverse=True)
    if MIN_ROWS_PER_VALUE * len(values) <= len(y):
        pairs, counts = np.unique(np.int64(y.max() + 1) * codes + y, return_counts=True)
        best = np.zeros(len(values), np.intp)
        np.maximum.at(best, pairs // (y.max() + 1), counts)
        return int(len(y) - best.sum())
    mean_codes = np.bincount(y, codes) / np.bincount(y)
    ranks = mean_codes.argsort().argsort()[y]  # of each row's class, in the order of x
    # Ties are put in the worst order, since no rule can tell equal values apart.
    return int((ranks[np.lexsort((-ranks, codes))] != np.sort(ranks)).sum())
