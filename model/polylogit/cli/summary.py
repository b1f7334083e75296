"""A model in words, as `train` and `inspect` print it."""

from collections.abc import Sequence

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.training_info import EvaluationMetrics, SetMetrics
from polylogit.cli.output import aligned
from polylogit.metrics.classification import positive_index
from polylogit.transforms.featurizer import Column
from polylogit.transforms.splines import describe_splines

MAX_COLUMNS_LISTED = 40  # past this many columns, they are counted by kind
MAX_CLASSES_LISTED = 12
MAX_NAMES_PER_KIND = 6


def scores(scored: EvaluationMetrics) -> str:
    accuracy = _formatted(scored["accuracy"], ".2%")
    log_loss = _formatted(scored["log_loss"], ".4f")
    return f"accuracy {accuracy}, log loss {log_loss}, on {scored['rows']:,} rows"


def further_scores(scored: EvaluationMetrics, metadata: Metadata, has_costs: bool) -> list[str]:
    """Return the metrics that accuracy alone would hide. A file from an older release lacks some."""
    lines = []
    if "majority_accuracy" in scored:
        accuracy = scored["majority_accuracy"]
        log_loss = scored.get("majority_log_loss")
        lines.append(
            f"majority baseline: accuracy {_formatted(accuracy, '.2%')}, "
            f"log loss {_formatted(log_loss, '.4f')}"
        )
    if "recall" in scored:
        auc = scored.get("auc")
        index = positive_index(metadata, scored)
        if index == 0:
            precision = scored.get("first_precision")
            recall = scored.get("first_recall")
        else:
            precision = scored.get("precision")
            recall = scored["recall"]
        rates = f"precision {_formatted(precision, '.1%')}, recall {_formatted(recall, '.1%')}"
        lines.append(f"AUC {_formatted(auc, '.4f')}; of {metadata.classes[index]}: {rates}")
    if has_costs and (cost := scored.get("cost")) is not None:
        lines.append(f"cost {cost:.4f} a row")
    if sets := scored.get("sets"):
        lines.append(_sets(sets))
    return lines


def _sets(sets: SetMetrics) -> str:
    line = (
        f"{sets['coverage']:.0%} sets: {sets['mean_size']:.2f} labels a row, "
        f"with the truth for {sets['covered']:.1%} of rows"
    )
    if by_class := sets["covered_by_class"]:
        worst = min(by_class, key=by_class.__getitem__)
        line += f"; least for {worst}, {by_class[worst]:.1%}"
    return line


def rule(metadata: Metadata) -> tuple[str, str]:
    """Return a heading and a text that say how the label is chosen."""
    if metadata.threshold is not None:
        return "Threshold", f"{metadata.classes[1]} at a probability of {metadata.threshold:g} or more"
    if costs := metadata.costs_by_class:
        named = [f"{cost:g} to miss {label}" for label, cost in costs.items() if cost != 1]
        shown = named[:MAX_CLASSES_LISTED]
        if len(named) > len(shown):
            shown.append("...")
        if len(named) < len(costs):
            shown.append("1 for any other")
        return "Costs", ", ".join(shown)
    return "Label", "the likeliest class"


def _formatted(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def model_lines(metadata: Metadata, more: Sequence[tuple[str, str]] = ()) -> list[str]:
    return [*_columns(metadata.columns), "", *aligned([*_facts(metadata), *more])]


def _facts(metadata: Metadata) -> list[tuple[str, str]]:
    classes = metadata.classes
    metrics = metadata.metrics
    facts = [("Classes", f"{len(classes):,}: {_first_few(classes, MAX_CLASSES_LISTED)}")]
    if metadata.rule is not None:
        facts.append(rule(metadata))
    facts += metadata.constraint_facts
    if metadata.pretrained:
        facts += zip(["Encoder", "", ""], metadata.pretrained.facts(), strict=False)
    if "validated_on" not in metrics:  # from `to_onnx`, or from another trainer
        return facts
    rows = f"{metrics['rows']:,}"
    if metrics["unlabelled_rows"]:
        rows += f", and {metrics['unlabelled_rows']:,} with no label"
    facts.append(("Rows", rows))
    if metadata.grids:
        facts.append(("Terms", describe_splines(metadata.grids)))
    facts.append(("Alpha", _alpha(metadata)))
    ending = "converged" if metrics["converged"] else "DID NOT CONVERGE"
    objective = _formatted(metrics["objective"], ".7g")
    facts.append(("Fit", f"{ending} in {metrics['iterations']:,} iterations, objective {objective}"))
    held = metrics["validation"]
    method = metrics["validated_on"]
    facts.append(("Validation", f"{scores(held)} ({method})" if held else f"none: {method}"))
    facts += _further(held, metadata)
    if latest := metrics.get("latest"):
        method = f"the latest fifth by {metrics.get('time_column')}, when fitted to the rows before"
        facts += [("Latest", f"{scores(latest)} ({method})"), *_further(latest, metadata)]
    if tested := metrics["test"]:
        facts += [("Test", scores(tested)), *_further(tested, metadata)]
    return facts + [("Note", note) for note in metrics.get("notes", ())]


def _further(scored: EvaluationMetrics | None, metadata: Metadata) -> list[tuple[str, str]]:
    lines = further_scores(scored, metadata, bool(metadata.costs)) if scored else []
    return [("", line) for line in lines]


def _alpha(metadata: Metadata) -> str:
    alpha = f"{metadata.metrics['alpha']:.3g}"
    if metadata.grids:
        return f"{alpha} for linear terms; each curve and pair has its own"
    if metadata.settings["alpha"] == "auto" and metadata.metrics["validation"] is not None:
        return f"{alpha}, chosen by validation"
    return alpha


def _columns(columns: Sequence[Column]) -> list[str]:
    """Return a line for each column or, if there are many, for each kind."""
    if len(columns) <= MAX_COLUMNS_LISTED:
        rows = [(column.name, _kind(column), _detail(column)) for column in columns]
        return aligned([("Column", "Kind", ""), *rows])
    groups: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        groups.setdefault((_kind(column), column.ignored or ""), []).append(column.name)
    rows = []
    for (kind, reason), names in sorted(groups.items(), key=lambda group: -len(group[1])):
        shown = _first_few(names, MAX_NAMES_PER_KIND)
        rows.append((f"{len(names):,}", kind, f"{reason}: {shown}" if reason else shown))
    return aligned([("Columns", "Kind", ""), *rows])


def _first_few(values: Sequence[object], count: int) -> str:
    text = ", ".join(map(str, values[:count]))
    return f"{text}, ..." if len(values) > count else text


def _kind(column: Column) -> str:
    return "ignored" if column.ignored else column.shown_kind


def _detail(column: Column) -> str:
    return column.ignored or ", ".join(column.notes())
