"""A model in words, as `train` and `inspect` print it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from polylogit.artifact.metadata import Metadata
from polylogit.cli.output import aligned
from polylogit.features.columns import Categorical, Column, Indexed, Text, Vector

MOST_LISTED = 40  # past this many columns, they are counted by kind
MOST_CLASSES_LISTED = 12


def scores(figures: Mapping[str, Any]) -> str:
    return (
        f"accuracy {figures['accuracy']:.2%}, log loss {figures['log_loss']:.4f}, on {figures['rows']:,} rows"
    )


def evaluation_lines(result: Mapping[str, Any]) -> list[str]:
    names = {"brier_score": "Brier score", "calibration_error": "calibration error", "auc": "AUC"}
    more = [f"{name} {result[key]:.4f}" for key, name in names.items() if result.get(key) is not None]
    return [scores(result), ", ".join(more)]


def comparison_lines(comparison: Mapping[str, Any]) -> list[str]:
    figures = [("", "Baseline", "New", "Change", "95% interval")]
    for name, key, spec in (("Accuracy", "accuracy", ".2%"), ("Log loss", "log_loss", ".4f")):
        if paired := comparison[key]:
            change, low, high = (f"{each:+{spec}}" for each in (paired["difference"], *paired["interval"]))
            old, new = format(paired["baseline"], spec), format(paired["new"], spec)
            figures.append((name, old, new, change, f"{low} to {high}"))
    changed = "Answers changed: {changed:,}, of which {gained:,} became right and {lost:,} became wrong."
    lines = ["", *aligned(figures, right=(1, 2, 3, 4)), "", changed.format_map(comparison)]
    if worst := comparison["worst_classes"]:
        cells = ("{class}", "{rows:,}", "{net_lost:,}", "{baseline_recall:.1%}", "{new_recall:.1%}")
        losers = [[cell.format_map(each) for cell in cells] for each in worst]
        heads = ["Lost most", "Rows", "Net loss", "Baseline recall", "New recall"]
        lines += ["", *aligned([heads, *losers], right=(1, 2, 3, 4))]
    return [*lines, "", comparison["verdict"]]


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
    chosen = metadata.settings["alpha"] == "auto" and metrics["validation"] is not None
    facts.append(("Alpha", f"{metrics['alpha']:.3g}" + ", chosen by validation" * chosen))
    ending = "converged" if metrics["converged"] else "DID NOT CONVERGE"
    facts.append(
        ("Fit", f"{ending} in {metrics['iterations']:,} iterations, objective {metrics['objective']:.7g}")
    )
    held, method = metrics["validation"], metrics["validated_on"]
    facts.append(("Validation", f"{scores(held)} ({method})" if held else f"none: {method}"))
    if metrics["test"]:
        facts.append(("Test", scores(metrics["test"])))
    return facts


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
    return "ignored" if column.ignored else "numeric" if isinstance(column, Indexed) else column.kind


def _detail(column: Column) -> str:
    if column.ignored:
        return column.ignored
    if isinstance(column, Text):
        return f"{len(column.vocabulary):,} words and pairs"
    if isinstance(column, Indexed):
        return f"{len(column.indices):,} indices, sparse"
    notes = [f"{len(column.fill):,} numbers"] if isinstance(column, Vector) else []
    if isinstance(column, Categorical):
        notes.append(f"{len(column.levels) + len(column.rare):,} levels")
        notes += [f"{len(column.rare):,} rare ones pooled"] * bool(column.rare)
        notes += [f"base {column.base}"] * (column.base is not None)
    return ", ".join(notes + ["some missing"] * column.indicator)
