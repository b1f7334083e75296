"""Training beyond one process's memory: beside dask-ml, pass by pass, and as the rows grow.

    python -m benchmarks.scaling [dask-ml] [passes] [csv] [parquet]

Where a step is repeated, its best time counts.
`parquet` writes 5 GB, caches 4 GB more, and takes minutes, so it runs only when it is named.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import numpy as np
import psutil
import pyarrow as pa
from distributed import Client, LocalCluster, wait
from pyarrow import csv, parquet

from polylogit import SoftmaxRegression
from polylogit.fit.estimator_input import array_rows
from polylogit.fit.objective import build_objective
from polylogit.fit.settings import FitSettings
from polylogit.rows.cache import scratch_folder
from polylogit.rows.local import LocalBackend

COLUMNS, WORKERS, GAP, REPEATS = 50, 2, 1e-5, 3


def generated(rows, classes, seed=0):
    """Correlated float32 columns, and labels drawn from a softmax model of them."""
    random = np.random.default_rng(seed + 1)
    x = random.standard_normal((COLUMNS, rows), np.float32)
    for column in range(1, COLUMNS):
        x[column] = 0.9 * x[column - 1] + (1 - 0.9**2) ** 0.5 * x[column]
    weights = np.random.default_rng(0).normal(scale=0.3, size=(classes, COLUMNS)).astype(np.float32)
    return x.T, (weights @ x + random.gumbel(size=(classes, rows))).argmax(axis=0)


@contextmanager
def on_cluster(x, y, blocks):
    """The rows as Dask arrays in the memory of worker processes with one thread each."""
    quiet = {"silence_logs": logging.ERROR, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(None, WORKERS, 1, host="127.0.0.1", dashboard_address=None, **quiet) as cluster,
        Client(cluster) as client,
    ):

        def spread(whole):
            parts = np.array_split(np.ascontiguousarray(whole), blocks)
            held = zip(client.scatter(parts), parts, strict=True)
            return da.concatenate([da.from_delayed(at, part.shape, part.dtype) for at, part in held])

        arrays = client.persist([spread(x), spread(y)])
        wait(arrays)
        yield arrays


def seconds(work, repeats=1):
    return min(timeit.repeat(work, number=1, repeat=repeats))


def peer(X, y, gap_at, solver, most_seconds):
    """dask-ml's seconds and gap at its first weights within GAP, which no user could know in advance."""
    from dask_glm import algorithms, regularizers
    from dask_ml.linear_model import LogisticRegression

    # Every solver's weights go through one of these on each step.
    owner, name = {
        "newton": (algorithms, "dot"),
        "lbfgs": (algorithms, "scatter_array"),
        "admm": (regularizers.L2, "proximal_operator"),
    }[solver]
    function, taken, gap = getattr(owner, name), 0.0, np.inf

    def watched(*arguments):
        nonlocal start, taken, gap
        result = function(*arguments)
        taken += time.perf_counter() - start
        weights = [each for each in (*arguments, result) if isinstance(each, np.ndarray)][-1]
        gap = min(gap, gap_at(weights[:-1], weights[-1]))
        if gap <= GAP or taken > most_seconds:
            raise TimeoutError
        start = time.perf_counter()
        return result

    # The columns are standard already, so it is spared standardising them on every pass.
    model = LogisticRegression(C=2, solver=solver, tol=0, max_iter=1000, solver_kwargs={"normalize": False})
    with patch.object(owner, name, watched), suppress(TimeoutError), warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model.fit(X, y)
    return taken, gap


def beside_dask_ml():
    x, y = generated(2_000_000, 2)
    print(f"dask-ml: {len(x):,} × {COLUMNS}, 2 classes, {WORKERS} workers, to within {GAP:g} of the least J")

    def objective(w, b):
        z = (x @ w.astype(np.float32)).astype(np.float64) + b
        return np.mean(np.logaddexp(0, z) - y * z) + w @ w / (4 * len(y))

    with on_cluster(x, y, 2 * WORKERS) as (X, Y):
        model = SoftmaxRegression(1 / len(y), standardize=False).fit(X, Y)
        least = objective(np.diff(model.coef_, axis=0)[0], np.diff(model.intercept_)[0])
        run = partial(peer, X, Y, lambda w, b: objective(w, b) / least - 1)
        # In turns, so that both meet the same machine. newton has no penalty, which here makes no difference.
        turns = [(seconds(lambda: model.fit(X, Y)), run("newton", 120)) for _ in range(REPEATS)]
        ours, newton = map(min, zip(*turns, strict=True))
        print(f"  {'polylogit':10} {ours:6.2f} s  J = {least:.7f} in {model.n_iter_} iterations")
        best = np.inf
        for solver in ("newton", "lbfgs", "admm"):
            taken, gap = newton if solver == "newton" else run(solver, min(best, 120))
            short = "" if gap <= GAP else ", not there yet"
            print(f"  {solver:10} {taken:6.2f} s  gap {gap:.1e}{short}", flush=True)
            best = min(best, taken) if gap <= GAP else best
    print(f"  {best / ours:.1f}× faster than the best of those; the target is 3×")


def one_pass(rows, classes):
    """What the solver does on each step: the objective and its gradient, in float32."""
    objective = build_objective(rows, classes, np.ones(COLUMNS, bool), FitSettings())
    theta = np.random.default_rng(0).normal(scale=0.1, size=objective.shape).astype(np.float32)
    return lambda: objective.at(theta)


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def passes(count=4_000_000, classes=7, repeats=15):
    x, y = generated(count, classes)
    x = np.ascontiguousarray(x)
    print(f"passes: {count:,} × {COLUMNS}, {classes} classes")

    def show(name, taken, more=""):
        print(
            f"  {name:22} {1e3 * taken:5.0f} ms  {count / taken / 1e6:5.1f} million rows/s{more}", flush=True
        )

    chunks = list(array_rows(SoftmaxRegression(), x, y, None)[0])
    for name, limit in (("memory", None), ("disk, under 1 GB", 10**9)):
        rows = LocalBackend(limit).rows([lambda: chunks]).persist()
        show(name, seconds(one_pass(rows, classes), repeats))
    with on_cluster(x, y, 4 * WORKERS) as (X, Y):
        # With next to no rows, what is left is the cost of the tasks and of their messages.
        for name, step in ((f"{WORKERS} workers", 1), ("a thousandth of the rows", 1000)):
            work = one_pass(array_rows(SoftmaxRegression(), X[::step], Y[::step], None)[0], classes)
            before = loopback_bytes()
            taken = seconds(work, repeats)
            sent = f"{(loopback_bytes() - before) / repeats:,.0f} bytes in {X.numblocks[0]} tasks"
            if step == 1:
                show(name, taken, f", {sent}")
            else:
                print(f"  with {name}: {1e3 * taken:.0f} ms, {sent}")


def trained(path, *options):
    """The seconds, CPU seconds and peak bytes of a linear `polylogit train`, with its search for alpha."""
    program = (
        "import atexit, polylogit.system.machine as machine, polylogit_service.cli as cli;"
        "atexit.register(lambda: print(machine.peak_memory_bytes())); cli.main()"
    )
    line = [sys.executable, "-c", program, "train", path, "--label", "y", "--terms", "linear"]
    line += ["--out", f"{path}.onnx", *options]
    before = os.times()
    output = subprocess.check_output(line, stderr=subprocess.DEVNULL)
    _, _, user, system, elapsed = np.subtract(os.times(), before)
    return elapsed, user + system, int(output.split()[-1])


def growth(name, writer, rows, *options):
    print(f"{name}: polylogit train {' '.join(options)}".strip() + f", {COLUMNS} columns, 7 classes")
    results = []
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        for parts in (2, 20):
            path = Path(folder, f"{parts}.{name}")
            with writer(path, as_table(1, 0).schema) as file:
                for seed in range(parts):
                    file.write_table(as_table(rows // 20, seed))
            results.append(trained(path, *options))
            taken, cpu, peak = results[-1]
            size = f"{rows * parts // 20:10,} rows, {path.stat().st_size / 1e6:5,.0f} MB"
            print(f"  {size}: {taken:5.1f} s, {cpu:5.1f} s of CPU, peak {peak / 1e6:,.0f} MB", flush=True)
    taken, cpu, peak = np.divide(results[1], results[0])
    print(f"  {taken:.1f}× the time, {cpu:.1f}× the CPU, {peak:.2f}× the memory; the target is at most 12×")


def as_table(rows, seed):
    x, y = generated(rows, 7, seed)
    return pa.table({f"x{place}": column for place, column in enumerate(x.T)} | {"y": y})


WORKLOADS = {
    "dask-ml": beside_dask_ml,
    "passes": passes,
    "csv": lambda: growth("csv", csv.CSVWriter, 2_000_000),
    "parquet": lambda: growth("parquet", parquet.ParquetWriter, 20_000_000, "--memory-limit", "1GB"),
}


def main(names):
    if not set(names) <= WORKLOADS.keys():
        sys.exit(f"the workloads are: {', '.join(WORKLOADS)}")
    for name in names or ["dask-ml", "passes", "csv"]:
        WORKLOADS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
