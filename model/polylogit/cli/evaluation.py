"""What `evaluate` prints: the figures, drift, and the comparison with a baseline."""

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import Figures
from polylogit.cli.output import aligned, print_json, print_lines
from polylogit.cli.segments import lost_segment_lines, segment_lines
from polylogit.cli.summary import further_scores, scores
from polylogit.metrics.drift import LEAST_ROWS
from polylogit.metrics.drift_report import DriftReport, Shares
from polylogit.scoring.assessment import Assessment
from polylogit.scoring.comparison import Comparison

MOST_LISTED = 20


def print_evaluation(found: Assessment, metadata: Metadata, as_json: bool) -> None:
    if as_json:
        print_json(found.document())
    else:
        figures = _figure_lines(found.figures, metadata, has_costs=bool(found.costs))
        segments = segment_lines(found.figures.get("segments", []), metadata)
        print_lines([*figures, *_drift_lines(found.drift), *segments, *_comparison_lines(found.comparison)])


def _figure_lines(figures: Figures, metadata: Metadata, has_costs: bool) -> list[str]:
    if figures["accuracy"] is None:
        return []
    others = {
        "Brier score": figures.get("brier_score"),
        "calibration error": figures.get("calibration_error"),
    }
    more = [f"{name} {value:.4f}" for name, value in others.items() if value is not None]
    return [scores(figures), *further_scores(figures, metadata, has_costs), ", ".join(more)]


def _comparison_lines(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return []
    figures = [("", "Baseline", "New", "Change", "95% interval")]
    rows = [
        ("Accuracy", comparison["accuracy"], ".2%"),
        ("Log loss", comparison["log_loss"], ".4f"),
        ("Cost", comparison["cost"], ".4f"),
        *((f"Recall of {label}", paired, ".2%") for label, paired in comparison["recall"].items()),
    ]
    for name, paired, spec in rows:
        if paired:
            change, low, high = (f"{each:+{spec}}" for each in (paired["difference"], *paired["interval"]))
            old = format(paired["baseline"], spec)
            new = format(paired["new"], spec)
            figures.append((name, old, new, change, f"{low} to {high}"))
    changed = "Answers changed: {changed:,}, of which {gained:,} became right and {lost:,} became wrong."
    lines = ["", *aligned(figures, right=(1, 2, 3, 4)), "", changed.format_map(comparison)]
    if worst := comparison["worst_classes"]:
        cells = ("{class}", "{rows:,}", "{net_lost:,}", "{baseline_recall:.1%}", "{new_recall:.1%}")
        losers = [[cell.format_map(each) for cell in cells] for each in worst]
        heads = ["Lost most", "Rows", "Net loss", "Baseline recall", "New recall"]
        lines += ["", *aligned([heads, *losers], right=(1, 2, 3, 4))]
    if "lost_segments" in comparison:
        lines += lost_segment_lines(comparison["lost_segments"])
    return [*lines, "", comparison["verdict"]]


def _drift_lines(drift: DriftReport | None) -> list[str]:
    if drift is None:
        return []
    if not drift["enough_rows"]:
        return [f"drift: not judged on fewer than {LEAST_ROWS} rows"]
    if not drift["drifted"]:
        return [f"drift: none in {drift['rows']:,} rows"]
    features = drift["features"]
    predictions = drift["predictions"]
    moved = sorted((each for each in features if each["drifted"]), key=lambda each: -each["score"])
    cells = [
        (each["name"], f"{each['score']:.2f}", _change(each["missing"]), _change(each["unseen"]))
        for each in moved[:MOST_LISTED]
    ]
    lines = [f"drift: {len(moved):,} of {len(features):,} columns, in {drift['rows']:,} rows"]
    if moved:
        lines += ["", *aligned([("Column", "Score", "Missing", "Unseen"), *cells], [1])]
    if len(moved) > MOST_LISTED:
        lines.append(f"These are the {MOST_LISTED} highest. --json gives them all.")
    if predictions["drifted"]:
        most = max(predictions["classes"], key=lambda each: abs(each["observed"] - each["training"]))
        lines += [
            "",
            f"The predictions have drifted, with a score of {predictions['score']:.2f}.",
            f"Class {most['label']} moved most: {_change(most)}.",
        ]
    return lines


def _change(shares: Shares) -> str:
    before = shares["training"]
    now = shares["observed"]
    return f"{before:.1%} to {now:.1%}" if before or now else "-"
