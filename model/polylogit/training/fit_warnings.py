"""Warnings about what a model's accuracy on held-out rows hides, each with its remedy."""

from collections.abc import Iterator, Sequence

import numpy as np

from polylogit.artifact.metadata import Metadata
from polylogit.errors import MessagePart, Option, PolylogitWarning, listed, quoted
from polylogit.metrics.classification import Quality
from polylogit.training.latest import SHARES_MOVE, LatestScores, moved_share

MIN_CLASS_ROWS = 5  # of a class. Fewer are often all missed by chance


def fit_warnings(
    metadata: Metadata, qualities: Sequence[Quality], latest: LatestScores | None
) -> list[PolylogitWarning]:
    """Return the warnings of the first of the `qualities` that gives any."""
    for quality in qualities:
        found = [*_no_better(metadata, quality, latest), *_never_predicted(metadata, quality)]
        if found:
            return found
    # With no validation there is no search for alpha, unless the user chose so.
    settings = metadata.settings
    if not metadata.metrics["validation"] and settings["alpha"] == "auto" and settings["folds"] != 0:
        return [
            PolylogitWarning(
                "Alpha is a guess, so the probabilities may be far too sure or too unsure. There was "
                f"{metadata.metrics['validated_on']}. Add rows, or give ",
                Option("alpha"),
                ".",
                code="alpha_guessed",
            )
        ]
    return []


def _no_better(
    metadata: Metadata, quality: Quality, latest: LatestScores | None
) -> Iterator[PolylogitWarning]:
    scores = quality.headline
    majority = quality.majority
    is_balanced = metadata.settings.get("class_weight")  # which gives up both metrics on purpose
    if is_balanced or np.count_nonzero(quality.actual) < 2:
        return
    if scores.log_loss >= majority.log_loss:
        advice = "Check the label, or add rows or columns."
        if latest and (moved := moved_share(metadata.classes, latest.earlier, quality)):
            advice = f"{SHARES_MOVE}: {moved}. Train on recent rows, and do so often."
        yield PolylogitWarning(
            f"The model is no better than the majority baseline: its log loss is {scores.log_loss:.4f}, "
            f"against {majority.log_loss:.4f} for the classes' shares alone. {advice}",
            code="model_no_better",
        )
    elif metadata.costs:
        cost = quality.cost(metadata.costs)
        constant_cost = quality.best_constant_cost(metadata.costs)
        if cost >= constant_cost:
            yield PolylogitWarning(
                f"The labels are no better than giving every row one answer: they cost {cost:.4f} a row, "
                f"against {constant_cost:.4f}. Check ",
                Option("cost"),
                ", or add rows or columns.",
                code="labels_no_better",
            )
    elif metadata.threshold is None and scores.accuracy <= majority.accuracy:
        remedy: list[MessagePart] = ["say with ", Option("cost"), " what it costs to miss a rarer class"]
        is_first_rarer = len(metadata.classes) == 2 and quality.actual.argmax() == 1
        if is_first_rarer:
            remedy += [", and flag it with ", Option("positive")]
        commonest = quoted(metadata.classes[quality.actual.argmax()])
        yield PolylogitWarning(
            f"The labels are no better than the majority baseline: their accuracy is {scores.accuracy:.2%}, "
            f"against {majority.accuracy:.2%} for always answering {commonest}. "
            "The probabilities do better, so ",
            *remedy,
            ".",
            code="labels_no_better",
        )


def _never_predicted(metadata: Metadata, quality: Quality) -> Iterator[PolylogitWarning]:
    rows = quality.actual / quality.scores.weight * quality.scores.rows
    indices = np.flatnonzero((quality.predicted == 0) & (rows.round() >= MIN_CLASS_ROWS))
    if missed := [metadata.classes[index] for index in indices]:
        yield PolylogitWarning(
            f"The model never predicts {listed(missed)} on {quality.scores.rows:,} held-out rows. "
            "If it matters to find such rows, say with ",
            Option("cost"),
            " what it costs to miss one.",
            code="class_never_predicted",
        )
