"""The service apart from any transport. The app, the fast path and gRPC take a prediction through it alike:

headers = service.validator.read(...)              find the route
service.validator.check(headers, ...)              headers and API key
request = service.admit(target, ...)               model, options and formats
service.admission.hold(request, size, ...)         as the body arrives
service.submit(request, target, body, ...)         `respond` gets the outcome
service.finish(target, request, ...)               metrics, span and access log
service.admission.release(request)                 once the reply has been sent
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from random import getrandbits
from time import monotonic
from typing import Any

from polylogit_service.engine.admission import MAX_WAIT_SECONDS, Admission
from polylogit_service.engine.batcher import Batcher, measure_queue_seconds
from polylogit_service.engine.query import parse_query
from polylogit_service.engine.request import Outcome, Request, RequestOptions, SizeLimits
from polylogit_service.engine.shadow import Shadows
from polylogit_service.errors import TooSlow, for_client
from polylogit_service.http.decompression import Inflater, check_coding
from polylogit_service.http.headers import HeaderValidator, RequestHeaders, Target
from polylogit_service.http.tracing import Trace, open_tracer
from polylogit_service.logs import log
from polylogit_service.models.differences import Ambiguity
from polylogit_service.models.registry import Registry
from polylogit_service.models.served_model import ModelKey, ServedModel
from polylogit_service.models.store import Store
from polylogit_service.protocols.route_table import all_routes
from polylogit_service.protocols.routes import FeedbackRoute, InfoRoute, PredictRoute, Replica
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counters
from polylogit_service.telemetry.prediction_logger import PredictionLog
from polylogit_service.telemetry.shared_counts import SharedCounts
from polylogit_service.telemetry.windows import FeedbackScores

CLEANUP_SECONDS = 0.5


class Service:
    """One worker's models, queues and counters.

    Making one loads the models. `shared_folder` is where the workers of one server exchange their state.
    """

    def __init__(self, settings: Settings, store: Store, shared_folder: Path | None = None) -> None:
        self.settings = settings
        # How long a client may go without reading any of its reply.
        self.write_timeout = max(settings.keep_alive, settings.read_timeout)
        counts = Counters()
        self._counts = counts
        self.shared_counts = SharedCounts(counts, shared_folder)
        self.registry = Registry(settings, store, counts.note_reload, shared_folder)
        self.replica = Replica(settings, self.registry)
        self.routes = all_routes()
        # `serve` sets whether its socket is on loopback. Under another ASGI server, each connection says so.
        self.on_loopback: bool | None = None
        self.tracer = open_tracer(settings)
        self.validator = HeaderValidator(settings, self.routes, is_traced=self.tracer is not None)
        self._logs_access = settings.access_log
        self._prediction_log = None
        if settings.prediction_log:
            self._prediction_log = PredictionLog(settings, counts, shared_folder)
        self._shadows = Shadows(self.registry, counts, settings.quality_window)
        self.admission = Admission(settings, counts, self._prediction_log, self._shadows)
        self._batcher = Batcher(self.admission, counts, settings.drift_window)
        self.inflater = Inflater(self.admission, settings.max_body, self._batcher.add)
        self._limits = SizeLimits(settings.max_rows, settings.max_depth, int(settings.max_reply))
        self._options = lru_cache(maxsize=1024)(self._make_options)
        # Targets that differ only in their spelling get the same options, and so can share a batch.
        self._shared = lru_cache(maxsize=1024)(RequestOptions)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the background work for as long as the block lasts, and then close everything."""
        await self.shared_counts.open()
        if self._prediction_log:
            self._prediction_log.start()
        tasks = [
            asyncio.create_task(self._watch_files()),
            asyncio.create_task(self._clean_up()),
            asyncio.create_task(measure_queue_seconds(self._batcher, self._counts)),
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.shared_counts.close()
            self._batcher.close()
            self._shadows.close()
            if self._prediction_log:
                await self._prediction_log.close()
            if self.tracer:
                await self.tracer.close()

    def stop_within(self, seconds: float) -> None:
        """Tell the prediction log how long the worker has left to write its last lines."""
        if self._prediction_log:
            self._prediction_log.deadline = monotonic() + seconds

    async def _watch_files(self) -> None:
        while self.settings.poll_interval:
            await asyncio.sleep(self.settings.poll_interval)
            try:
                await asyncio.to_thread(self.registry.refresh)
            except Exception as error:  # no thread could be started, say
                log("models could not be looked at", logging.ERROR, error=error)

    async def _clean_up(self) -> None:
        """Refuse the requests that have waited too long, and drop what is held for retired versions."""
        while True:
            await asyncio.sleep(CLEANUP_SECONDS)
            self._batcher.refuse_overdue()
            models = self.registry.loaded
            self._batcher.keep_only(models)
            self._shadows.drop_retired()
            self._counts.keep_only(models)

    def answer_info(self, route: InfoRoute, key: ModelKey, routing_key: bytes | None) -> Outcome:
        """Answer a route for health or metadata."""
        try:
            return route.answer(self.replica, self.replica.routed(key, routing_key))
        except Exception as error:
            return for_client(error)

    def join_trace(self, headers: RequestHeaders) -> Trace | None:
        """Return the request's trace, if it has one. Only predictions and feedback are traced."""
        if self.tracer and isinstance(headers.target.route, PredictRoute):
            return self.tracer.join(headers.traceparent)
        return None

    def admit(self, target: Target, length: int, routing_key: bytes | None) -> Request:
        """Start a prediction. This fixes the model that will answer it, whatever is swapped in meanwhile."""
        registry = self.registry
        key = target.model_key
        if registry.active_rollouts and (rollout := registry.active_rollouts.get(key)):
            model = rollout.pick(routing_key, self._batcher.batch_round)
            options = self._options(target, rollout.shadow is not None, rollout.ambiguity)
        else:
            model = registry.models.get(key) or registry.find(key)
            options = self._options(target, False, None)
        return self.admission.admit(model, options, length)

    def admit_feedback(self, target: Target, length: int, model: ServedModel) -> Request:
        """Start a request in which one version scores feedback."""
        options = self._options(target, False, self.registry.rollout(model.name).ambiguity)
        return self.admission.admit(model, options, length)

    def _make_options(self, target: Target, is_shadowed: bool, ambiguity: Ambiguity | None) -> RequestOptions:
        route = target.route
        assert isinstance(route, PredictRoute)
        is_counted = not isinstance(route, FeedbackRoute)
        query = parse_query(target.query if is_counted else "")
        check_coding(target.coding)
        readers, writer = route.codec(target.formats, query)
        is_logged = is_counted and self._prediction_log is not None
        return self._shared(
            readers, writer, query, self._limits, is_logged, is_counted, is_shadowed, ambiguity
        )

    def submit(
        self,
        request: Request,
        target: Target,
        body: bytes,
        request_id: bytes | None,
        trace: Trace | None,
        respond: Callable[[Outcome], None],
    ) -> None:
        """Queue a request whose body is whole.

        `respond` is called exactly once, later. A request that will be logged gets an ID if it has none.
        """
        if request_id is None and request.options.is_logged:
            request_id = b"%032x" % getrandbits(128)
        request.id = request_id
        if trace is not None:
            request.trace_id = trace.id
        request.body = body
        request.respond = respond
        request.deadline = monotonic() + MAX_WAIT_SECONDS
        if target.coding:
            self.inflater.add(request, target.coding)
        else:
            self._batcher.add(request)

    def finish(
        self,
        target: Target,
        request: Request | None,
        request_id: bytes | None,
        trace: Trace | None,
        client: tuple[str, int] | None,
        error_code: str | None,
        status: int,
        seconds: float,
    ) -> None:
        """Count, trace and log a request that has been answered."""
        route = target.route
        if type(route) is PredictRoute:
            model = request.model if request else self.registry.models.get(target.model_key)
            traffic = self._counts.traffic[model.key if model else ("", "")]
            traffic.statuses[status] += 1
            traffic.latency.observe(seconds)
        if trace is not None and trace.may_be_sampled and self.tracer and route:
            self.tracer.record(trace, route, request, request_id, error_code, status, seconds)
        if self._logs_access:
            traced: dict[str, Any] = {} if trace is None else {"trace_id": trace.id.decode()}
            log(
                "request",
                method=target.method,
                path=target.path,
                status=status,
                milliseconds=round(seconds * 1000, 3),
                client=client[0] if client else None,
                request_id=None if request_id is None else request_id.decode("latin-1"),
                **traced,
            )

    def count_feedback(self, model: ServedModel, feedback_scores: FeedbackScores) -> None:
        self._counts.traffic[model.key].add_feedback(
            model.digest, feedback_scores, self.settings.quality_window
        )

    def too_slow(self) -> TooSlow:
        return TooSlow(f"the request did not arrive within {self.settings.read_timeout:g} seconds")
