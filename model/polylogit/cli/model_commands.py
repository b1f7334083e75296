"""`polylogit inspect`."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from polylogit.cli.flags import Json, ModelPath, option, same_as_train
from polylogit.system.files import check_writable

if TYPE_CHECKING:
    from polylogit.artifact.records import ModelTests
    from polylogit.runtime.inspection import Inspection
    from polylogit.runtime.predictor import Predictor


from textwrap import wrap

from polylogit.cli.flags import Cost, Threshold, costs_by_class
from polylogit.system.files import MODEL_FILE

MOST_PRINTED, LARGEST = 1_500, 10  # past this many weights, only each class's largest are printed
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


# `polylogit export`.

_LINE = 100


def inspect(
    model: ModelPath,
    *,
    reference: Annotated[str | None, same_as_train("reference")] = None,
    out: Annotated[str | None, option("", "FILE.csv", "Write the table of weights to this file.")] = None,
    as_json: Json = False,
) -> None:
    """Show a model's columns, how it was made, and its weights."""
    from polylogit.cli import output
    from polylogit.data.writer import write_tables
    from polylogit.runtime.inspection import Inspection
    from polylogit.runtime.predictor import Predictor

    predictor = Predictor.load(model)
    inspection = Inspection(predictor, reference)
    if out is not None:
        write_tables([inspection.coefficients], check_writable(out, inputs=[model]))
    if as_json:
        output.print_json(inspection.document())
    else:
        if inspection.reference is None and len(predictor.classes) == 2:  # whose two tables mirror each other
            inspection = Inspection(predictor, predictor.classes[0])
        lines = [*_description(predictor), *_effects(predictor, inspection)]
        output.print_lines([*lines, *_weights(predictor, inspection), *_tests(inspection.statistics)])


def _description(predictor: "Predictor") -> list[str]:
    from polylogit.cli import summary

    metadata = predictor.metadata
    facts = [("File", f"format {metadata.format_version}, SHA-256 {predictor.digest}")]
    if version := metadata.provenance.get("polylogit"):
        options = ", ".join(
            f"{name}={value}" for name, value in metadata.settings.items() if value not in (None, {})
        )
        facts += [("Made by", f"polylogit {version}"), ("Options", options)]
    facts += [
        ("Data", f"{file['name']}, SHA-256 {file['sha256']}") for file in metadata.provenance.get("data", [])
    ]
    facts += [("Warning", message) for message in metadata.metrics.get("warnings", [])]
    return summary.model_lines(metadata, facts)


def _effects(predictor: "Predictor", inspection: "Inspection") -> Iterator[str]:
    from polylogit.cli.inspect_text import effect_lines

    if inspection.effects:
        against = "the average class" if inspection.reference is None else inspection.reference
        yield from effect_lines(predictor.metadata.importance or (), inspection.effects, str(against))


def _weights(predictor: "Predictor", inspection: "Inspection") -> Iterator[str]:
    from polylogit.cli.output import aligned

    records = inspection.linear_records()
    if predictor.embedder:
        yield from ("", "An embedding's weights mean nothing one by one. --out or --json gives them.")
        if not any("effect" in record for record in records):
            return
    if not records:
        yield from ("", "This model is from another trainer, so its weights are not known.")
        return
    # With tests, it is the table that a statistician expects, in the columns' order.
    has_tests = "z" in records[0]
    shown = [name for name in _HEADINGS if name in records[0]] + ["effect", "rows"] * (not has_tests)
    headings = [(_HEADINGS | {"effect": "Effect", "rows": "Rows"})[name] for name in shown]
    against = "" if inspection.reference is None else f", against {inspection.reference}"
    for label, group in groupby(records, lambda record: record["class"]):
        rows = list(group)
        if len(records) > MOST_PRINTED or not has_tests:
            rows.sort(key=lambda row: -abs(row.get("effect", math.inf)))
        if len(records) > MOST_PRINTED:
            del rows[LARGEST:]
        cells = [
            [row["term"], *(_figure(name, row.get(name)) for name in shown), row.get("note") or ""]
            for row in rows
        ]
        yield from ("", f"Class {label}{against}")
        yield from aligned([["", *headings, ""], *cells], range(1, len(shown) + 1))
    if has_tests:
        yield from ("", "dP/dx is the average marginal effect on the class's probability.")
    else:
        yield from ("", "An effect is a weight times its term's standard deviation over the training rows.")
    if len(records) > MOST_PRINTED:
        yield from ("", f"These are each class's {LARGEST} largest. --out or --json gives them all.")


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "" if name in ("effect", "rows") else "-"
    return format(value, {"z": ".2f", "p_value": ".3g", "effect": ".3f", "rows": ",.0f"}.get(name, ".5g"))


def _tests(model: "ModelTests | None") -> list[str]:
    from polylogit.cli.output import aligned

    if model is None:
        return []
    ratio = (
        f"χ²({model['lr_df']}) = {model['lr_statistic']:.2f}, p = {_figure('p_value', model['lr_p_value'])}"
    )
    facts = [
        ("Log-likelihood", f"{model['log_likelihood']:.6f} (null model: {model['null_log_likelihood']:.6f})"),
        ("Likelihood-ratio test", ratio),
        ("McFadden's R²", f"{model['mcfadden_r2']:.4f}"),
        ("AIC, BIC", f"{model['aic']:.2f}, {model['bic']:.2f} ({model['parameters']} parameters)"),
    ]
    return ["", *aligned(facts)]


# `polylogit decide`.


def decide(
    model: ModelPath,
    *,
    out: Annotated[str, option("", "NEW.onnx", "The model file to write.")],
    threshold: Threshold = None,
    cost: Cost = None,
) -> None:
    """Store a new threshold or costs, without retraining. With neither, the likeliest class wins."""
    from polylogit.api.model import Model
    from polylogit.cli import output, summary

    check_writable(out, inputs=[model], kind=MODEL_FILE)
    decided = Model.load(model).decide(threshold=threshold, cost=costs_by_class(cost))
    decided.save(out)
    output.print_lines([*output.aligned([summary.rule(decided.predictor.metadata)]), "", f"Saved {out}"])


def export(
    model: ModelPath, *, out: Annotated[str, option("", "STANDALONE.onnx", "The file to write.")]
) -> None:
    """Write one ONNX file that any runtime scores from the raw columns, with no polylogit."""
    from polylogit.api.model import Model
    from polylogit.cli import output

    check_writable(out, inputs=[model], kind=MODEL_FILE)
    loaded = Model.load(model)
    exported = loaded.export(out)
    notes = {column.name: column.unit_note() for column in loaded.predictor.metadata.columns}
    rows = [("Input", "Type", "Shape", "")]
    for port in exported.inputs:
        note = notes[port.column] or ("" if port.column == port.name else f"the column {port.column}")
        rows.append(
            (port.name, port.dtype, "[N, length]" if port.holds_tokens else _shape(port.row_shape), note)
        )
    rows += [("", "", "", ""), ("Output", "", "", "")]
    rows += [(port.name, port.dtype, _shape(port.row_shape), "") for port in exported.outputs]
    lines = output.aligned(rows)
    if not exported.inputs[0].picture:
        lines += ["", 'A missing number is NaN, and a missing string is "".']
    if exported.limitations:
        lines += ["", "The graph lacks some of polylogit's rules:"]
        lines += [
            line
            for rule in exported.limitations
            for line in wrap(rule, _LINE, initial_indent="- ", subsequent_indent="  ")
        ]
    output.print_lines(
        [*lines, "", f"Saved {out}, checked against the model. It needs opset {exported.opset}."]
    )


def _shape(row_shape: tuple[int, ...]) -> str:
    return f"[{', '.join(['N', *map(str, row_shape)])}]"
