"""The batch and model sizes at which a GPU beats the CPU, with the copies to and from it counted."""

import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from polylogit import train
from polylogit.artifact.session import check_device
from polylogit.errors import PolylogitError
from polylogit.runtime.predictor import Predictor
from polylogit.system.machine import cpu_count
from tests.support import models
from tests.support.image_encoders import write_dinov2
from tests.support.pictures import encoded, photograph, write_photographs
from tests.support.text_encoders import MINILM

SHAPES = [(64, 10), (784, 10), (768, 100), (2048, 1000), (4096, 10_000)]  # columns, classes
BATCHES = [1, 8, 64, 512, 4096]
MAX_PICTURES = 64
QUERY = "my new card has still not arrived and I was charged twice for the transfer so where is the refund"


def seconds(predictor, rows):
    timer = timeit.Timer(lambda: predictor.probabilities(predictor.schema.validate(rows)))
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


def compare_image_encoder(device, write_encoder=write_dinov2):
    """And one for photographs of 512 × 384 pixels, which are decoded on the CPU in either case."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        encoder = write_encoder(Path(folder, "encoder"))
        model = train(write_photographs(Path(folder, "photographs"), 5), encoder=encoder, device=device)
    files = [encoded(photograph("red", seed, (512, 384)), "JPEG") for seed in range(MAX_PICTURES)]
    print_ratios("Photographs, with an encoder", model.predictor.content, files, device)


def print_ratios(name, content, rows, device):
    on_cpu, on_device = Predictor(content, "cpu", cpu_count()), Predictor(content, device)
    sizes = [size for size in BATCHES if size <= len(rows)]
    ratios = [seconds(on_cpu, rows[:size]) / seconds(on_device, rows[:size]) for size in sizes]
    wins = next((f"{size} rows" for i, size in enumerate(sizes) if min(ratios[i:]) > 1), "never")
    cells = [f"{ratio:.2f}" for ratio in ratios] + ["-"] * (len(BATCHES) - len(sizes))
    print(f"| {name} |", " | ".join(cells), f"| {wins} |")


if __name__ == "__main__":
    try:
        check_device("cuda")
    except PolylogitError as error:
        print(f"Skipped, as it needs a GPU: {error}")
    else:
        compare("cuda")
        compare_encoder("cuda")
        compare_image_encoder("cuda")
