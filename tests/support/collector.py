"""An OTLP receiver on 127.0.0.1, by HTTP or gRPC, made of OpenTelemetry's own message definitions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services


def as_dict(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(services.TraceServiceServicer):
    """`env` leads a server to it."""

    def __init__(self):
        self.spans = []
        self.content = b""
        self.exports = 0

    def Export(self, request, context):
        self.content += request.SerializeToString()
        for group in request.resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                found = SimpleNamespace(
                    name=span.name,
                    trace_id=span.trace_id.hex(),
                    parent_id=span.parent_span_id.hex(),
                    is_server=span.kind == span.SPAN_KIND_SERVER,
                    has_failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    started=span.start_time_unix_nano / 1e9,
                    ended=span.end_time_unix_nano / 1e9,
                    attributes=as_dict(span.attributes),
                    resource=as_dict(group.resource.attributes),
                )
                self.spans.append(found)
        return messages.ExportTraceServiceResponse()

    def listen_on(self, port, protocol):
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "no_proxy": "127.0.0.1",
        }
        return self


@contextmanager
def by_http(is_counting_only=False):
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.exports += 1
            if not is_counting_only:
                collector.Export(messages.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield collector.listen_on(server.server_port, "http/protobuf")
        finally:
            server.shutdown()


@contextmanager
def by_grpc():
    collector = Collector()
    server = grpc.server(ThreadPoolExecutor(1))
    services.add_TraceServiceServicer_to_server(collector, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield collector.listen_on(port, "grpc")
    finally:
        server.stop(0).wait()
