"""From the survey to the model's classes."""

from polylogit.errors import DataError, quoted
from polylogit.schema.labels import Classes, ClassFinder, classes_of
from polylogit.training.survey import FEW_ROWS, Levels, Survey

MOST_CLASSES = 10_000


def choose_classes(survey: Survey, label: str, positive: object) -> Classes:
    """In order, but for the `positive` one of two, which comes second."""
    labels = survey.columns[label]
    assert isinstance(labels, Levels)
    column = f"The label column {quoted(label)}"
    if not survey.rows:
        raise DataError(f"{column} is empty in every row that has a weight. Check --label.")
    if survey.rows > FEW_ROWS and labels.distinct == survey.rows:
        raise DataError(
            f"{column} has a different value in each of its {survey.rows:,} rows, so this is not a "
            "classification. Name a column of classes with --label, or group the values into bands."
        )
    if labels.counts is None or len(labels.counts) > MOST_CLASSES:
        raise DataError(f"{column} has more classes than the limit of {MOST_CLASSES:,}. Check --label.")
    classes = classes_of(labels.counts)
    if len(classes) < 2:
        raise DataError(f"{column} has only one class, {quoted(classes[0])}. A classifier needs two or more.")
    if positive is None:
        return classes
    if len(classes) > 2:
        raise DataError(
            f"--positive needs two classes, and there are {len(classes):,}. Say which matter with --cost."
        )
    return classes if ClassFinder(classes).require(positive, "--positive") else classes[::-1]
