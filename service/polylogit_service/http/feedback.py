"""Taking feedback: every version scores the rows in turn, and then all their scores are counted at once."""

from collections.abc import Awaitable, Callable

from polylogit_service.codecs.json_body import json_reply
from polylogit_service.engine.request import Outcome, Reply
from polylogit_service.errors import Refusal
from polylogit_service.http.service import Service
from polylogit_service.models.served import ServedModel
from polylogit_service.protocols.feedback import Scored, check_labels
from polylogit_service.telemetry.quality import Judged


async def take_feedback(
    service: Service, live: ServedModel, ask: Callable[[ServedModel], Awaitable[Outcome]]
) -> Reply:
    """`ask` puts the request to one version. If this raises, nothing has been counted."""
    others = [model for model in service.registry.served(live.name) if model.version != live.version]
    scored = {}
    refused = {}
    for model in (live, *others):
        outcome = await ask(model)
        if isinstance(outcome, Reply):
            assert isinstance(outcome, Scored)
            scored[model] = outcome
        elif model is live or isinstance(outcome, Refusal):
            raise outcome
        else:  # it has other columns
            refused[model.version] = outcome.with_flags()
    check_labels(scored, live)
    scores = {model: each.scores for model, each in scored.items()}
    for model in scores:
        service.count_feedback(model, Judged(scores[model], scores[live]))
    versions = sorted((model.version for model in scores), key=int)
    return json_reply(
        {"model": live.name, "rows": scores[live].rows, "versions": versions, "refused": refused}
    )
