"""The segments of `--by`, as `train` and `evaluate` print them."""

from collections.abc import Sequence

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.records import Metrics, Segment
from polylogit.cli.output import aligned, printable
from polylogit.scoring.segmenting import MIN_ROWS
from polylogit.scoring.segments import LostSegment, by_column, rated_class

MAX_LISTED = 25
MAX_NAME = 32  # characters
_FORMATS = {"log_loss": ".3f", "accuracy": ".1%", "auc": ".3f", "predicted": ".1%", "observed": ".1%"}


def training_segment_lines(metrics: Metrics, metadata: Metadata) -> list[str]:
    lines = []
    for rows, figures in (("Validation rows", metrics["validation"]), ("Test rows", metrics["test"])):
        if figures:
            lines += segment_lines(figures.get("segments", []), metadata, rows)
    return lines


def segment_lines(segments: Sequence[Segment], metadata: Metadata, rows: str = "Rows") -> list[str]:
    heads = {"log_loss": "Log loss", "accuracy": "Accuracy"}
    legend = "worst first, with 95% intervals"
    if rated := rated_class(metadata):
        heads |= {"auc": "AUC", "predicted": "Predicted", "observed": "Observed"}
        legend += f". The rates are of {rated}"
    lines = []
    for column, own in by_column(segments).items():
        shown = own[:MAX_LISTED]
        columns = [
            [_short(column), *(_short(each["value"]) for each in shown)],
            ["Rows", *(f"{each['rows']:,}" for each in shown)],
            *([head, *_figures(shown, metric)] for metric, head in heads.items()),
        ]
        lines += ["", f"{rows} by {column}, {legend}.", *aligned(list(zip(*columns, strict=True)), right=[1])]
        if any(each["kind"] == "pooled" for each in shown):
            lines.append(f"(pooled) has the rarest values, and all those of under {MIN_ROWS} rows.")
        if len(own) > len(shown):
            lines.append(f"These are the worst {len(shown)} of {len(own):,}. --json gives them all.")
    return lines


def lost_segment_lines(lost: Sequence[LostSegment]) -> list[str]:
    if not lost:
        return ["", "No single segment lost beyond chance."]
    cells = [("Lost beyond chance", "Rows", "Figure", "Baseline", "New", "Change")]
    for each in lost[:MAX_LISTED]:
        spec = _FORMATS[each["metric"]]
        name = f"{_short(each['column'])}: {_short(each['value'])}"
        figures = f"{each['baseline']:{spec}}", f"{each['new']:{spec}}", f"{each['difference']:+{spec}}"
        cells.append((name, f"{each['rows']:,}", each["metric"].replace("_", " "), *figures))
    lines = ["", *aligned(cells, right=(1, 3, 4, 5))]
    if len(lost) > MAX_LISTED:
        lines.append(f"These are {MAX_LISTED} of {len(lost):,}. --json gives them all.")
    return [*lines, "The verdict is on all the rows together, and no segment changes it."]


def _figures(segments: Sequence[Segment], metric: str) -> list[str]:
    """One column of the table, with its figures set flush right before their intervals."""
    spec = _FORMATS[metric]
    cells = []
    for segment in segments:
        figure = segment.get(metric)
        interval = segment["intervals"].get(metric)
        ends = [format(end, spec).removesuffix("%") for end in interval or ()]
        cells.append(
            ("-" if figure is None else format(figure, spec), f" ({'-'.join(ends)})" if ends else "")
        )
    width = max(len(figure) for figure, _ in cells)
    return [figure.rjust(width) + interval for figure, interval in cells]


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= MAX_NAME else text[: MAX_NAME - 3] + "..."
