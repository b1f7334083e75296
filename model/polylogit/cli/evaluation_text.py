"""What `evaluate` prints: metrics, drift, the segments of `--by`, and the comparison with a baseline."""

from collections.abc import Sequence

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.training_info import EvaluationMetrics, Segment, TrainingMetrics
from polylogit.cli.output import aligned, print_json, print_lines, printable
from polylogit.cli.summary import further_scores, scores
from polylogit.metrics.drift import MIN_DRIFT_ROWS, DriftReport, Shares
from polylogit.scoring.assessment import Assessment
from polylogit.scoring.comparison import Comparison
from polylogit.scoring.segment_metrics import LostSegment, by_column, rated_class
from polylogit.scoring.segmenting import MIN_ROWS

MAX_DRIFTED_COLUMNS = 20


MAX_SEGMENTS_LISTED = 25
MAX_NAME = 32  # characters
_FORMATS = {"log_loss": ".3f", "accuracy": ".1%", "auc": ".3f", "predicted": ".1%", "observed": ".1%"}


def print_evaluation(found: Assessment, metadata: Metadata, as_json: bool) -> None:
    if as_json:
        print_json(found.document())
    else:
        overall = _metric_lines(found.metrics, metadata, has_costs=bool(found.costs))
        segments = segment_lines(found.metrics.get("segments", []), metadata)
        print_lines([*overall, *_drift_lines(found.drift), *segments, *_comparison_lines(found.comparison)])


def _metric_lines(scored: EvaluationMetrics, metadata: Metadata, has_costs: bool) -> list[str]:
    if scored["accuracy"] is None:
        return []
    others = {
        "Brier score": scored.get("brier_score"),
        "calibration error": scored.get("calibration_error"),
    }
    more = [f"{name} {value:.4f}" for name, value in others.items() if value is not None]
    return [scores(scored), *further_scores(scored, metadata, has_costs), ", ".join(more)]


def _comparison_lines(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return []
    table = [("", "Baseline", "New", "Change", "95% interval")]
    rows = [
        ("Accuracy", comparison["accuracy"], ".2%"),
        ("Log loss", comparison["log_loss"], ".4f"),
        ("Cost", comparison["cost"], ".4f"),
        *((f"Recall of {label}", paired, ".2%") for label, paired in comparison["recall"].items()),
    ]
    for name, paired, spec in rows:
        if paired:
            old = format(paired["baseline"], spec)
            new = format(paired["new"], spec)
            change = format(paired["difference"], f"+{spec}")
            low, high = paired["interval"]
            table.append((name, old, new, change, f"{low:+{spec}} to {high:+{spec}}"))
    changed = "Answers changed: {changed:,}, of which {gained:,} became right and {lost:,} became wrong."
    lines = ["", *aligned(table, right=(1, 2, 3, 4)), "", changed.format_map(comparison)]
    if worst := comparison["worst_classes"]:
        cells = ("{class}", "{rows:,}", "{net_lost:,}", "{baseline_recall:.1%}", "{new_recall:.1%}")
        losers = []
        for loser in worst:
            losers.append([cell.format_map(loser) for cell in cells])
        heads = ["Lost most", "Rows", "Net loss", "Baseline recall", "New recall"]
        lines += ["", *aligned([heads, *losers], right=(1, 2, 3, 4))]
    if "lost_segments" in comparison:
        lines += lost_segment_lines(comparison["lost_segments"])
    return [*lines, "", comparison["verdict"]]


def _drift_lines(drift: DriftReport | None) -> list[str]:
    if drift is None:
        return []
    if not drift["enough_rows"]:
        return [f"drift: not judged on fewer than {MIN_DRIFT_ROWS} rows"]
    if not drift["drifted"]:
        return [f"drift: none in {drift['rows']:,} rows"]
    features = drift["features"]
    predictions = drift["predictions"]
    moved = sorted((each for each in features if each["drifted"]), key=lambda each: -each["score"])
    cells = [
        (each["name"], f"{each['score']:.2f}", _change(each["missing"]), _change(each["unseen"]))
        for each in moved[:MAX_DRIFTED_COLUMNS]
    ]
    lines = [f"drift: {len(moved):,} of {len(features):,} columns, in {drift['rows']:,} rows"]
    if moved:
        lines += ["", *aligned([("Column", "Score", "Missing", "Unseen"), *cells], [1])]
    if len(moved) > MAX_DRIFTED_COLUMNS:
        lines.append(f"These are the {MAX_DRIFTED_COLUMNS} highest. --json gives them all.")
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


def training_segment_lines(metrics: TrainingMetrics, metadata: Metadata) -> list[str]:
    lines = []
    for rows, scored in (("Validation rows", metrics["validation"]), ("Test rows", metrics["test"])):
        if scored:
            lines += segment_lines(scored.get("segments", []), metadata, rows)
    return lines


def segment_lines(segments: Sequence[Segment], metadata: Metadata, rows: str = "Rows") -> list[str]:
    heads = {"log_loss": "Log loss", "accuracy": "Accuracy"}
    legend = "worst first, with 95% intervals"
    if rated := rated_class(metadata):
        heads |= {"auc": "AUC", "predicted": "Predicted", "observed": "Observed"}
        legend += f". The rates are of {rated}"
    lines = []
    for column, own in by_column(segments).items():
        shown = own[:MAX_SEGMENTS_LISTED]
        columns = [
            [_short(column), *(_short(each["value"]) for each in shown)],
            ["Rows", *(f"{each['rows']:,}" for each in shown)],
        ]
        for metric, head in heads.items():
            columns.append([head, *_metric_cells(shown, metric)])
        table = list(zip(*columns, strict=True))
        lines += ["", f"{rows} by {column}, {legend}.", *aligned(table, right=[1])]
        if any(each["kind"] == "pooled" for each in shown):
            lines.append(f"(pooled) has the rarest values, and all those of under {MIN_ROWS} rows.")
        if len(own) > len(shown):
            lines.append(f"These are the worst {len(shown)} of {len(own):,}. --json gives them all.")
    return lines


def lost_segment_lines(lost: Sequence[LostSegment]) -> list[str]:
    if not lost:
        return ["", "No single segment lost beyond chance."]
    cells: list[tuple[str, ...]] = [("Lost beyond chance", "Rows", "Metric", "Baseline", "New", "Change")]
    for each in lost[:MAX_SEGMENTS_LISTED]:
        spec = _FORMATS[each["metric"]]
        name = f"{_short(each['column'])}: {_short(each['value'])}"
        numbers = [f"{each['baseline']:{spec}}", f"{each['new']:{spec}}", f"{each['difference']:+{spec}}"]
        cells.append((name, f"{each['rows']:,}", each["metric"].replace("_", " "), *numbers))
    lines = ["", *aligned(cells, right=(1, 3, 4, 5))]
    if len(lost) > MAX_SEGMENTS_LISTED:
        lines.append(f"These are {MAX_SEGMENTS_LISTED} of {len(lost):,}. --json gives them all.")
    return [*lines, "The verdict is on all the rows together, and no segment changes it."]


def _metric_cells(segments: Sequence[Segment], metric: str) -> list[str]:
    """Return one column of the table, with its values set flush right before their intervals."""
    spec = _FORMATS[metric]
    values = []
    intervals = []
    for segment in segments:
        value = segment.get(metric)
        values.append("-" if value is None else format(value, spec))
        ends = [format(end, spec).removesuffix("%") for end in segment["intervals"].get(metric) or ()]
        intervals.append(f" ({'-'.join(ends)})" if ends else "")
    width = max(map(len, values))
    return [value.rjust(width) + interval for value, interval in zip(values, intervals, strict=True)]


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= MAX_NAME else text[: MAX_NAME - 3] + "..."
