"""How right a model's versions have been on feedback, and how often its shadow has agreed."""

from dataclasses import dataclass

from msgspec import Struct
from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.metrics.scores import Scores


@dataclass(frozen=True)
class Judged:
    """A version's scores on some feedback, and those of the version that was then live on the same rows."""

    own: Scores = Scores()  # noqa: RUF009 (it is frozen)
    live: Scores = Scores()  # noqa: RUF009

    def __add__(self, other: "Judged") -> "Judged":
        return Judged(self.own + other.own, self.live + other.live)


class Shadowed(Struct, frozen=True, gc=False):
    """Counts of rows."""

    rows: int = 0  # that the shadow was given
    agreed: int = 0
    refused: int = 0
    skipped: int = 0

    def __add__(self, other: "Shadowed") -> "Shadowed":
        return Shadowed(
            self.rows + other.rows,
            self.agreed + other.agreed,
            self.refused + other.refused,
            self.skipped + other.skipped,
        )


class VersionQuality(TypedDict):
    """A figure is null while there are no rows for it.

    A version has only the rows that came while it was loaded. `live_accuracy` and `live_log_loss` are for
    just those rows, from the version that was live when they came.
    """

    version: str
    rows: int
    accuracy: float | None
    log_loss: float | None
    live_accuracy: float | None
    live_log_loss: float | None


class ShadowQuality(TypedDict):
    """`agreement` is the share of its `rows` on which its label was the one given.

    Those that it `refused` are among them, and disagree. Those that were `skipped` under load are not.
    """

    version: str
    rows: int
    skipped: int
    refused: int
    agreement: float | None


def version_quality(version: str, judged: Judged) -> VersionQuality:
    own, live = judged.own, judged.live
    return {
        "version": version,
        "rows": own.rows,
        "accuracy": own.accuracy if own.rows else None,
        "log_loss": own.log_loss if own.known else None,
        "live_accuracy": live.accuracy if live.rows else None,
        "live_log_loss": live.log_loss if live.known else None,
    }


def shadow_quality(version: str, shadowed: Shadowed) -> ShadowQuality:
    return {
        "version": version,
        "rows": shadowed.rows,
        "skipped": shadowed.skipped,
        "refused": shadowed.refused,
        "agreement": shadowed.agreed / shadowed.rows if shadowed.rows else None,
    }
