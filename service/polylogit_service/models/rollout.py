"""Which of a model's loaded versions answers, and which shadows it."""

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
MAX_RUN = 32  # requests that follow one draw


class _TrafficSplitter:
    """Shares out the requests that have no routing key.

    Those of one wave go the same way, or a canary would cut every batch in two. Waves differ in size, so the
    draws lean towards whichever version has had less than its share.
    """

    def __init__(self) -> None:
        self._draws = random.randrange(1 << 20)  # each worker starts somewhere else
        self._owed = 0.0  # requests, to the canary
        self._batch_round = -1
        self._run_left = 0
        self._is_canary = False

    def is_canary(self, share: float, batch_round: int) -> bool:
        if batch_round != self._batch_round or not self._run_left:
            self._batch_round = batch_round
            self._run_left = MAX_RUN
            self._draws += 1
            lean = min(share, 1 - share) * self._owed / MAX_RUN
            self._is_canary = self._draws * _GOLDEN_RATIO % 1 < share + lean
        self._run_left -= 1
        self._owed += share - self._is_canary
        return self._is_canary


@dataclass(frozen=True)
class Rollout:
    """A model with no routing file has one too, in which the highest version is live unless held back."""

    live: ServedModel | None  # None: the model is not served
    canary: ServedModel | None = None
    share: float = 0
    shadow: ServedModel | None = None
    routing: Routing | None = None  # in force, if there is a file: that one, or else the last good one
    error: str | None = None  # why the file, as it is now, is not in force
    differences: dict[str, str] = field(default_factory=dict)  # from the live version, by version
    held: dict[str, str] = field(default_factory=dict)  # why each higher version is not live
    ambiguity: Ambiguity | None = None
    _draws: _TrafficSplitter = field(default_factory=_TrafficSplitter, compare=False)

    def pick(self, routing_key: bytes | None, batch_round: int = 0) -> ServedModel:
        """Every replica picks alike for a key, and a key stays with a canary as its share grows.

        Requests with the same `batch_round` arrived together.
        """
        assert self.live
        canary = self.canary
        if canary is None:
            return self.live
        if not routing_key:
            return canary if self._draws.is_canary(self.share, batch_round) else self.live
        text = f"{canary.name}/{canary.version}/{routing_key.decode('latin-1')}"
        place = int.from_bytes(blake2b(text.encode(), digest_size=4).digest()) / (1 << 32)
        return canary if place < self.share else self.live

    def pinned(self) -> Routing:
        """Its routing with the live version named, so that no newer one could take that place."""
        assert self.live
        return (self.routing or Routing()).model_copy(update={"live": self.live.version})

    def outlives_file(self, version: str, remaining: Loaded) -> bool:
        """Whether that version is live, and none of those that still have files may take its place."""
        if self.live is None or self.live.version != version:
            return False
        routing = self.routing or Routing()
        if routing.live:
            return True
        return bool(_candidates(routing, remaining)) and _live(routing, remaining, self.live) is None

    @property
    def roles(self) -> list[tuple[str, ServedModel, float]]:
        """Each that is filled, with its version and that one's share of the requests."""
        roles = [
            ("live", self.live, 1 - self.share),
            ("canary", self.canary, self.share),
            ("shadow", self.shadow, 0),
        ]
        return [(role, model, share) for role, model, share in roles if model]

    def described(self) -> dict[str, Any]:
        """What is in force, in the shape of a routing file."""
        return {
            "live": self.live and self.live.version,
            "canary": self.canary and {"version": self.canary.version, "share": self.share},
            "shadow": self.shadow and self.shadow.version,
        }


@dataclass(frozen=True)
class PreviousRollout:
    """What was in force for a model. One that has not been served yet has none of it."""

    routing: Routing | None = None  # with the live version named
    live: ServedModel | None = None
    is_settled: bool = False  # whether callers can be taken to expect that version's order


def roll_out(found: RoutingOrError | None, loaded: Loaded, before: PreviousRollout) -> Rollout:
    """Follow the model's routing file if it is good, and otherwise the last that was."""
    rollout = _in_force(found, loaded, before)
    live = rollout.live
    routing = found if isinstance(found, Routing) else Routing()
    if live is None or before.is_settled or routing.live == live.version:
        return rollout
    older = [model for model in _candidates(routing, loaded) if int(model.version) < int(live.version)]
    return replace(rollout, ambiguity=ambiguity(live, older))


def _in_force(found: RoutingOrError | None, loaded: Loaded, before: PreviousRollout) -> Rollout:
    if found is None:
        return _rollout_for(None, loaded, before.live)
    error = found if isinstance(found, str) else _missing_version(found, loaded, before.live)
    # A rollback must not wait for a canary or a shadow. But with no `live`, a mistyped shadow would leave the
    # real one to be live.
    if isinstance(found, Routing) and (error is None or found.live in loaded):
        return _rollout_for(found, loaded, before.live, error)
    if before.routing:
        return _rollout_for(before.routing, loaded, before.live, error)
    return Rollout(None, error=error)


def _missing_version(routing: Routing, loaded: Loaded, was_live: ServedModel | None) -> str | None:
    for role, version in routing.named.items():
        if version not in loaded:
            return f"its {role} version, {version}, is not loaded"
    return None if _live(routing, loaded, was_live) else "no version is left to be live"


def _candidates(routing: Routing, loaded: Loaded) -> list[ServedModel]:
    """The versions that have no role by name, in ascending order."""
    return [model for version, model in loaded.items() if version not in routing.named.values()]


def _live(routing: Routing, loaded: Loaded, was_live: ServedModel | None) -> ServedModel | None:
    """The one that is named, or else the highest that the callers of the last live one can call."""
    if routing.live:
        return loaded.get(routing.live)
    for model in reversed(_candidates(routing, loaded)):
        if was_live is None or not differences(model, was_live):
            return model
    return None


def _rollout_for(
    routing: Routing | None, loaded: Loaded, was_live: ServedModel | None, error: str | None = None
) -> Rollout:
    """Without whatever it names that is not loaded."""
    plan = routing or Routing()
    live = _live(plan, loaded, was_live)
    if live is None:
        return Rollout(None, error=error)
    canary = loaded.get(plan.canary.version) if plan.canary else None
    others = [model for model in loaded.values() if model is not live]
    different = {model.version: found for model in others if (found := differences(model, live))}
    unnamed = [] if plan.live else [model.version for model in _candidates(plan, loaded)]
    higher = [version for version in unnamed if int(version) > int(live.version)]
    return Rollout(
        live=live,
        canary=canary,
        share=plan.canary.share if plan.canary and canary else 0,
        shadow=loaded.get(plan.shadow) if plan.shadow else None,
        routing=routing,
        error=error,
        differences=different,
        held={version: _HELD.format(different[version]) for version in higher if version in different},
    )
