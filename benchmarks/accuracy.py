"""The default model beside the linear model and LightGBM, on public tables: log loss, accuracy and CPU time.

    python -m benchmarks.accuracy [adult churn ... growth]

Everything runs on one core of one process, and a time covers reading the training file too.
LightGBM stops early on a fifth of the training rows, and is then refitted on them all.
`growth` times polylogit on made-up tables, each with ten times the rows of the one before.
"""

import argparse
import os
import sys
import time
import warnings
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import polylogit
from benchmarks.comparing import judge
from tests.support.paths import PUBLIC_DATA
from tests.support.tables import bent

LABELS = {
    "adult": "y",
    "attrition": "Attrition",
    "cells": "class",
    "churn": "churn",
    "covertype": "Cover_Type",
    "drybean": "Class",
    "lending": "Class",
    "letter": "letter",
    "magic": "y",
    "phoneme": "y",
    "wine": "quality",
}
MIN_ACCURACY = {"adult": 0.87, "churn": 0.945, "letter": 0.95}
MAX_LOSS_RATIO, MAX_WORSE_THAN_LINEAR, MAX_CPU_RATIO = 1.01, 1.02, 2
COVERAGE, MAX_COVERAGE_GAP = 0.9, 0.025
MIN_CLASS_COVERAGE, CLASS_ROWS = 0.83, 100  # of a class with that many test rows
REGULARISED = {
    "num_leaves": 15,
    "colsample_bytree": 0.5,
    "reg_lambda": 1,
    "subsample": 0.8,
    "subsample_freq": 1,
}
GROWTH_ROWS = (5_000, 50_000, 500_000)
QUICK_SECONDS, QUICK_TRIES = 2, 3  # a quick fit is timed again, and its least time counts


class Row(NamedTuple):
    """The first four are test log losses."""

    linear: float
    auto: float
    default: float
    tuned: float
    accuracy: float
    coverage: float
    class_coverage: float
    pairs: int
    seconds: float
    peer_seconds: float


def timed(work):
    least = np.inf
    for _ in range(QUICK_TRIES):
        begun = time.process_time()
        result = work()
        least = min(least, time.process_time() - begun)
        if least > QUICK_SECONDS:
            break
    return result, least


def read_table(name, part):
    """The columns as LightGBM takes them, and the labels."""
    rows = pd.read_csv(PUBLIC_DATA / f"tables/{name}-{part}.csv.gz")
    labels = rows.pop(LABELS[name])
    return rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category")), labels


def boost(name, **settings):
    """The model, and the log loss on the fifth that stopped it."""
    rows, labels = read_table(name, "train")
    _, labels = np.unique(labels, return_inverse=True)
    most, fifth, known, hidden = train_test_split(
        rows, labels, test_size=0.2, stratify=labels, random_state=0
    )
    rate = 0.1 if name == "letter" else 0.05  # its 26 classes each need a tree a round
    booster = partial(lightgbm.LGBMClassifier, learning_rate=rate, n_jobs=1, verbose=-1, **settings)
    stopping = lightgbm.early_stopping(50, verbose=False)
    first = booster(n_estimators=3000).fit(most, known, eval_X=fifth, eval_y=hidden, callbacks=[stopping])
    [loss] = first.best_score_["valid_0"].values()
    return booster(n_estimators=first.best_iteration_).fit(rows, labels), loss


def measure(name):
    train = partial(polylogit.train, PUBLIC_DATA / f"tables/{name}-train.csv.gz", LABELS[name])
    test = PUBLIC_DATA / f"tables/{name}-test.csv.gz"
    rows, labels = read_table(name, "test")
    model, seconds = timed(train)
    default, peer_seconds = timed(partial(boost, name))
    tuned = min(default, boost(name, **REGULARISED), key=lambda each: each[1])
    sets = model.predict_sets(test, coverage=COVERAGE)
    covered = pd.Series([label in each for label, each in zip(labels, sets, strict=True)])
    by_class = covered.groupby(labels).agg(["mean", "size"])
    return Row(
        linear=log_loss(labels, train(terms="linear").predict_proba(test)),
        auto=log_loss(labels, model.predict_proba(test)),
        default=log_loss(labels, default[0].predict_proba(rows)),
        tuned=log_loss(labels, tuned[0].predict_proba(rows)),
        accuracy=np.mean(model.predict(test) == labels),
        coverage=covered.mean(),
        class_coverage=by_class["mean"][by_class["size"] >= CLASS_ROWS].min(),
        pairs=len(model.predictor.metadata.pair_names),
        seconds=seconds,
        peer_seconds=peer_seconds,
    )


def compare_tables(names):
    if not (PUBLIC_DATA / "tables").is_dir():
        print("The tables are skipped, as they need the public data in $PUBLIC_DATA/tables")
        return []
    print(
        "| Table | Linear | `auto` | LightGBM | Tuned | Accuracy | 90% sets | Pairs | CPU s | × LightGBM's |"
    )
    rows = {}
    for name in names:
        row = rows[name] = measure(name)
        cells = [name, *(f"{loss:.4f}" for loss in row[:4]), f"{row.accuracy:.1%}", f"{row.coverage:.1%}"]
        cells += [str(row.pairs), f"{row.seconds:.1f}", f"{row.seconds / row.peer_seconds:.1f}"]
        print("|", " | ".join(cells), "|", flush=True)
    return list(verdicts(rows))


def verdicts(rows):
    every = rows.values()
    ratio = geometric_mean(row.auto / row.default for row in every)
    yield judge(
        f"Log loss over LightGBM's: {ratio:.3f}", f"at most {MAX_LOSS_RATIO}", ratio <= MAX_LOSS_RATIO
    )
    print(
        f"Over tuned LightGBM's: {geometric_mean(row.auto / row.tuned for row in every):.3f} (aim: below 1)"
    )
    worst = max(row.auto / row.linear for row in every)
    target = f"at most {MAX_WORSE_THAN_LINEAR}"
    yield judge(f"Over the linear model's, at worst: {worst:.3f}", target, worst <= MAX_WORSE_THAN_LINEAR)
    for name in MIN_ACCURACY.keys() & rows.keys():
        accuracy, least = rows[name].accuracy, MIN_ACCURACY[name]
        yield judge(f"Accuracy on {name}: {accuracy:.1%}", f"at least {least:.1%}", accuracy >= least)
    # Each class has its own cut-off, and a set always holds the predicted label, so many cover more.
    least, floor = min(row.coverage for row in every), COVERAGE - MAX_COVERAGE_GAP
    yield judge(f"90% sets, on the least covered table: {least:.1%}", f"at least {floor:.1%}", least >= floor)
    least, floor = min(row.class_coverage for row in every), MIN_CLASS_COVERAGE
    yield judge(f"90% sets, on the least covered class: {least:.1%}", f"at least {floor:.0%}", least >= floor)
    cpu = median(row.seconds / row.peer_seconds for row in every)
    yield judge(
        f"CPU over LightGBM's, the median: {cpu:.1f}", f"at most {MAX_CPU_RATIO}", cpu <= MAX_CPU_RATIO
    )


def growth():
    before = None
    for rows in GROWTH_ROWS:
        _, seconds = timed(partial(polylogit.train, bent(rows), "y"))
        if before:
            figure = f"{rows:,} rows take {seconds:.1f} s, {seconds / before:.1f} times a tenth of them"
            yield judge(figure, "at most 10", seconds <= 10 * before)
        before = seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parts = parser.parse_args().parts or [*LABELS, "growth"]
    if unknown := set(parts) - {*LABELS, "growth"}:
        parser.error(f"there is no {unknown.pop()}; choose from {', '.join(LABELS)} and growth")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    warnings.simplefilter("ignore")
    polylogit.train(bent(500), "y")  # so that no time includes an import
    tables = [part for part in parts if part in LABELS]
    met = compare_tables(tables) if tables else []
    met += growth() if "growth" in parts else []
    sys.exit(None if all(met) else "A target was missed.")
