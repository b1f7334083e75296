"""Which of a model's loaded versions are live, canary and shadow."""

import math
import random
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

from polylogit_service.models.differences import Ambiguity, ambiguity, differences
from polylogit_service.models.routing import Routing, RoutingOrError
from polylogit_service.models.served_model import ServedModel

Loaded = dict[str, ServedModel]  # by version, in ascending order

_HELD = "it is held back until `polylogit route` names it, since {}"

# Its multiples fall evenly between whole numbers, in no cycle. So a share is met within a few requests.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
MAX_RUN = 32  # the most requests that follow one draw


class _TrafficSplitter:
    """Shares out the requests that have no routing key between the live version and the canary.

    Those of one round of batching go the same way, or a canary would cut every batch in two. Rounds differ in
    size, so the draws lean towards whichever version has had less than its share.
    """

    def __init__(self) -> None:
        self._draws = random.randrange(1 << 20)  # each worker starts somewhere else
        self._owed = 0.0  # how many requests the canary is short of its share
        self._batch_round = -1
        self._run_left = 0
        self._is_canary = False

    def is_canary(self, share: float, batch_round: int) -> bool:
        if batch_round != self._batch_round or not self._run_left:
            self._batch_round = batch_round
            self._run_left = MAX_RUN
            self._draws += 1
            lean = min(share, 1 - share) * self._owed / MAX_RUN
            draw = self._draws * _GOLDEN_RATIO % 1
            self._is_canary = draw < share + lean
        self._run_left -= 1
        self._owed += share - self._is_canary
        return self._is_canary


@dataclass(frozen=True)
class Rollout:
    """The roles of a model's versions.

    With no routing file, the highest version is live unless it is held back.
    """

    live: ServedModel | None  # None: the model is not served
    canary: ServedModel | None = None
    share: float = 0
    shadow: ServedModel | None = None
    routing: Routing | None = None  # in force, if there is a file: that one, or else the last good one
    error: str | None = None  # why the file, as it is now, is not in force
    differences: dict[str, str] = field(default_factory=dict)  # from the live version, by version
    held: dict[str, str] = field(default_factory=dict)  # why each higher version is not live
    ambiguity: Ambiguity | None = None
    _splitter: _TrafficSplitter = field(default_factory=_TrafficSplitter, compare=False)

    def pick(self, routing_key: bytes | None, batch_round: int = 0) -> ServedModel:
        """Return the version that answers a request.

        Every replica picks the same for a routing key, and a key stays with a canary as its share grows.
        Requests with the same `batch_round` arrived together.
        """
        assert self.live
        canary = self.canary
        if canary is None:
            return self.live
        if not routing_key:
            return canary if self._splitter.is_canary(self.share, batch_round) else self.live
        text = f"{canary.name}/{canary.version}/{routing_key.decode('latin-1')}"
        fraction = int.from_bytes(blake2b(text.encode(), digest_size=4).digest()) / (1 << 32)
        return canary if fraction < self.share else self.live

    def pinned(self) -> Routing:
        """Return the routing with the live version named, so that no newer one could take its place."""
        assert self.live
        return (self.routing or Routing()).model_copy(update={"live": self.live.version})

    def outlives_file(self, version: str, remaining: Loaded) -> bool:
        """Return whether that version is live, and none of those that still have files may take its place."""
        if self.live is None or self.live.version != version:
            return False
        routing = self.routing or Routing()
        if routing.live:
            return True
        return bool(_candidates(routing, remaining)) and _live(routing, remaining, self.live) is None

    @property
    def roles(self) -> list[tuple[str, ServedModel, float]]:
        """The roles that are filled, each with its version and that version's share of the requests."""
        roles = [
            ("live", self.live, 1 - self.share),
            ("canary", self.canary, self.share),
            ("shadow", self.shadow, 0),
        ]
        return [(role, model, share) for role, model, share in roles if model]

    def described(self) -> dict[str, Any]:
        """Return what is in force, in the shape of a routing file."""
        canary = None
        if self.canary:
            canary = {"version": self.canary.version, "share": self.share}
        return {
            "live": self.live.version if self.live else None,
            "canary": canary,
            "shadow": self.shadow.version if self.shadow else None,
        }


@dataclass(frozen=True)
class PreviousRollout:
    """What was in force for a model before this scan. It is empty for one that has not been served yet."""

    routing: Routing | None = None  # with the live version named
    live: ServedModel | None = None
    is_settled: bool = False  # whether callers can be taken to expect that version's order


def roll_out(routing_file: RoutingOrError | None, loaded: Loaded, previous: PreviousRollout) -> Rollout:
    """Follow the model's routing file if it is good, and otherwise the last that was."""
    rollout = _in_force(routing_file, loaded, previous)
    live = rollout.live
    routing = routing_file if isinstance(routing_file, Routing) else Routing()
    if live is None or previous.is_settled or routing.live == live.version:
        return rollout
    older = [model for model in _candidates(routing, loaded) if int(model.version) < int(live.version)]
    return replace(rollout, ambiguity=ambiguity(live, older))


def _in_force(routing_file: RoutingOrError | None, loaded: Loaded, previous: PreviousRollout) -> Rollout:
    """Return the rollout by the routing file, or by the last good routing if the file cannot be followed."""
    if routing_file is None:
        return _rollout_for(None, loaded, previous.live)
    error = (
        routing_file
        if isinstance(routing_file, str)
        else _missing_version(routing_file, loaded, previous.live)
    )
    # A rollback must not wait for a canary or a shadow. But with no `live`, a mistyped shadow would leave the
    # real one to be live.
    if isinstance(routing_file, Routing) and (error is None or routing_file.live in loaded):
        return _rollout_for(routing_file, loaded, previous.live, error)
    if previous.routing:
        return _rollout_for(previous.routing, loaded, previous.live, error)
    return Rollout(None, error=error)


def _missing_version(routing: Routing, loaded: Loaded, was_live: ServedModel | None) -> str | None:
    """Return which version a routing lacks, or None if it can be followed in full."""
    for role, version in routing.named.items():
        if version not in loaded:
            return f"its {role} version, {version}, is not loaded"
    return None if _live(routing, loaded, was_live) else "no version is left to be live"


def _candidates(routing: Routing, loaded: Loaded) -> list[ServedModel]:
    """Return the versions that the routing does not name, in ascending order."""
    return [model for version, model in loaded.items() if version not in routing.named.values()]


def _live(routing: Routing, loaded: Loaded, was_live: ServedModel | None) -> ServedModel | None:
    """Return the version that is named live, or else the highest that suits the last one's callers."""
    if routing.live:
        return loaded.get(routing.live)
    for model in reversed(_candidates(routing, loaded)):
        if was_live is None or not differences(model, was_live):
            return model
    return None


def _rollout_for(
    routing: Routing | None, loaded: Loaded, was_live: ServedModel | None, error: str | None = None
) -> Rollout:
    """Return the rollout that follows a routing, without any version that is not loaded."""
    plan = routing or Routing()
    live = _live(plan, loaded, was_live)
    if live is None:
        return Rollout(None, error=error)
    canary = None
    share = 0.0
    if plan.canary and plan.canary.version in loaded:
        canary = loaded[plan.canary.version]
        share = plan.canary.share

    different = {}
    for version, model in loaded.items():
        if model is not live and (difference := differences(model, live)):
            different[version] = difference

    held = {}
    if not plan.live:
        for model in _candidates(plan, loaded):
            if int(model.version) > int(live.version) and model.version in different:
                held[model.version] = _HELD.format(different[model.version])
    return Rollout(
        live=live,
        canary=canary,
        share=share,
        shadow=loaded.get(plan.shadow) if plan.shadow else None,
        routing=routing,
        error=error,
        differences=different,
        held=held,
    )
