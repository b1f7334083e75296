"""A span for each prediction, through OpenTelemetry's SDK, which its usual OTEL_* variables set up.

The SDK takes longer over a span than the service does over a small request, even over one that it drops. So
its sampler's decision is predicted here, and a span is made only once the reply is ready.
"""

import asyncio
import logging
import os
import re
import threading
from importlib.metadata import version
from random import getrandbits
from time import time_ns
from typing import TYPE_CHECKING

from msgspec import Struct

from polylogit.errors import quoted
from polylogit_service.engine.request import Request
from polylogit_service.errors import grpc_status
from polylogit_service.logs import log
from polylogit_service.protocols.routes import GRPC, Route
from polylogit_service.settings import Settings

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

# How long the last spans have to be sent. A collector that is down must not hold up a rollout.
CLOSING_SECONDS = 1
MAX_REQUEST_ID_BYTES = 256

# W3C Trace Context: a version, the trace, the caller's span and flags. Only later versions may add to that.
_TRACEPARENT = re.compile(
    rb"(?:(00)|(?!00|ff)[0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]([0-9a-f])"
    rb"(?(1)|(?:-.*)?)"
)
_SAMPLED_FLAGS = b"13579bdf"
# How the SDK's own samplers describe themselves.
_SAMPLER = re.compile(r"(ParentBased\{root:)?(?:Always(On|Off)Sampler|TraceIdRatioBased\{([^}]+)\})")
_SAMPLED_BITS = 64  # a ratio is compared with this many of the lowest bits of a trace's ID


class Trace(Struct, gc=False):
    """A request's part in a trace. The IDs are in hexadecimal."""

    id: bytes
    parent_id: bytes | None  # None, if the trace starts here
    is_parent_sampled: bool
    may_be_sampled: bool


class Sampling:
    """Predicts a sampler's decisions. For a sampler that does not come with the SDK, it rules nothing out."""

    def __init__(self, description: str, *, is_logged: bool) -> None:
        """Read the sampler's description. With `is_logged`, a log needs the ID of even an unsampled trace."""
        ratio = 1.0
        self._follows_parent = False
        if match := _SAMPLER.match(description):
            parent_based, always, given_ratio = match.groups()
            self._follows_parent = parent_based is not None
            if given_ratio:
                ratio = float(given_ratio)
            elif always == "Off":
                ratio = 0.0
        self._skips_unsampled = self._follows_parent and not is_logged
        self._bound = round(ratio * (1 << _SAMPLED_BITS))

    def join(self, traceparent: bytes | None) -> Trace | None:
        """Return the caller's trace, or else a new one if that may be sampled."""
        if self._skips_unsampled and traceparent and traceparent[-3:] == b"-00":
            return None
        if traceparent and (match := _TRACEPARENT.fullmatch(traceparent)):
            _, trace_id, parent_id, flags = match.groups()
            is_sampled = flags in _SAMPLED_FLAGS
            if self._follows_parent:
                return Trace(trace_id, parent_id, is_sampled, is_sampled)
            return Trace(trace_id, parent_id, is_sampled, int(trace_id[16:], 16) < self._bound)
        lowest = getrandbits(_SAMPLED_BITS)
        if lowest < self._bound:
            return Trace(b"%016x%016x" % (getrandbits(_SAMPLED_BITS), lowest), None, False, True)
        return None


class Tracer:
    """Exports spans.

    It has a provider of its own, and leaves the global one to any program that holds the app.
    """

    def __init__(self, *, is_logged: bool) -> None:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

        class KnownIds(RandomIdGenerator):
            """Gives a new trace the ID that the prediction log was given before the span was made."""

            trace_id = 0

            def generate_trace_id(self) -> int:
                return self.trace_id

        self._ids = KnownIds()
        own = Resource.create({"service.name": "polylogit", "service.version": version("polylogit")})
        resource = own.merge(OTELResourceDetector().detect())  # so that the variables have the last word
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        self._tracer = self._provider.get_tracer("polylogit")
        self.join = Sampling(self._provider.sampler.get_description(), is_logged=is_logged).join

    def record(
        self,
        trace: Trace,
        route: Route,
        request: Request | None,
        request_id: bytes | None,
        error_code: str | None,
        status: int,
        seconds: float,
    ) -> None:
        """Export the span of a finished request.

        An error's message is left out, since it may quote a cell.
        """
        from opentelemetry import trace as api
        from opentelemetry.context import Context

        ended = time_ns()
        name, attributes = _describe(route, status)
        if request_id is not None:
            attributes["polylogit.request_id"] = request_id[:MAX_REQUEST_ID_BYTES].decode("latin-1")
        if request is not None:
            attributes["polylogit.model"] = request.model.name
            attributes["polylogit.version"] = request.model.version
            attributes["polylogit.rows"] = request.count
        if error_code is not None:
            attributes["error.type"] = error_code

        context = Context()
        self._ids.trace_id = int(trace.id, 16)
        if trace.parent_id is not None:
            flags = api.TraceFlags(trace.is_parent_sampled)
            parent = api.SpanContext(self._ids.trace_id, int(trace.parent_id, 16), True, flags)
            context = api.set_span_in_context(api.NonRecordingSpan(parent), context)
        started = ended - int(seconds * 1e9)
        span = self._tracer.start_span(name, context, api.SpanKind.SERVER, attributes, start_time=started)
        if status >= 500:
            span.set_status(api.StatusCode.ERROR)
        span.end(ended)

    async def close(self) -> None:
        closing = threading.Thread(target=self._provider.shutdown, name="tracing", daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, CLOSING_SECONDS)


def open_tracer(settings: Settings) -> Tracer | None:
    """Return a tracer if the OTEL_* variables name an endpoint, or else None.

    A platform may set them in every container. So if they cannot be followed, the server says so and goes on.
    """
    exporters = (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not _exporter_setting("ENDPOINT") or exporters == "none" or is_disabled:
        return None
    logging.getLogger("opentelemetry.util.re").addFilter(_without_headers)
    try:
        if "otlp" not in exporters:
            raise ValueError(f"OTEL_TRACES_EXPORTER is otlp or none, not {quoted(exporters)}")
        return Tracer(is_logged=settings.access_log or settings.prediction_log is not None)
    except ImportError:
        reason = "it needs the tracing extra. Install it with: pip install 'polylogit[tracing]'"
    except Exception as error:  # the exporters raise classes of their own
        reason = str(error)
    log("tracing is off", logging.ERROR, reason=reason)
    return None


def _without_headers(record: logging.LogRecord) -> bool:
    """Replace the SDK's message about a bad header, which would most likely quote the collector's key."""
    record.msg = "a header for the collector is left out, since it is not written as NAME=VALUE"
    record.args = ()
    return True


def _exporter_setting(name: str) -> str:
    """Return a setting of the exporter in lower case. The variable for traces overrides the general one."""
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).lower()


def _exporter() -> "SpanExporter":
    match _exporter_setting("PROTOCOL") or "http/protobuf":
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as by_http

            return by_http.OTLPSpanExporter()
        case "grpc":
            from grpc import Compression  # type: ignore[import-untyped]
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as by_grpc

            # It refuses that value of the variable, which the specification allows.
            is_plain = _exporter_setting("COMPRESSION") == "none"
            return by_grpc.OTLPSpanExporter(compression=Compression.NoCompression if is_plain else None)
        case other:
            raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL is http/protobuf or grpc, not {quoted(other)}")


def _describe(route: Route, status: int) -> tuple[str, dict[str, str | int]]:
    """Return a span's name and attributes, by OpenTelemetry's conventions for the protocol."""
    if route.protocol == GRPC:
        method = route.path.removeprefix("/")
        code = grpc_status(status).name
        return method, {"rpc.system.name": "grpc", "rpc.method": method, "rpc.response.status_code": code}
    attributes: dict[str, str | int] = {
        "http.request.method": route.method,
        "http.route": route.path,
        "http.response.status_code": status,
    }
    return f"{route.method} {route.path}", attributes
