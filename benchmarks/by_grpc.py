"""Single rows by gRPC, beside MLServer with the same model file. Each has one core, and h2load has another.

    MLSERVER_PYTHON=.venv-mlserver/bin/python python -m benchmarks.by_grpc [raw typed]

A call has the metadata that Triton's client and a proxy send. Each server's answer is checked against NumPy
first. The servers then take turns, and each figure is the median of its rounds. MLServer gets the best of
several settings of its batching.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np

from benchmarks import serving
from benchmarks.comparing import PEERS, SERVE, judge_ratio, run_parts
from benchmarks.harness import PROXY_HEADERS, Call, pinned, started, with_digits
from tests.support.grpc_calls import INFER, Channel, framed, matrix, probabilities_of
from tests.support.servers import free_port

WORKLOAD = serving.WORKLOADS["small"]
MIN_RATIO = 5
MLSERVER_BATCHING = [(0, 0), (16, 1), (32, 2)]  # size, and wait in ms
METADATA = {"content-type": "application/grpc", "te": "trailers", "grpc-timeout": "10S"} | PROXY_HEADERS


def load(target, port, body, reply_bytes, seconds):
    """Calls a second, and the server's µs of CPU for each."""
    line = ["h2load", "-t1", f"-c{WORKLOAD.connections}", f"-D{seconds}", f"--data={body}"]
    line += [f"--header={name.lower()}: {with_digits(value)}" for name, value in METADATA.items()]
    line.append(f"http://127.0.0.1:{port}{INFER}")
    before = target.cpu_seconds().sum()
    output = subprocess.check_output(line, text=True, preexec_fn=pinned(-1))
    spent = target.cpu_seconds().sum() - before
    calls, failed = map(int, re.search(r"(\d+) succeeded, (\d+) failed", output).groups())
    # h2load reads no trailers, but a call that is refused has no message.
    if failed or not calls or int(re.search(r"\((\d+)\) data", output)[1]) < calls * reply_bytes:
        sys.exit(f"calls to {' '.join(target.process.args)} failed:\n{output}")
    return calls / seconds, 1e6 * spent / calls


def compare(is_raw, folder, options):
    peer_python = os.environ.get("MLSERVER_PYTHON")
    if not peer_python or not shutil.which("h2load"):
        sys.exit("Run this by `make bench-grpc`, with h2load installed (apt-get install nghttp2-client).")
    expected, entries = serving.contenders(WORKLOAD, folder)
    file = entries[0].arguments[-1]
    request = matrix(serving.matrices(WORKLOAD)[0], file.stem, is_raw)
    body = folder / "message"
    body.write_bytes(framed(request.SerializeToString()))
    ready = Call(None, {}, f"/v2/models/{file.stem}/ready")

    with ExitStack() as stack:
        loads = []
        for batching in [None, *MLSERVER_BATCHING]:
            port = free_port()
            server = started([*SERVE, f"--grpc-port={port}", file], ready)
            if batching:
                server = started(
                    [PEERS / "with_mlserver.py", file, "{port}", port, *batching], ready, peer_python
                )
            target = stack.enter_context(server)
            with Channel(f"127.0.0.1:{port}") as channel:
                response = channel.infer(request, wait_for_ready=True, timeout=30)
            np.testing.assert_allclose(probabilities_of(response), expected[:1], atol=1e-5)
            loads.append(partial(load, target, port, body, response.ByteSize(), options.seconds))
        rounds = [[each() for each in loads] for _ in range(options.rounds)]
    ours, *peers = [tuple(map(median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)]
    theirs = max(peers)
    print(f"one row of {WORKLOAD.width} numbers, {'raw' if is_raw else 'typed'} contents, calls/s")
    print(f"  polylogit {ours[0]:8,.0f}   in {ours[1]:4,.0f} µs of CPU a call")
    figure = f"  MLServer  {theirs[0]:8,.0f}   in {theirs[1]:4,.0f} µs"
    return judge_ratio(figure, ours[0] / theirs[0], MIN_RATIO)


if __name__ == "__main__":
    run_parts(__doc__, {"raw": partial(compare, True), "typed": partial(compare, False)})
