"""The Open Inference Protocol beside /predict, on one server and one core, with wrk on another.

    python -m tests.benchmarks.protocols [ROUNDS]

Each answer is checked against NumPy first. The two requests then take turns, and the figure is the median
of the rounds' ratios. The bodies are those that tritonclient sends. Last, `polylogit loadtest` measures
the median latency at the moderate rate at which wrk has just measured it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

import numpy as np

from tests.benchmarks.comparing import judge
from tests.benchmarks.harness import Call, pinned, started
from tests.benchmarks.serving import WORKLOADS, contenders

LENGTH = "Inference-Header-Content-Length"
LEAST_RATIOS = {"small": 0.6, "binary": 0.85}
SECONDS = 2
MOST_MEDIAN_GAP_MS = 0.2


def v2_call(workload):
    rows = np.random.default_rng(0).random((workload.rows, workload.width)).round(4)
    tensor = {"name": "features", "shape": rows.shape, "datatype": "FP32"}
    path = f"/v2/models/model{workload.width}/infer"
    if not workload.binary:
        return Call(json.dumps({"inputs": [tensor | {"data": rows.ravel().tolist()}]}).encode(), {}, path)
    content = rows.astype("<f4").tobytes()
    tensor["parameters"] = {"binary_data_size": len(content)}
    document = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    text = json.dumps(document, separators=(",", ":")).encode()
    return Call(text + content, {LENGTH: str(len(text))}, path)


def v2_answer(target, call):
    with urlopen(Request(f"http://127.0.0.1:{target.port}{call.path}", call.body, call.headers)) as reply:
        content = reply.read()
        length = int(reply.headers.get(LENGTH, len(content)))
    output = json.loads(content[:length])["outputs"][0]
    values = output.get("data") or np.frombuffer(content, "<f4", np.prod(output["shape"]), length)
    return np.reshape(values, output["shape"])


def compare(name, folder, rounds):
    workload = WORKLOADS[name]
    expected, entries = contenders(workload, folder)
    _, arguments, native, _ = entries[0]
    v2 = v2_call(workload)
    with started(arguments, native) as target:
        np.testing.assert_allclose(v2_answer(target, v2), expected, atol=1e-5)

        def rate(call):
            result = target.load(workload.connections, SECONDS, call)
            return workload.rows * result["requests"] / result["seconds"]

        pairs = [(rate(native), rate(v2)) for _ in range(rounds)]
    ratio, least = median(second / first for first, second in pairs), LEAST_RATIOS[name]
    first, second = map(median, zip(*pairs, strict=True))
    figure = f"{name}, {workload.unit}\n  /predict {first:12,.0f}\n  V2       {second:12,.0f}   {ratio:.2f}×"
    return judge(figure, f"at least {least}×", ratio >= least)


def compare_medians(folder, rounds):
    _, arguments, native, _ = contenders(WORKLOADS["lone"], folder)[1][0]
    found = []
    with started(arguments, native) as target:
        line = [sys.executable, "-m", "polylogit_service", "loadtest", f"127.0.0.1:{target.port}", "--json"]
        for _ in range(rounds):
            theirs = target.load(1, SECONDS, pause_ms=1)
            rate = theirs["requests"] / theirs["seconds"]
            options = [f"--rate={rate}", f"--duration={SECONDS}"]
            done = subprocess.run([*line, *options], capture_output=True, check=True, preexec_fn=pinned(-1))
            found.append((rate, theirs["median_ms"], json.loads(done.stdout)["latency_ms"]["p50"]))
    rate, theirs, ours = map(median, zip(*found, strict=True))
    figure = f"median ms at {rate:,.0f} requests/s\n  wrk      {theirs:12.3f}\n  loadtest {ours:12.3f}"
    return judge(figure, f"within {MOST_MEDIAN_GAP_MS} ms", abs(ours - theirs) <= MOST_MEDIAN_GAP_MS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rounds = int([*sys.argv, 5][1])
        verdicts = [compare(name, Path(folder), rounds) for name in LEAST_RATIOS]
        verdicts.append(compare_medians(Path(folder), rounds))
    sys.exit(None if all(verdicts) else "A target was missed.")
