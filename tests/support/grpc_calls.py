"""Calls to a server's gRPC port: by grpcio, and frame by frame for what no such client would send.

The messages are the server's own. tests/clients holds those to other projects' definitions.
"""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import h2.connection
import h2.events
import h2.exceptions
import numpy as np

from polylogit_service.grpc.messages import HEALTH, INFERENCE, POOL, message_class

INFER = f"/{INFERENCE}/ModelInfer"
InferRequest = message_class("inference.ModelInferRequest")
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class Channel:
    def __init__(self, address, credentials=None, options=()):
        options = [*DIRECT, ("grpc.use_local_subchannel_pool", 1), *options]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)

    def method(self, name, service=INFERENCE):
        """The callable, and the class of its request."""
        declared = POOL.FindServiceByName(service).methods_by_name[name]
        request = message_class(declared.input_type.full_name)
        response = message_class(declared.output_type.full_name)
        kind = self.channel.unary_stream if declared.server_streaming else self.channel.unary_unary
        return kind(f"/{service}/{name}", request.SerializeToString, response.FromString), request

    def ask(self, method, service=INFERENCE, metadata=None, **fields):
        call, request = self.method(method, service)
        return call(request(**fields), metadata=metadata, timeout=30)

    def health(self, name=""):
        call, request = self.method("Check", HEALTH)
        return call(request(service=name), timeout=30).status

    @property
    def infer(self):
        return self.method("ModelInfer")[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()


def matrix(rows, model="numeric", raw=True, **fields):
    rows = np.asarray(rows, "<f4")
    request = InferRequest(model_name=model, **fields)
    tensor = request.inputs.add(name="features", datatype="FP32", shape=rows.shape)
    if raw:
        request.raw_input_contents.append(rows.tobytes())
    else:
        tensor.contents.fp32_contents.extend(rows.ravel())
    return request


def probabilities_of(response):
    output = response.outputs[0]
    if response.raw_output_contents:
        return np.frombuffer(response.raw_output_contents[0], "<f4").reshape(output.shape)
    return np.float32(output.contents.fp32_contents).reshape(output.shape)


def refusal(call, *arguments, **options):
    """The name of its status, polylogit's code, and the message."""
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name, dict(error.trailing_metadata()).get("x-error-code"), error.details()
    raise AssertionError("the call was answered")


@contextmanager
def traffic(channel, model, rows, clients=8):
    """Gives the list of the calls' outcomes: True for a right answer, or else the error."""
    outcomes = []
    done = threading.Event()
    expected = model.probabilities(rows)

    def call_on():
        while not done.is_set():
            try:
                found = probabilities_of(channel.infer(matrix(rows), timeout=20))
                outcomes.append(np.allclose(found, expected, atol=1e-6))
            except grpc.RpcError as error:
                outcomes.append(error)
                time.sleep(0.01)  # so that a server which is down is not called in a busy loop

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(call_on) for _ in range(clients)]
        try:
            yield outcomes
        finally:
            done.set()
    for each in running:
        each.result()


def framed(message, length=None, flag=0):
    return bytes([flag]) + (len(message) if length is None else length).to_bytes(4) + message


class Frames:
    """One HTTP/2 connection. It reads nothing unless it is asked for an outcome, or must wait to send."""

    def __init__(self, address):
        self._address = address
        self._socket = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._h2 = h2.connection.H2Connection()
        self._h2.initiate_connection()
        self._fields = {}
        self._ended = set()
        self.received = {}

    def open(self, path=INFER, **headers):
        stream = self._h2.get_next_available_stream_id()
        fields = {":method": "POST", ":scheme": "http", ":authority": self._address, ":path": path}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {name.replace("_", "-"): value for name, value in headers.items()}
        self._h2.send_headers(stream, list(fields.items()))
        self._fields[stream] = {}
        self.received[stream] = b""
        self._flush()
        return stream

    def send(self, stream, content, end=True):
        """As much as the server takes before it ends the call."""
        sent = 0
        with suppress(h2.exceptions.StreamClosedError):
            while sent < len(content) and stream not in self._ended:
                size = min(self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size)
                if size:
                    self._h2.send_data(stream, content[sent : sent + size])
                    self._flush()
                    sent += size
                else:
                    self._read()
            if end:
                self._h2.end_stream(stream)
        self._flush()

    def cancel(self, stream):
        self._h2.reset_stream(stream, 8)
        self._flush()

    def call(self, content, **headers):
        stream = self.open(**headers)
        self.send(stream, content)
        return self.outcome(stream)

    def outcome(self, stream):
        """The call's status, and polylogit's code."""
        while stream not in self._ended:
            self._read()
        fields = self._fields[stream]
        return int(fields.get("grpc-status", -1)), fields.get("x-error-code")

    def _read(self):
        data = self._socket.recv(1 << 20)
        assert data, "the server closed the connection"
        for event in self._h2.receive_data(data):
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                self._fields[event.stream_id] |= {k.decode(): v.decode() for k, v in event.headers}
            elif isinstance(event, h2.events.DataReceived):
                self.received[event.stream_id] += event.data
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                self._ended.add(event.stream_id)
        self._flush()

    def _flush(self):
        self._socket.sendall(self._h2.data_to_send())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()
