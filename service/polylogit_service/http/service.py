"""The service apart from any transport. The app and the express lane take a prediction through it alike:

head = service.gate.read(...)                  find the route
service.gate.check(head, ...)                  headers and API key
ticket = service.admit(head)                   model, options and formats
service.admission.hold(ticket, size, ...)      as the body arrives
service.submit(ticket, head, body, respond)    `respond` gets the outcome
service.count(head, ...)                       count and log
service.admission.release(ticket)              once the reply has been sent
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

from polylogit_service.codecs.compression import check_coding
from polylogit_service.engine.admission import Admission, Ticket
from polylogit_service.engine.executors import Executors
from polylogit_service.engine.options import Options, parse_options
from polylogit_service.engine.shadow import Shadows
from polylogit_service.engine.values import Call, Limits, Outcome
from polylogit_service.errors import TooSlow, for_client
from polylogit_service.http.head import Gate, Head
from polylogit_service.http.inflater import Inflater
from polylogit_service.logs import log
from polylogit_service.models.differences import Ambiguity
from polylogit_service.models.registry import Registry
from polylogit_service.models.served import ServedModel
from polylogit_service.models.store import Store
from polylogit_service.protocols.routes import FeedbackRoute, Formats, InfoRoute, PredictRoute, Replica
from polylogit_service.protocols.table import all_routes
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counts
from polylogit_service.telemetry.prediction_log import PredictionLog
from polylogit_service.telemetry.quality import Judged
from polylogit_service.telemetry.shared_counts import SharedCounts

TIDY_SECONDS = 0.5


class Service:
    """Making one loads the models. `shared_folder` is where the workers of one server meet."""

    def __init__(self, settings: Settings, store: Store, shared_folder: Path | None = None) -> None:
        self.settings = settings
        # How long a client may go without reading any of its reply.
        self.write_timeout = max(settings.keep_alive, settings.read_timeout)
        self._counts = counts = Counts()
        self.shared_counts = SharedCounts(counts, shared_folder)
        self.registry = Registry(settings, store, counts.note_reload, shared_folder)
        self.replica = Replica(settings, self.registry)
        self.routes = all_routes()
        # Whether it listens there, where `serve` has the socket. Under another server, each connection tells.
        self.on_loopback: bool | None = None
        self.gate = Gate(settings, self.routes)
        self._prediction_log = None
        if settings.prediction_log:
            self._prediction_log = PredictionLog(settings.prediction_log, counts)
        self._shadows = Shadows(counts, settings.quality_window)
        self.admission = Admission(settings, counts, self._prediction_log, self._shadows.offer)
        self._executors = Executors(self.admission, counts, settings.drift_window)
        self._inflater = Inflater(self.admission, settings.max_body, self._executors.submit)
        self._call = lru_cache(maxsize=1024)(self._make_call)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The work that goes on between requests."""
        await self.shared_counts.open()
        if self._prediction_log:
            self._prediction_log.start()
        tasks = [asyncio.create_task(self._watch_files()), asyncio.create_task(self._tidy())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.shared_counts.close()
            self._executors.close()
            self._shadows.close()
            if self._prediction_log:
                await self._prediction_log.close()

    async def _watch_files(self) -> None:
        while self.settings.poll_interval:
            await asyncio.sleep(self.settings.poll_interval)
            try:
                await asyncio.to_thread(self.registry.refresh)
            except Exception as error:  # no thread could be started, say
                log("models could not be looked at", logging.ERROR, error=error)

    async def _tidy(self) -> None:
        """Refuse the requests that have waited too long, and let go of retired versions."""
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            self._executors.refuse_overdue()
            models = self.registry.loaded
            self._executors.keep_only(models)
            self._shadows.keep_only([each.shadow for each in self.registry.trials.values() if each.shadow])
            self._counts.keep_only(models)

    def tell(self, route: InfoRoute, head: Head) -> Outcome:
        """A model is told of in the version that would answer the head's routing key."""
        key = head.model_key
        if head.routing_key and key[0] and (trial := self.registry.trials.get(key)):
            key = trial.pick(head.routing_key).key
        try:
            return route.answer(self.replica, key)
        except Exception as error:
            return for_client(error)

    def admit(self, head: Head) -> Ticket:
        """Fix the model that will answer a prediction, whatever is swapped in meanwhile."""
        if trial := self.registry.trials.get(head.model_key):
            model = trial.pick(head.routing_key)
            shadow = trial.shadow
            ambiguity = trial.ambiguity
        else:
            model = self.registry.find(head.model_key)
            shadow = ambiguity = None
        call = self._call(head.route, head.formats, head.query, head.coding, shadow is not None, ambiguity)
        return self.admission.issue(model, call, head.length, shadow)

    def admit_feedback(self, head: Head, model: ServedModel) -> Ticket:
        ambiguity = self.registry.rollout(model.name).ambiguity
        call = self._call(head.route, head.formats, "", head.coding, False, ambiguity)
        return self.admission.issue(model, call, head.length)

    def _make_call(
        self,
        route: PredictRoute,
        formats: Formats,
        query: str,
        coding: str,
        is_shadowed: bool,
        ambiguity: Ambiguity | None,
    ) -> Call:
        settings = self.settings
        is_counted = not isinstance(route, FeedbackRoute)
        # Options of its own keep feedback out of the batches of predictions.
        options = parse_options(query) if is_counted else Options()
        check_coding(coding)
        readers, writer = route.codec(formats, options)
        limits = Limits(settings.max_rows, settings.max_depth, int(settings.max_reply))
        is_logged = is_counted and self._prediction_log is not None
        return Call(readers, writer, options, limits, is_logged, is_counted, is_shadowed, ambiguity)

    def submit(
        self, ticket: Ticket, head: Head, body: bytes, respond: Callable[[Outcome], None]
    ) -> str | None:
        """`respond` is called exactly once, later. This gives the request's ID, if one had to be made."""
        new_id = None
        if ticket.call.is_logged and head.request_id is None:
            new_id = uuid4().hex
        self.admission.fill(ticket, body, new_id or head.request_id, respond)
        if head.coding:
            self._inflater.add(ticket, head.coding)
        else:
            self._executors.submit(ticket)
        return new_id

    def count(
        self, head: Head, ticket: Ticket | None, status: int, seconds: float, client: tuple[str, int] | None
    ) -> None:
        """Count and log a request that has been answered."""
        if type(head.route) is PredictRoute:
            model = ticket.model if ticket else self.registry.models.get(head.model_key)
            traffic = self._counts.traffic[model.key if model else ("", "")]
            traffic.statuses[status] += 1
            traffic.latency.observe(seconds)
        if self.settings.access_log:
            log(
                "request",
                method=head.method,
                path=head.path,
                status=status,
                milliseconds=round(seconds * 1000, 3),
                client=client and client[0],
                request_id=head.request_id,
            )

    def count_feedback(self, model: ServedModel, judged: Judged) -> None:
        self._counts.traffic[model.key].judged.add(model.digest, judged, self.settings.quality_window)

    def too_slow(self) -> TooSlow:
        return TooSlow(f"the request did not arrive within {self.settings.read_timeout:g} seconds")
