"""Whether a change in a figure stops a release. A loss that chance explains is what retraining gives."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from polylogit.scoring.paired import Paired

Outcome = Literal["passed", "unproven", "failed"]
_OPENINGS: dict[Outcome, str] = {"failed": "Failed", "unproven": "Unproven", "passed": "Passed"}


class Judgement(NamedTuple):
    outcome: Outcome
    reason: str


def judge_share(name: str, figure: Paired, tolerance: float, rows: int) -> Judgement:
    """Of accuracy or recall. The tolerance is in points."""
    fall = -figure["difference"]
    if fall <= 0:
        return Judgement(
            "passed", f"{name} rose by {-100 * fall:.2f} points" if fall else f"{name} is unchanged"
        )
    change = f"{name} fell by {100 * fall:.2f} points"
    return _against(change, f"{100 * tolerance:.2f}", fall > tolerance, figure["interval"][1] < 0, rows)


def judge_loss(name: str, figure: Paired, tolerance: float, rows: int) -> Judgement:
    """Of log loss or cost. The tolerance is a share of the baseline's."""
    rise = figure["difference"]
    span = f"from {figure['baseline']:.4f} to {figure['new']:.4f}"
    if rise <= 0:
        return Judgement("passed", f"{name} fell {span}" if rise else f"{name} is unchanged")
    is_beyond = rise > tolerance * figure["baseline"]
    return _against(
        f"{name} rose {span}", f"{100 * tolerance:g}%", is_beyond, figure["interval"][0] > 0, rows
    )


def _against(change: str, tolerance: str, is_beyond: bool, is_sure: bool, rows: int) -> Judgement:
    if not is_beyond:
        return Judgement("passed", f"{change}, within the tolerance of {tolerance}")
    beyond = f"{change}, more than the tolerance of {tolerance}"
    if is_sure:
        return Judgement("failed", beyond)
    return Judgement("unproven", f"{beyond}, but on {rows:,} rows that could be chance. Compare on more rows")


def judge_lead(log_loss: Paired | None, majority: float) -> Judgement | None:
    """Where one class is rare, accuracy cannot tell a model from junk. None unless log loss surely rose."""
    if log_loss is None or log_loss["interval"][0] <= 0:
        return None
    change = f"log loss rose from {log_loss['baseline']:.4f} to {log_loss['new']:.4f}, beyond chance"
    if 0 < majority - log_loss["baseline"] < 2 * log_loss["difference"]:
        lead = f"over half of the old model's lead over the majority baseline, {majority:.4f}"
        return Judgement("failed", f"{change}, which loses {lead}")
    return Judgement("passed", change)


def verdict(judgements: Sequence[Judgement]) -> tuple[Outcome, str]:
    """The worst outcome, and its reasons as a sentence."""
    worst = next(outcome for outcome in _OPENINGS if any(each.outcome == outcome for each in judgements))
    return (
        worst,
        f"{_OPENINGS[worst]}: {'; '.join(each.reason for each in judgements if each.outcome == worst)}.",
    )
