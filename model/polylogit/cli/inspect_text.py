"""What `inspect` prints: a model's description, its curves and pairs, its weights and any tests."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from polylogit.artifact.sections import Importance
from polylogit.artifact.training_info import ModelTests
from polylogit.cli.output import aligned
from polylogit.cli.summary import model_lines
from polylogit.errors import listed
from polylogit.runtime.effects import MAX_CURVES, MAX_PAIRS, Effect, most_important, short_label
from polylogit.runtime.inspection import Inspection
from polylogit.runtime.predictor import Predictor

MAX_RANKED = 40
MAX_KNOTS = 16  # of a curve
MAX_CURVE_CLASSES = 8
MAX_HEADING = 10  # characters of a level
MAX_WEIGHTS_PRINTED = 1_500  # of more, only each class's largest are printed
LARGEST_PER_CLASS = 10

_HEADINGS = {
    "estimate": "Estimate",
    "std_error": "Std. error",
    "z": "z",
    "p_value": "P>|z|",
    "ci_low": "[95%",
    "ci_high": "interval]",
    "odds_ratio": "Odds ratio",
    "marginal_effect": "dP/dx",
}
_HEADINGS_WITHOUT_TESTS = {"effect": "Effect", "rows": "Rows"}
_FORMATS = {"z": ".2f", "p_value": ".3g", "effect": ".3f", "rows": ",.0f"}


def inspection_lines(predictor: Predictor, inspection: Inspection) -> list[str]:
    if inspection.reference is None and len(predictor.classes) == 2:  # the two tables would mirror each other
        inspection = Inspection(predictor, predictor.classes[0])
    lines = _description(predictor)
    if inspection.effects:
        against = "the average class" if inspection.reference is None else str(inspection.reference)
        lines += _effect_lines(predictor.metadata.importance or (), inspection.effects, against)
    lines += _weight_lines(predictor, inspection)
    if inspection.statistics is not None:
        lines += _test_lines(inspection.statistics)
    return lines


def _description(predictor: Predictor) -> list[str]:
    metadata = predictor.metadata
    facts = [("File", f"format {metadata.format_version}, SHA-256 {predictor.digest}")]
    if version := metadata.provenance.get("polylogit"):
        facts += [("Made by", f"polylogit {version}"), ("Options", _options_text(metadata.settings))]
    for file in metadata.provenance.get("data", []):
        facts.append(("Data", f"{file['name']}, SHA-256 {file['sha256']}"))
    for message in metadata.metrics.get("warnings", []):
        facts.append(("Warning", message))
    return model_lines(metadata, facts)


def _options_text(settings: Mapping[str, Any]) -> str:
    """List the options of training. Those that name columns are stored together, under `columns`."""
    options = dict(settings)
    options |= options.pop("columns", None) or {}
    return ", ".join(
        f"{name}={_value_text(value)}" for name, value in options.items() if value not in (None, {})
    )


def _value_text(value: Any) -> str:
    return listed(value) if isinstance(value, list) else str(value)


def _weight_lines(predictor: Predictor, inspection: Inspection) -> list[str]:
    records = inspection.linear_records()
    lines = []
    if predictor.embedder:
        lines += ["", "An embedding's weights mean nothing one by one. --out or --json gives them."]
        if not any("effect" in record for record in records):
            return lines
    if not records:
        return [*lines, "", "This model is from another trainer, so its weights are not known."]

    # With tests, it is the table that a statistician expects, in the columns' order.
    has_tests = "z" in records[0]
    is_cut = len(records) > MAX_WEIGHTS_PRINTED
    headings = {key: heading for key, heading in _HEADINGS.items() if key in records[0]}
    if not has_tests:
        headings |= _HEADINGS_WITHOUT_TESTS
    against = "" if inspection.reference is None else f", against {inspection.reference}"
    for label, group in groupby(records, lambda record: record["class"]):
        rows = list(group)
        if is_cut or not has_tests:
            rows.sort(key=lambda row: -abs(row.get("effect", math.inf)))
        if is_cut:
            rows = rows[:LARGEST_PER_CLASS]
        lines += ["", f"Class {label}{against}", *_weight_table(rows, headings)]

    if has_tests:
        lines += ["", "dP/dx is the average marginal effect on the class's probability."]
    else:
        lines += ["", "An effect is a weight times its term's standard deviation over the training rows."]
    if is_cut:
        lines += ["", f"These are each class's {LARGEST_PER_CLASS} largest. --out or --json gives them all."]
    return lines


def _weight_table(records: list[dict[str, Any]], headings: dict[str, str]) -> list[str]:
    rows = [["", *headings.values(), ""]]
    for record in records:
        numbers = [_cell(key, record.get(key)) for key in headings]
        rows.append([record["term"], *numbers, record.get("note") or ""])
    return aligned(rows, right=range(1, len(headings) + 1))


def _cell(key: str, value: float | None) -> str:
    if value is None:
        return "" if key in _HEADINGS_WITHOUT_TESTS else "-"
    return format(value, _FORMATS.get(key, ".5g"))


def _test_lines(tests: ModelTests) -> list[str]:
    p_value = _cell("p_value", tests["lr_p_value"])
    facts = [
        ("Log-likelihood", f"{tests['log_likelihood']:.6f} (null model: {tests['null_log_likelihood']:.6f})"),
        ("Likelihood-ratio test", f"χ²({tests['lr_df']}) = {tests['lr_statistic']:.2f}, p = {p_value}"),
        ("McFadden's R²", f"{tests['mcfadden_r2']:.4f}"),
        ("AIC, BIC", f"{tests['aic']:.2f}, {tests['bic']:.2f} ({tests['parameters']} parameters)"),
    ]
    return ["", *aligned(facts)]


def _effect_lines(importance: Sequence[Importance], effects: Sequence[Effect], against: str) -> Iterator[str]:
    rows = [[each.feature, f"{each.importance:.3f}"] for each in importance[:MAX_RANKED]]
    yield from ("", *aligned([["Column or pair", "Importance"], *rows], [1]))
    yield from ("", "Importance is the mean absolute contribution to the log-odds.")
    yield f"Each table below has what is added to a class's log-odds against {against}."
    curves, pairs = most_important(effects)
    if any(effect.errors is not None for effect in curves):
        yield "A curve's 95% band follows each ±."
    for effect in curves:
        yield from ("", f"Curve of {effect.spline.title}", *_curve(effect))
    for effect in pairs:
        yield from _pair(effect)
    yield from (
        "",
        f"At most {MAX_CURVES} curves and {MAX_PAIRS} pairs are shown. --json has all, with every knot.",
    )


def _curve(effect: Effect) -> list[str]:
    [axis] = effect.spline.axes
    [names] = effect.cell_names
    knots = np.unique(np.linspace(0, len(axis.knots) - 1, MAX_KNOTS).round().astype(int))
    classes = effect.strongest(MAX_CURVE_CLASSES)
    other_cells = range(len(axis.knots), axis.width)  # such as that of a missing value
    rows = []
    for cell in [*knots, *other_cells]:
        rows.append([names[cell], *(_with_band(effect, index, cell) for index in classes)])
    heading = ["Value", *(str(effect.classes[index]) for index in classes)]
    return aligned([heading, *rows], range(len(heading)))


def _with_band(effect: Effect, index: int, cell: int) -> str:
    value = _signed(effect.values[index, cell])
    margins = effect.margins
    return value if margins is None else f"{value} ±{margins[index, cell]:.2f}"


def _pair(effect: Effect) -> list[str]:
    down, across = (axis.quantity.name for axis in effect.spline.axes)
    [strongest] = effect.strongest(1)
    names, heading = effect.cell_names
    if not effect.spline.axes[1].knots:
        heading = [short_label(level, MAX_HEADING) for level in heading]
    rows = [[name, *map(_signed, row)] for name, row in zip(names, effect.values[strongest], strict=True)]
    title = f"Pair {effect.spline.title}, for class {effect.classes[strongest]}: {down} down, {across} across"
    return ["", title, *aligned([["", *heading], *rows], range(len(heading) + 1))]


def _signed(value: float) -> str:
    return f"{value:+.2f}"
