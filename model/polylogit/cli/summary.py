"""A model in words, as `train` and `inspect` print it."""

from collections import Counter
from collections.abc import Sequence

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import Figures
from polylogit.cli.output import aligned
from polylogit.transforms.columns import Column
from polylogit.transforms.grids import grid_counts

MOST_LISTED = 40  # past this many columns, they are counted by kind
MOST_CLASSES_LISTED = 12


def scores(figures: Figures) -> str:
    accuracy = _figure(figures["accuracy"], ".2%")
    log_loss = _figure(figures["log_loss"], ".4f")
    return f"accuracy {accuracy}, log loss {log_loss}, on {figures['rows']:,} rows"


def _figure(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def model_lines(metadata: Metadata, more: Sequence[tuple[str, str]] = ()) -> list[str]:
    return [*_columns(metadata.columns), "", *aligned([*_facts(metadata), *more])]


def _facts(metadata: Metadata) -> list[tuple[str, str]]:
    classes, metrics = metadata.classes, metadata.metrics
    more = ", ..." * (len(classes) > MOST_CLASSES_LISTED)
    facts = [("Classes", f"{len(classes):,}: {', '.join(map(str, classes[:MOST_CLASSES_LISTED]))}{more}")]
    if metadata.threshold is not None:
        facts.append(("Threshold", f"{classes[1]} at a probability of {metadata.threshold:g} or more"))
    if "validated_on" not in metrics:  # from `to_onnx`, or from another trainer
        return facts
    unlabelled = metrics["unlabelled_rows"]
    facts.append(("Rows", f"{metrics['rows']:,}" + f", and {unlabelled:,} with no label" * (unlabelled > 0)))
    if metadata.grids:
        facts.append(("Terms", grid_counts(metadata.grids)))
    facts.append(("Alpha", _alpha(metadata)))
    ending = "converged" if metrics["converged"] else "DID NOT CONVERGE"
    objective = _figure(metrics["objective"], ".7g")
    facts.append(("Fit", f"{ending} in {metrics['iterations']:,} iterations, objective {objective}"))
    held, method = metrics["validation"], metrics["validated_on"]
    facts.append(("Validation", f"{scores(held)} ({method})" if held else f"none: {method}"))
    if tested := metrics["test"]:
        facts.append(("Test", scores(tested)))
    return facts + [("Note", note) for note in metrics.get("notes", ())]


def _alpha(metadata: Metadata) -> str:
    alpha = f"{metadata.metrics['alpha']:.3g}"
    if metadata.grids:
        return f"{alpha} for linear terms; each curve and pair has its own"
    chosen = metadata.settings["alpha"] == "auto" and metadata.metrics["validation"] is not None
    return alpha + ", chosen by validation" * chosen


def _columns(columns: Sequence[Column]) -> list[str]:
    if len(columns) <= MOST_LISTED:
        return aligned([("Column", "Kind", ""), *((c.name, _kind(c), _detail(c)) for c in columns)])
    groups = Counter((_kind(column), column.ignored or "") for column in columns)
    rows = []
    for (kind, reason), count in groups.most_common():
        names = [c.name for c in columns if (_kind(c), c.ignored or "") == (kind, reason)]
        shown = ", ".join(names[:6]) + ", ..." * (count > 6)
        rows.append((f"{count:,}", kind, f"{reason}: {shown}" if reason else shown))
    return aligned([("Columns", "Kind", ""), *rows])


def _kind(column: Column) -> str:
    return "ignored" if column.ignored else column.shown_kind


def _detail(column: Column) -> str:
    return column.ignored or ", ".join(column.notes())
