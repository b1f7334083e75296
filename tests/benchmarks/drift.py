"""What watching for drift costs: one model served with it and without, on one core, with wrk on another.

python -m tests.benchmarks.drift
"""

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from tests.benchmarks.comparing import judge
from tests.benchmarks.harness import Call, started
from tests.benchmarks.serving import WORKLOADS, contenders

MOST_LOSS = 0.1
WARM_SECONDS = 4  # past the first rows, which are all summarised


def compare(name, folder, rounds, seconds):
    workload = WORKLOADS[name]
    _, serve, call, _ = contenders(workload, folder)[1][0]
    with ExitStack() as stack:
        on, off = (stack.enter_context(started(serve + more, call)) for more in ([], ["--drift-window=0"]))

        def rate(target, seconds):
            result = target.load(workload.connections, seconds)
            return workload.rows * result["requests"] / result["seconds"]

        sent = WARM_SECONDS * rate(on, WARM_SECONDS)
        rate(off, WARM_SECONDS)
        pairs = [(rate(on, seconds), rate(off, seconds)) for _ in range(rounds)]
        assert json.loads(on.answer(Call(None, path=f"/models/model{workload.width}/drift")))["rows"] > sent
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
