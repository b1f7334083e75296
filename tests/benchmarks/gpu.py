"""The batch and model sizes at which a GPU beats the CPU, with the copies to and from it counted."""

import timeit
import warnings

import numpy as np
import pandas as pd

from polylogit import train
from polylogit.artifact.session import check_device
from polylogit.errors import PolylogitError
from polylogit.machine import cpu_count
from polylogit.runtime.predictor import Predictor
from tests.integration import models
from tests.pretrained.encoders import MINILM

SHAPES = [(64, 10), (784, 10), (768, 100), (2048, 1000), (4096, 10_000)]  # columns, classes
BATCHES = [1, 8, 64, 512, 4096]
QUERY = "my new card has still not arrived and I was charged twice for the transfer so where is the refund"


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
        rows = np.random.default_rng(0).normal(size=(BATCHES[-1], width)).astype(np.float32)
        print_ratios(f"{width} × {classes}", content, rows, device)


def compare_encoder(device, encoder=MINILM):
    """A further row of that table, for made-up queries of 5 to 25 words."""
    random = np.random.default_rng(0)
    words = QUERY.split()
    texts = [" ".join(random.choice(words, random.integers(5, 26))) for _ in range(BATCHES[-1])]
    training = pd.DataFrame({"text": texts[:100], "y": np.arange(100) % 10})
    with warnings.catch_warnings(action="ignore"):  # that there is nothing to learn
        model = train(training, "y", encoder=encoder, device=device, alpha=1e-3, folds=0)
    print_ratios("Text, with an encoder", model.predictor.content, [[text] for text in texts], device)


def print_ratios(name, content, rows, device):
    on_cpu, on_device = Predictor(content, "cpu", cpu_count()), Predictor(content, device)
    ratios = [seconds(on_cpu, rows[:size]) / seconds(on_device, rows[:size]) for size in BATCHES]
    wins = next((f"{size} rows" for i, size in enumerate(BATCHES) if min(ratios[i:]) > 1), "never")
    print(f"| {name} |", " | ".join(f"{ratio:.2f}" for ratio in ratios), f"| {wins} |")


if __name__ == "__main__":
    try:
        check_device("cuda")
    except PolylogitError as error:
        print(f"Skipped, as it needs a GPU: {error}")
    else:
        compare("cuda")
        compare_encoder("cuda")
