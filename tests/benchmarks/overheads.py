"""What drift, a canary and a shadow cost: a model served with each and without, on one core.

python -m tests.benchmarks.overheads [drift canary shadow]
"""

import json
import shutil
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np

from tests.benchmarks.comparing import SERVE, judge, run_parts
from tests.benchmarks.harness import Call, started
from tests.benchmarks.serving import WORKLOADS, contenders

MOST_LOSS = {"drift": 0.1, "canary": 0.3, "shadow": 0.3}
ROUTING = {"canary": {"live": 1, "canary": {"version": 2, "share": 0.1}}, "shadow": {"live": 1, "shadow": 2}}
WARM_SECONDS = 4  # past the first rows, which are all summarised, and the start of the shadow's process


def servers(feature, file, folder):
    """The arguments of one with the feature, and of one without."""
    if feature == "drift":
        return [*SERVE, file], [*SERVE, file, "--drift-window=0"]
    model = folder / f"{feature}-{file.stem}" / file.stem
    for version in "12":
        (model / version).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, model / version / "model.onnx")
    (model / "routing.json").write_text(json.dumps(ROUTING[feature]))
    return [*SERVE, model.parent], [*SERVE, file]


def at_work(feature, target, name):
    """What shows that the feature was on."""

    def get(ending):
        return json.loads(target.answer(Call(None, path=f"/models/{name}{ending}")))

    if feature == "shadow":
        shadow = get("/quality")["shadow"]
        assert shadow["agreement"] == 1
        return f"it had {shadow['rows'] / (shadow['rows'] + shadow['skipped']):.0%} of the rows"
    rows = get("/versions/2/drift" if feature == "canary" else "/drift")["rows"]
    assert rows
    return f"it had {rows:,} rows"


def compare(feature, name, folder, options):
    workload = WORKLOADS[name]
    _, (*_, file), call, _ = contenders(workload, folder)[1][0]

    def rate(target, seconds):
        result = target.load(workload.connections, seconds)
        return workload.rows * result["requests"] / result["seconds"]

    with ExitStack() as stack:
        on, off = (stack.enter_context(started(each, call)) for each in servers(feature, file, folder))
        pairs = []
        for seconds in [WARM_SECONDS] + [options.seconds] * options.rounds:
            with_it = rate(on, seconds)
            with on.suspended():  # or its shadow would work on, during the other's turn
                pairs.append((with_it, rate(off, seconds)))
        note = at_work(feature, on, file.stem)
    loss = 1 - median(with_it / without for with_it, without in pairs[1:])
    with_it, without = np.median(pairs[1:], axis=0)
    figure = f"{feature}, {name}: {with_it:,.0f} {workload.unit} with, {without:,.0f} without, and {note}"
    return judge(
        f"{figure}; median loss {loss:.1%}", f"under {MOST_LOSS[feature]:.0%}", loss < MOST_LOSS[feature]
    )


def measure(feature, folder, options):
    verdicts = [compare(feature, name, folder, options) for name in ("small", "binary")]
    return all(verdicts)


if __name__ == "__main__":
    run_parts(__doc__, {feature: partial(measure, feature) for feature in MOST_LOSS})
