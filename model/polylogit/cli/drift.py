"""Drift in words, as `evaluate` prints it."""

from typing import Any

from polylogit.cli.output import aligned
from polylogit.trust.drift import LEAST_ROWS

MOST_LISTED = 20


def drift_lines(drift: dict[str, Any] | None) -> list[str]:
    if drift is None:
        return []
    if not drift["enough_rows"]:
        return [f"drift: not judged on fewer than {LEAST_ROWS} rows"]
    if not drift["drifted"]:
        return [f"drift: none in {drift['rows']:,} rows"]
    features, predictions = drift["features"], drift["predictions"]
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


def _change(shares: dict[str, float]) -> str:
    before, now = shares["training"], shares["observed"]
    return f"{before:.1%} to {now:.1%}" if before or now else "-"
