"""Monotone models beside monotone LightGBM and InterpretML's EBM, on credit data: test log loss.

    python -m benchmarks.monotone

Each model has the same constraints and the same rows. HMDA has no test file, so it is split ten times.
"""

import sys
import time
import warnings
from functools import partial
from itertools import combinations

import lightgbm
import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import polylogit
from benchmarks.accuracy import REGULARISED
from tests.support.paths import PUBLIC_DATA

SPLITS = 10
# Of the risk: 1 if it must not fall as the column rises, and -1 if it must not rise.
SIGNS = {
    "hmda": {"pirat": 1, "hirat": 1, "lvrat": 1},
    "lending": {"int_rate": 1, "revol_util": 1, "all_util": 1, "inq_last_6mths": 1, "annual_inc": -1},
}
RISKS = {"hmda": ("deny", "yes"), "lending": ("Class", "bad")}


def splits(name):
    """Training and test rows, whose label `y` is 1 for a denial or a bad loan."""
    label, risk = RISKS[name]

    def labelled(rows):
        is_risk = rows.pop(label) == risk
        strings = dict.fromkeys(rows.select_dtypes(exclude="number"), "category")
        return rows.astype(strings).assign(y=is_risk.astype(int))

    if name == "lending":
        return [
            [
                labelled(pd.read_csv(PUBLIC_DATA / f"tables/lending-{part}.csv.gz"))
                for part in ("train", "test")
            ]
        ]
    rows = labelled(pd.read_csv(PUBLIC_DATA / "hmda/hmda.csv"))
    return [train_test_split(rows, stratify=rows["y"], random_state=seed) for seed in range(SPLITS)]


def ours(rows, signs):
    increasing = [name for name, sign in signs.items() if sign > 0]
    decreasing = [name for name, sign in signs.items() if sign < 0]
    return polylogit.train(rows, "y", increasing=increasing, decreasing=decreasing)


def free(rows, signs):
    return polylogit.train(rows, "y")


def boosted(rows, signs):
    """The better of two settings, by the fifth of the rows that stops each. It is refitted on them all."""
    x = rows.drop(columns="y")
    booster = partial(
        lightgbm.LGBMClassifier,
        learning_rate=0.05,
        n_jobs=1,
        verbose=-1,
        monotone_constraints=[signs.get(name, 0) for name in x],
        monotone_constraints_method="advanced",
    )
    most, fifth, known, hidden = train_test_split(
        x, rows["y"], test_size=0.2, stratify=rows["y"], random_state=0
    )
    tried = []
    for settings in ({}, REGULARISED):
        stopping = lightgbm.early_stopping(50, verbose=False)
        first = booster(n_estimators=3000, **settings)
        first.fit(most, known, eval_X=fifth, eval_y=hidden, callbacks=[stopping])
        [loss] = first.best_score_["valid_0"].values()
        tried.append((loss, booster(n_estimators=first.best_iteration_, **settings)))
    _, best = min(tried, key=lambda each: each[0])
    return best.fit(x, rows["y"])


def ebm_constrained(rows, signs):
    x = rows.drop(columns="y")
    constraints = [signs.get(name, 0) for name in x]
    return ExplainableBoostingClassifier(monotone_constraints=constraints, n_jobs=1).fit(x, rows["y"])


def ebm_monotonized(rows, signs):
    """As InterpretML recommends: a fit with no pair of a constrained column, then isotonic regression."""
    x = rows.drop(columns="y")
    pairs = [pair for pair in combinations(x, 2) if signs.keys() & pair]
    model = ExplainableBoostingClassifier(exclude=pairs, n_jobs=1).fit(x, rows["y"])
    for name, sign in signs.items():
        model.monotonize(name, increasing=sign > 0)
    return model


MODELS = {
    "polylogit, monotone": ours,
    "polylogit, free": free,
    "LightGBM, monotone": boosted,
    "EBM, constrained in the fit": ebm_constrained,
    "EBM, `monotonize` after it": ebm_monotonized,
}


def compare(name):
    """Each model's mean, and how it differs from the first model's, with the error over the splits."""
    losses = {}
    print(f"| {name} | Log loss | Against the first | Splits that the first wins | CPU s |")
    for title, fit in MODELS.items():
        begun = time.process_time()
        own = [
            log_loss(test["y"], fit(training, SIGNS[name]).predict_proba(test.drop(columns="y")))
            for training, test in splits(name)
        ]
        seconds = (time.process_time() - begun) / len(own)
        losses[title] = pd.Series(own)
        gaps = losses[title] - next(iter(losses.values()))
        error = f" ± {gaps.sem():.4f}" if len(own) > 1 else ""
        cells = [
            title,
            f"{np.mean(own):.4f}",
            f"{gaps.mean():+.4f}{error}",
            f"{(gaps > 0).sum()} of {len(own)}",
        ]
        print("|", " | ".join(cells), f"| {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    if not (PUBLIC_DATA / "hmda").is_dir():
        print("This is skipped, as it needs the public data sets in $PUBLIC_DATA")
        sys.exit()
    warnings.simplefilter("ignore")
    for table in SIGNS:
        compare(table)
