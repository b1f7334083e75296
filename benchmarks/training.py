"""Times a default fit beside scikit-learn's solvers, each run until it is within 1e-5 of the least J.

    python -m benchmarks.training [fashion] [tall] [text] [auto]

The peer gets every advantage: float32 data, and a stop at the first point that is close enough, which no
user could know in advance. polylogit runs to its own rule, which is ten times stricter.
`auto` times the choice of alpha on Fashion-MNIST against one fit at the alpha that it chose.
"""

import csv
import gzip
import sys
import time
import tracemalloc
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss

from polylogit import SoftmaxRegression, cross_entropy, softmax
from tests.support.paths import PUBLIC_DATA

FASHION = Path("/usr/share/datasets/fashion-mnist")
BANKING = PUBLIC_DATA / "banking77" / "train.csv"
GAP = 1e-5
REPEATS = 3


@dataclass
class Problem:
    x: object
    y: np.ndarray
    alpha: float
    target: float = 0
    """How many times faster than the peer polylogit must be."""
    solvers: tuple = ("newton-cg", "lbfgs")
    """Fastest first. newton-cholesky is left out where its Hessian would take a minute, or not fit."""

    def objective(self, coef, intercept):
        weights = coef.T.astype(np.float64)
        loss = cross_entropy(self.x @ weights + intercept, self.y).mean()
        return loss + self.alpha / 2 * np.square(weights).sum()


def fashion():
    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    labels = read("train-labels-idx1-ubyte.gz", 8)
    # lbfgs is still a hundred times too far off when newton-cg arrives, and would double the wait.
    return Problem(pixels / np.float32(255), labels, 1 / 60_000, target=10, solvers=("newton-cg",))


def tall():
    random = np.random.default_rng(0)
    x = random.standard_normal((50, 1_000_000), dtype=np.float32)
    for column in range(1, 50):
        x[column] = 0.9 * x[column - 1] + (1 - 0.9**2) ** 0.5 * x[column]
    x = np.ascontiguousarray(x.T)
    p = softmax(x @ random.normal(scale=0.3, size=(50, 7)))
    y = (p.cumsum(axis=1)[:, :-1] < random.random((len(x), 1))).sum(axis=1)
    return Problem(x, y, 1e-6, target=8, solvers=("newton-cg", "lbfgs", "newton-cholesky"))


def text():
    with BANKING.open(newline="", encoding="utf-8") as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    x = TfidfVectorizer(ngram_range=(1, 2), dtype=np.float32).fit_transform(texts)
    return Problem(x, np.unique(labels, return_inverse=True)[1], 1e-5, target=1.3)


def timed(model, problem):
    """The median seconds of a fit, and the cores that it kept busy."""
    runs = []
    for _ in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        model.fit(problem.x, problem.y)
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return median(wall for wall, _ in runs), median(cpu / wall for wall, cpu in runs)


def added_bytes(model, problem):
    tracemalloc.start()
    model.fit(problem.x, problem.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


class Stopwatch:
    """Sees each loss that scikit-learn computes, and stops the fit at the gap or at `most_seconds`."""

    def __init__(self, problem, least, most_seconds):
        self.problem, self.least, self.most_seconds = problem, least, most_seconds
        self.start, self.seconds, self.gap = time.perf_counter(), 0.0, np.inf

    def watching(self, name):
        method = getattr(LinearModelLoss, name)

        def watched(loss, coef, *args, **options):
            result = method(loss, coef, *args, **options)
            self.see(result[0] if isinstance(result, tuple) else result, *loss.weight_intercept(coef))
            return result

        return patch.object(LinearModelLoss, name, watched)

    def see(self, value, coef, intercept):
        self.seconds = time.perf_counter() - self.start
        if value / self.least - 1 < 2 * GAP:  # its own value is float32, so check it, off the clock
            value = self.problem.objective(coef, intercept)
            self.start = time.perf_counter() - self.seconds
        self.gap = min(self.gap, value / self.least - 1)
        if self.gap <= GAP or self.seconds > self.most_seconds:
            raise TimeoutError


def peer(problem, solver, least, most_seconds):
    model = LogisticRegression(C=1 / (problem.alpha * len(problem.y)), solver=solver, tol=0, max_iter=10_000)
    watch = Stopwatch(problem, least, most_seconds)
    quiet = warnings.catch_warnings(action="ignore")
    with watch.watching("loss"), watch.watching("loss_gradient"), suppress(TimeoutError), quiet:
        model.fit(problem.x, problem.y)
    return watch.seconds, watch.gap


def compare(problem):
    model = SoftmaxRegression(problem.alpha, standardize=False)
    (seconds, cores), memory = timed(model, problem), added_bytes(model, problem)
    least = problem.objective(model.coef_, model.intercept_)
    size = "" if sparse.issparse(problem.x) else f", where X is {problem.x.nbytes / 2**20:.0f}"
    print(f"  {'polylogit':16} {seconds:6.2f} s  J = {least:.7f} in {model.n_iter_} iterations")
    print(f"  {'':16} {cores:6.1f} cores busy, {memory / 2**20:.0f} MiB added{size}", flush=True)
    best = np.inf
    for solver in problem.solvers:
        taken, gap = peer(problem, solver, least, best)
        print(
            f"  {solver:16} {taken:6.2f} s  gap {gap:.1e}{'' if gap <= GAP else ', not there yet'}",
            flush=True,
        )
        best = min(best, taken) if gap <= GAP else best
    print(f"  {best / seconds:.1f}× faster than the best of those; the target is {problem.target}×")


def choose_alpha(problem):
    chooser = SoftmaxRegression("auto")
    choosing, _ = timed(chooser, problem)
    single, _ = timed(SoftmaxRegression(chooser.alpha_), problem)
    print(
        f"  alpha auto chose {chooser.alpha_:.2g} in {choosing:.2f} s, and one fit there takes {single:.2f} s"
    )
    print(f"  {choosing / single:.1f} single fits; the target is at most 5")


WORKLOADS = {
    "fashion": (fashion, compare),
    "tall": (tall, compare),
    "text": (text, compare),
    "auto": (fashion, choose_alpha),
}


def main(names):
    if not set(names) <= WORKLOADS.keys():
        sys.exit(f"the workloads are: {', '.join(WORKLOADS)}")
    for name in names or WORKLOADS:
        load, run = WORKLOADS[name]
        try:
            problem = load()
        except FileNotFoundError as error:
            print(f"{name}: skipped, since there is no {error.filename}")
            continue
        print(f"{name}: {problem.x.shape[0]:,} × {problem.x.shape[1]:,}, {problem.y.max() + 1} classes")
        run(problem)


if __name__ == "__main__":
    main(sys.argv[1:])
