"""Which of a model's loaded versions answers, and which shadows it."""

import math
import random
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from typing import Any

from polylogit_service.models.differences import differences
from polylogit_service.models.routing import Routing, RoutingOrFault
from polylogit_service.models.served import ServedModel

Loaded = dict[str, ServedModel]  # by version, in ascending order

# Its multiples fall evenly between whole numbers, in no cycle. So a share is met within a few requests.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class Rollout:
    """A model with no routing file has one too, in which the highest version is live."""

    live: ServedModel | None  # None: the model is not served
    canary: ServedModel | None = None
    share: float = 0
    shadow: ServedModel | None = None
    routing: Routing | None = None  # in force, if there is a file: that one, or else the last good one
    error: str | None = None  # why the file, as it is now, is not in force
    differences: dict[str, str] = field(default_factory=dict)  # from the live version, by version
    # Of the requests with no routing key. Each worker starts somewhere else.
    _turns: "count[int]" = field(default_factory=lambda: count(random.randrange(1 << 20)), compare=False)

    def pick(self, routing_key: str | None) -> ServedModel:
        """Every replica picks alike for a key, and a key stays with a canary as its share grows."""
        assert self.live
        canary = self.canary
        if canary is None:
            return self.live
        if routing_key:
            text = f"{canary.name}/{canary.version}/{routing_key}"
            place = int.from_bytes(blake2b(text.encode(), digest_size=4).digest()) / (1 << 32)
        else:
            place = next(self._turns) * _GOLDEN_RATIO % 1
        return canary if place < self.share else self.live

    def pinned(self) -> Routing:
        """Its routing with the live version named, so that no newer one could take that place."""
        assert self.live
        return (self.routing or Routing()).model_copy(update={"live": self.live.version})

    @property
    def is_pinned(self) -> bool:
        """Whether the live version is so by name, and not for being the highest."""
        return bool(self.routing and self.routing.live)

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


def roll_out(found: RoutingOrFault | None, loaded: Loaded, last_good: Routing | None) -> Rollout:
    """Follow the model's routing file if it is good, and otherwise the last that was."""
    if found is None:
        return _following(None, loaded)
    if last_good and last_good.live not in loaded:
        last_good = None
    if isinstance(found, str):
        return _following(last_good, loaded, found) if last_good else Rollout(None, error=found)
    error = _lack(found, loaded)
    if error and last_good:
        return _following(last_good, loaded, error)
    if error and not found.live:  # a mistyped shadow would leave the real one to be live
        return Rollout(None, error=error)
    # A replica that starts now does not stay down only for want of a canary or a shadow.
    return _following(found, loaded, error)


def _lack(routing: Routing, loaded: Loaded) -> str | None:
    for role, version in routing.named.items():
        if version not in loaded:
            return f"its {role} version, {version}, is not loaded"
    return None if _live(routing, loaded) else "no version is left to be live"


def _live(routing: Routing, loaded: Loaded) -> ServedModel | None:
    if routing.live:
        return loaded.get(routing.live)
    on_trial = routing.named.values()
    return next((loaded[version] for version in reversed(loaded) if version not in on_trial), None)


def _following(routing: Routing | None, loaded: Loaded, error: str | None = None) -> Rollout:
    """Without whatever it names that is not loaded."""
    plan = routing or Routing()
    live = _live(plan, loaded)
    if live is None:
        return Rollout(None, error=error)
    canary = loaded.get(plan.canary.version) if plan.canary else None
    others = [model for model in loaded.values() if model is not live]
    return Rollout(
        live=live,
        canary=canary,
        share=plan.canary.share if plan.canary and canary else 0,
        shadow=loaded.get(plan.shadow) if plan.shadow else None,
        routing=routing,
        error=error,
        differences={model.version: found for model in others if (found := differences(model, live))},
    )
