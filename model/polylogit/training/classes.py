"""Chooses the model's classes from the statistics of the label column, and refuses unusable labels."""

from polylogit.data.source import Source
from polylogit.errors import DataError, MessagePart, Option, quoted
from polylogit.schema.labels import Classes, ClassFinder, classes_of, label_key
from polylogit.schema.spelling import visible
from polylogit.training.column_stats import FEW_ROWS, StringStats, TableStats, merged_levels
from polylogit.training.roles import Roles
from polylogit.values.missing import USUAL

MAX_CLASSES = 10_000


def choose_classes(stats: TableStats, source: Source, roles: Roles, positive: object) -> Classes:
    """Return the classes in sorted order, except that the `positive` one of two comes second."""
    label = roles.label
    label_type = source.type_of(label)
    labels = stats.columns[label]
    assert isinstance(labels, StringStats)

    def refusal(*parts: MessagePart, code: str = "invalid_label") -> DataError:
        return DataError(f"The label column {quoted(label)} ", *parts, code=code, column=label)

    if not stats.rows:
        raise refusal("is empty in every row that has a weight. Check ", Option("label"), ".")
    if label_type is list or _are_lists(labels.sample):
        raise refusal("holds lists, and a row has one class. Keep one, or train a model for each class.")
    if stats.rows > FEW_ROWS and labels.distinct == stats.rows:
        raise refusal(
            f"has a different value in each of its {stats.rows:,} rows, so this is not a classification. "
            "Name a column of classes with ",
            Option("label"),
            ", or group the values into bands.",
        )
    if labels.counts is None or len(labels.counts) > MAX_CLASSES:
        raise refusal(
            f"has more classes than the limit of {MAX_CLASSES:,}. Check ",
            Option("label"),
            ".",
            code="too_many_classes",
        )
    unclear = sorted(USUAL.among_strings.intersection(labels.counts))
    if unclear and source.options.missing is None:
        raise refusal(
            f"has {quoted(unclear[0])}, which may be a class or mark a row with no label. Pass ",
            Option("missing", unclear[0]),
            " to leave those rows out, or ",
            Option("missing", ""),
            " to keep it as a class.",
            code="ambiguous_label",
        )
    key = visible if roles.labels_as_written else label_key
    classes = classes_of(merged_levels(labels.counts, key), label_type)
    if len(classes) < 2:
        raise refusal(
            f"has only one class, {quoted(classes[0])}. A classifier needs two or more.", code="one_class"
        )
    if positive is None:
        return classes
    if len(classes) > 2:
        problem = f" needs two classes, and there are {len(classes):,}. Say which matter with "
        raise DataError(Option("positive"), problem, Option("cost"), ".")
    if ClassFinder(classes).require(positive, Option("positive")) == 0:
        return classes[::-1]
    return classes


def _are_lists(labels: list[str]) -> bool:
    """Whether they look like printed lists or sets. Intervals such as `[0, 20]`, all of two items, do not."""
    if not all(label[0] + label[-1] in ("[]", "{}") for label in labels):
        return False
    has_strings = any(label[1] in "'\"" for label in labels)
    return has_strings or len({label.count(",") for label in labels}) > 1
