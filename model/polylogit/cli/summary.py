"""A model in words, as `train` and `inspect` print it."""

from collections import Counter
from collections.abc import Sequence

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import Figures, SetFigures
from polylogit.cli.output import aligned
from polylogit.metrics.quality import positive_place
from polylogit.transforms.featurizer import Column
from polylogit.transforms.splines import describe_splines

MAX_COLUMNS_LISTED = 40  # past this many columns, they are counted by kind
MAX_CLASSES_LISTED = 12


def scores(figures: Figures) -> str:
    accuracy = _formatted(figures["accuracy"], ".2%")
    log_loss = _formatted(figures["log_loss"], ".4f")
    return f"accuracy {accuracy}, log loss {log_loss}, on {figures['rows']:,} rows"


def further_scores(figures: Figures, metadata: Metadata, has_costs: bool) -> list[str]:
    """What accuracy alone would hide. A file from an older release lacks some of it."""
    lines = []
    if "majority_accuracy" in figures:
        accuracy = figures["majority_accuracy"]
        log_loss = figures.get("majority_log_loss")
        lines.append(
            f"majority baseline: accuracy {_formatted(accuracy, '.2%')}, "
            f"log loss {_formatted(log_loss, '.4f')}"
        )
    if "recall" in figures:
        auc = figures.get("auc")
        place = positive_place(metadata, figures)
        precision = figures.get("precision") if place else figures.get("first_precision")
        recall = figures["recall"] if place else figures.get("first_recall")
        rates = f"precision {_formatted(precision, '.1%')}, recall {_formatted(recall, '.1%')}"
        lines.append(f"AUC {_formatted(auc, '.4f')}; of {metadata.classes[place]}: {rates}")
    if has_costs and (cost := figures.get("cost")) is not None:
        lines.append(f"cost {cost:.4f} a row")
    if sets := figures.get("sets"):
        lines.append(_sets(sets))
    return lines


def _sets(sets: SetFigures) -> str:
    line = (
        f"{sets['coverage']:.0%} sets: {sets['mean_size']:.2f} labels a row, "
        f"with the truth for {sets['covered']:.1%} of rows"
    )
    if by_class := sets["covered_by_class"]:
        worst = min(by_class, key=by_class.__getitem__)
        line += f"; least for {worst}, {by_class[worst]:.1%}"
    return line


def rule(metadata: Metadata) -> tuple[str, str]:
    """How the label is chosen, as a fact's name and text."""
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
    more = ", ..." * (len(classes) > MAX_CLASSES_LISTED)
    facts = [("Classes", f"{len(classes):,}: {', '.join(map(str, classes[:MAX_CLASSES_LISTED]))}{more}")]
    if metadata.rule is not None:
        facts.append(rule(metadata))
    facts += metadata.constraint_facts
    if metadata.pretrained:
        facts += zip(["Encoder", "", ""], metadata.pretrained.facts(), strict=False)
    if "validated_on" not in metrics:  # from `to_onnx`, or from another trainer
        return facts
    unlabelled = metrics["unlabelled_rows"]
    facts.append(("Rows", f"{metrics['rows']:,}" + f", and {unlabelled:,} with no label" * (unlabelled > 0)))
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


def _further(figures: Figures | None, metadata: Metadata) -> list[tuple[str, str]]:
    lines = further_scores(figures, metadata, bool(metadata.costs)) if figures else []
    return [("", line) for line in lines]


def _alpha(metadata: Metadata) -> str:
    alpha = f"{metadata.metrics['alpha']:.3g}"
    if metadata.grids:
        return f"{alpha} for linear terms; each curve and pair has its own"
    chosen = metadata.settings["alpha"] == "auto" and metadata.metrics["validation"] is not None
    return alpha + ", chosen by validation" * chosen


def _columns(columns: Sequence[Column]) -> list[str]:
    if len(columns) <= MAX_COLUMNS_LISTED:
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
