"""What drift, a canary, a shadow, the prediction log and tracing cost: a model with each and without.

python -m benchmarks.overheads [drift canary shadow log unsampled sampled]
"""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import real_rows, serving
from benchmarks.comparing import SERVE, judge, rate, run_parts
from benchmarks.harness import PROXY_HEADERS, Call, started
from tests.support import collector as collectors
from tests.support.servers import wait_until


class Feature(NamedTuple):
    max_loss: float | None
    workloads: list


FEATURES = {
    "drift": Feature(0.1, ["small", "binary"]),
    "canary": Feature(0.1, ["small", "binary", "record", "records"]),
    "shadow": Feature(0.3, ["small", "binary"]),
    "log": Feature(0.25, ["small", "record", "records"]),
    "unsampled": Feature(0.05, ["small", "record"]),
    "sampled": Feature(None, ["small"]),
}
TRACE_FLAGS = {"unsampled": "00", "sampled": "01"}
ROUTING = {"canary": {"live": 1, "canary": {"version": 2, "share": 0.1}}, "shadow": {"live": 1, "shadow": 2}}
WARM_SECONDS = 4  # past the first rows, which are all summarised, and the start of the shadow's process
LOG = "predictions.jsonl"
MAX_LOG_BYTES = 4 << 30  # of one turn. Past this the server's writes fail, and so does the benchmark.


def servers(feature, file, folder):
    """The arguments of one with the feature, and of one without."""
    if feature == "drift":
        return [*SERVE, file], [*SERVE, file, "--drift-window=0"]
    if feature in TRACE_FLAGS:
        return [*SERVE, file], [*SERVE, file]
    if feature == "log":
        return [*SERVE, file, "--prediction-log", folder / LOG], [*SERVE, file]
    model = folder / f"{feature}-{file.stem}" / file.stem
    for version in "12":
        (model / version).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, model / version / "model.onnx")
    (model / "routing.json").write_text(json.dumps(ROUTING[feature]))
    return [*SERVE, model.parent], [*SERVE, file]


def at_work(feature, target, name, folder):
    """What shows that the feature was on."""

    def get(ending):
        return json.loads(target.answer(Call(None, path=f"/models/{name}{ending}")))

    if feature == "log":
        size = (folder / LOG).stat().st_size
        assert size
        return f"its last turn wrote {size / 2**20:,.0f} MiB"
    if feature == "shadow":
        shadow = get("/quality")["shadow"]
        assert shadow["agreement"] == 1
        return f"it had {shadow['rows'] / (shadow['rows'] + shadow['skipped']):.0%} of the rows"
    rows = get("/versions/2/drift" if feature == "canary" else "/drift")["rows"]
    assert rows
    return f"it had {rows:,} rows"


def with_trace_flags(call, flags):
    return replace(call, headers=call.headers | {"traceparent": PROXY_HEADERS["traceparent"][:-2] + flags})


def is_tracing(target, collector):
    sent = collector.exports
    target.answer(with_trace_flags(target.call, "01"))
    wait_until(lambda: collector.exports > sent)
    return f"it sent {sent:,} batches of spans"


def compare(feature, name, folder, options):
    if name in serving.WORKLOADS:
        workload = serving.WORKLOADS[name]
        _, entries = serving.contenders(workload, folder)
    elif real_rows.is_skipped(f"{feature}, {name}", "adult"):
        return True
    else:
        workload = real_rows.WORKLOADS[name]
        _, entries = real_rows.contenders(workload, real_rows.adult(folder))
    _, (*_, file), call, _ = entries[0]

    with ExitStack() as stack:
        with_arguments, without_arguments = servers(feature, file, folder)
        env = {}
        if feature in TRACE_FLAGS:
            collector = stack.enter_context(collectors.by_http(is_counting_only=True))
            env = collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "5000"}  # as by default
            call = with_trace_flags(call, TRACE_FLAGS[feature])
        on = stack.enter_context(started(with_arguments, call, env=env))
        off = stack.enter_context(started(without_arguments, call))
        on.process.rlimit(psutil.RLIMIT_FSIZE, (MAX_LOG_BYTES, MAX_LOG_BYTES))
        pairs = []
        for seconds in [WARM_SECONDS] + [options.seconds] * options.rounds:
            (folder / LOG).write_bytes(b"")  # as logrotate's copytruncate does
            with_it = rate(workload, on.load(workload.connections, seconds))
            with on.suspended():  # or its shadow would work on, during the other's turn
                pairs.append((with_it, rate(workload, off.load(workload.connections, seconds))))
        if feature in TRACE_FLAGS:
            note = is_tracing(on, collector)
        else:
            note = at_work(feature, on, file.stem, folder)
    loss = 1 - median(with_it / without for with_it, without in pairs[1:])
    with_it, without = np.median(pairs[1:], axis=0)
    figure = f"{feature}, {name}: {with_it:,.0f} {workload.unit} with, {without:,.0f} without, and {note}"
    max_loss = FEATURES[feature].max_loss
    if max_loss is None:
        print(f"{figure}; median loss {loss:.1%}")
        return True
    return judge(f"{figure}; median loss {loss:.1%}", f"at most {max_loss:.0%}", loss <= max_loss)


def measure(feature, folder, options):
    verdicts = [compare(feature, name, folder, options) for name in FEATURES[feature].workloads]
    return all(verdicts)


if __name__ == "__main__":
    run_parts(__doc__, {feature: partial(measure, feature) for feature in FEATURES})
