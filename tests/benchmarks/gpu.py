"""The batch and model sizes at which a GPU beats the CPU, with the copies to and from it counted."""

import timeit

import numpy as np

from polylogit.artifact.session import check_device
from polylogit.errors import PolylogitError
from polylogit.machine import cpu_count
from polylogit.runtime.predictor import Predictor
from tests.integration import models

SHAPES = [(64, 10), (784, 10), (768, 100), (2048, 1000), (4096, 10_000)]  # columns, classes
BATCHES = [1, 8, 64, 512, 4096]


def seconds(predictor, rows):
    timer = timeit.Timer(lambda: predictor.probabilities(predictor.schema.bind(rows)))
    runs, _ = timer.autorange()  # which also warms up
    return min(timer.repeat(3, runs)) / runs


def compare(device, shapes=SHAPES):
    threads = cpu_count()
    print(f"CPU time ({threads} threads) over {device} time, by rows in a batch. Above 1, {device} wins.\n")
    print("| Columns × classes |", " | ".join(map(str, BATCHES)), "| Wins from |")
    print("|---" * (len(BATCHES) + 2) + "|")
    for width, classes in shapes:
        content = models.numeric(width, classes).content
        on_cpu, on_device = Predictor(content, "cpu", threads), Predictor(content, device)
        rows = np.random.default_rng(0).normal(size=(BATCHES[-1], width)).astype(np.float32)
        ratios = [seconds(on_cpu, rows[:size]) / seconds(on_device, rows[:size]) for size in BATCHES]
        wins = next((f"{size} rows" for i, size in enumerate(BATCHES) if min(ratios[i:]) > 1), "never")
        print(f"| {width} × {classes} |", " | ".join(f"{ratio:.2f}" for ratio in ratios), f"| {wins} |")


if __name__ == "__main__":
    try:
        check_device("cuda")
    except PolylogitError as error:
        print(f"Skipped, as it needs a GPU: {error}")
    else:
        compare("cuda")
