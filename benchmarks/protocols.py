"""The Open Inference Protocol beside /predict, on one server and one core, with wrk on another.

    python -m benchmarks.protocols [ROUNDS]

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

import numpy as np

from benchmarks.comparing import judge, rate
from benchmarks.harness import Call, pinned, started
from benchmarks.serving import WORKLOADS, contenders, matrices, with_nulls

LENGTH = "Inference-Header-Content-Length"
MIN_RATIOS = {"small": 0.6, "binary": 0.85}
SECONDS = 2
MAX_MEDIAN_GAP_MS = 0.2


def v2_body(rows, is_binary):
    tensor = {"name": "features", "shape": rows.shape, "datatype": "FP32"}
    if not is_binary:
        return json.dumps({"inputs": [tensor | {"data": with_nulls(rows.ravel())}]}).encode()
    content = rows.astype("<f4").tobytes()
    tensor["parameters"] = {"binary_data_size": len(content)}
    document = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    return json.dumps(document, separators=(",", ":")).encode() + content


def v2_call(workload):
    bodies = [v2_body(rows, workload.binary) for rows in matrices(workload)]
    headers = {}
    if workload.binary:
        headers[LENGTH] = str(len(bodies[0]) - 4 * workload.rows * workload.width)
    return Call.of(bodies, headers, f"/v2/models/model{workload.width}/infer")


def read_v2_reply(reply):
    document, length = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
    output = document["outputs"][0]
    values = output.get("data") or np.frombuffer(reply, "<f4", np.prod(output["shape"]), length)
    return np.reshape(values, output["shape"])


def compare(name, folder, rounds):
    workload = WORKLOADS[name]
    expected, entries = contenders(workload, folder)
    _, arguments, native, _ = entries[0]
    v2 = v2_call(workload)
    with started(arguments, native) as target:
        found = [read_v2_reply(target.answer(call)) for call in v2.in_turn()]
        np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)

        def rate_of(call):
            return rate(workload, target.load(workload.connections, SECONDS, call))

        pairs = [(rate_of(native), rate_of(v2)) for _ in range(rounds)]
    ratio, least = median(second / first for first, second in pairs), MIN_RATIOS[name]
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
            pace = rate(WORKLOADS["lone"], theirs)
            options = [f"--rate={pace}", f"--duration={SECONDS}"]
            done = subprocess.run([*line, *options], capture_output=True, check=True, preexec_fn=pinned(-1))
            found.append((pace, theirs["median_ms"], json.loads(done.stdout)["latency_ms"]["p50"]))
    pace, theirs, ours = map(median, zip(*found, strict=True))
    figure = f"median ms at {pace:,.0f} requests/s\n  wrk      {theirs:12.3f}\n  loadtest {ours:12.3f}"
    return judge(figure, f"within {MAX_MEDIAN_GAP_MS} ms", abs(ours - theirs) <= MAX_MEDIAN_GAP_MS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rounds = int([*sys.argv, 5][1])
        verdicts = [compare(name, Path(folder), rounds) for name in MIN_RATIOS]
        verdicts.append(compare_medians(Path(folder), rounds))
    sys.exit(None if all(verdicts) else "A target was missed.")
