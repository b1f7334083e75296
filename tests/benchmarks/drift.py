"""What watching for drift costs: one model served with it and without, on one core, with wrk on another.

python -m tests.benchmarks.drift
"""

import argparse
import io
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from polylogit import train
from tests.benchmarks.harness import Call, started
from tests.benchmarks.serving import CLASSES, WORKLOADS, judge

MOST_LOSS = 0.1
WARM_SECONDS = 4  # past the first rows, which are all summarised


def compare(name, folder, rounds, seconds):
    workload, random = WORKLOADS[name], np.random.default_rng(0)
    rows = random.random((2000, workload.width)).round(4)
    train(rows, labels=random.integers(CLASSES, size=2000), alpha=1, folds=0).save(file := folder / "m.onnx")
    if workload.binary:
        np.save(buffer := io.BytesIO(), rows[: workload.rows].astype(np.float32))
        call = Call(buffer.getvalue(), dict.fromkeys(["Content-Type", "Accept"], "application/x-npy"))
    else:
        call = Call(json.dumps({"instances": rows[: workload.rows].tolist()}).encode())
    serve = ["-m", "polylogit_service", "serve", file, "--port={port}"]
    with ExitStack() as stack:
        on, off = (stack.enter_context(started(serve + more, call)) for more in ([], ["--drift-window=0"]))

        def rate(target, seconds):
            result = target.load(workload.connections, seconds)
            return workload.rows * result["requests"] / result["seconds"]

        sent = WARM_SECONDS * rate(on, WARM_SECONDS)
        rate(off, WARM_SECONDS)
        pairs = [(rate(on, seconds), rate(off, seconds)) for _ in range(rounds)]
        assert json.loads(on.answer(Call(None, path="/models/m/drift")))["rows"] > sent
    loss = 1 - median(watched / bare for watched, bare in pairs)
    watched, bare = np.median(pairs, axis=0)
    figure = f"{name}: {watched:,.0f} {workload.unit} with drift, {bare:,.0f} without; median loss {loss:.1%}"
    return judge(figure, f"under {MOST_LOSS:.0%}", loss < MOST_LOSS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=int, default=1, help="of each server's turn in a round")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(name, Path(folder), options.rounds, options.seconds) for name in ("small", "binary")]
    sys.exit(None if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
