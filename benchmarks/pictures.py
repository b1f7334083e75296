"""Pictures: a folder beside IDX files, accuracy from few photographs, and serving beside mosec with Pillow.

    python -m benchmarks.pictures [folder accuracy digits photographs]

`folder` and `digits` are on MNIST, and the others on TrashNet with DINOv2-small.
"""

import gzip
import json
import pickle
import subprocess
import sys
import time
import warnings
from functools import cache
from statistics import mean, median

import numpy as np

import polylogit
from benchmarks.comparing import PEERS, SERVE, Contender, compare_servers, judge, read_reply, run_parts
from benchmarks.harness import Call
from benchmarks.real_rows import Workload, is_skipped
from polylogit.artifact.model_file import read_weights
from tests.support.image_encoders import write_dinov2
from tests.support.paths import PUBLIC_DATA
from tests.support.pictures import encoded, write_files

DRAWS = 3
PHOTOGRAPH_SECONDS = 10  # of a turn, at the least, since a server answers only a few a second
DIGITS = Workload("digits", 1, 32, "requests/s", {"mosec": 1.5}, [(1, 0), (8, 1), (16, 1), (32, 1)])
PHOTOGRAPHS = Workload("photographs", 1, 4, "requests/s", {"mosec": 1.0}, [(1, 0), (4, 2)])


def idx(part, kind):
    return next((PUBLIC_DATA / "mnist").glob(f"{part}-{kind}-*"))


@cache
def mnist_folder(folder, part):
    pixels = np.frombuffer(gzip.decompress(idx(part, "images").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress(idx(part, "labels").read_bytes()), np.uint8, offset=8)
    rows = enumerate(zip(labels, pixels.reshape(-1, 28, 28), strict=True))
    return write_files(folder / part, {f"{label}/{row}.png": encoded(each) for row, (label, each) in rows})


@cache
def dinov2(folder):
    return write_dinov2(folder / "dinov2-small")


def from_folder(folder, options):
    if is_skipped("folder", "mnist"):
        return True
    inputs = {
        "IDX": [idx("train", "images"), "--labels", idx("train", "labels")],
        "PNG": [mnist_folder(folder, "train"), "--test", mnist_folder(folder, "t10k")],
    }
    inputs["IDX"] += ["--test", idx("t10k", "images"), "--test-labels", idx("t10k", "labels")]
    seconds = {name: [] for name in inputs}
    accuracies = {}
    for _ in range(DRAWS):
        for name, arguments in inputs.items():
            line = [sys.executable, "-m", "polylogit_service", "train", *arguments, "--json"]
            started = time.monotonic()
            printed = subprocess.check_output(
                [*line, "--out", folder / "mnist.onnx"], stderr=subprocess.DEVNULL
            )
            seconds[name].append(time.monotonic() - started)
            accuracies[name] = json.loads(printed)["test"]["accuracy"]
    print("folder: test accuracy, and the seconds of `train --test`")
    print(f"  IDX {accuracies['IDX']:.2%} {median(seconds['IDX']):5.1f}")
    ratio = median(seconds["PNG"]) / median(seconds["IDX"])
    figure = f"  PNG {accuracies['PNG']:.2%} {median(seconds['PNG']):5.1f}, which is {ratio:.2f}× as long"
    is_met = abs(accuracies["PNG"] - accuracies["IDX"]) <= 0.002 and ratio <= 3
    return judge(figure, "within 0.2 points, in at most 3× the time", is_met)


def split(seed, count=10):
    """So many photographs of each class, and all the others."""
    random = np.random.default_rng(seed)
    drawn = []
    for label in sorted((PUBLIC_DATA / "trashnet").iterdir()):
        drawn += random.choice(sorted(label.iterdir()), count, replace=False).tolist()
    return drawn, sorted(set((PUBLIC_DATA / "trashnet").glob("*/*")).difference(drawn))


def accuracy(folder, _options):
    if is_skipped("accuracy", "trashnet"):
        return True

    def with_ten(encoder):
        splits = map(split, range(DRAWS))
        models = (polylogit.train(drawn, test=others, encoder=encoder) for drawn, others in splits)
        return mean(model.metrics["test"]["accuracy"] for model in models)

    print(f"accuracy with ten photographs a class (the mean of {DRAWS} draws)")
    print(f"  pixels  {with_ten(None):.1%}", flush=True)
    found = with_ten(dinov2(folder))
    return judge(f"  encoder {found:.1%}", "at least 77%", found >= 0.77)


def compare(workload, model, peer_file, paths, media_type, folder, options):
    model.save(folder / "served.onnx")
    files = [path.read_bytes() for path in paths]
    call = Call.of(files, {"Content-Type": media_type})
    contenders = [Contender("polylogit", [*SERVE, folder / "served.onnx"], call, read_reply)]
    for batching in workload.mosec:
        arguments = [PEERS / "pictures_with_mosec.py", workload.data_set, peer_file, "{port}", *batching]
        contenders.append(Contender("mosec", arguments, call, read_reply))
    expected = dict.fromkeys(["polylogit", "mosec"], model.predict_proba(files))
    return compare_servers(workload.data_set, workload, contenders, expected, options)


def digits(folder, options):
    if is_skipped("digits", "mnist"):
        return True
    tested = mnist_folder(folder, "t10k")
    paths = sorted(tested.glob("*/*"))[::20]
    return compare(
        DIGITS, polylogit.train(tested), folder / "served.onnx", paths, "image/png", folder, options
    )


def photographs(folder, options):
    if is_skipped("photographs", "trashnet"):
        return True
    drawn, others = split(0)
    model = polylogit.train(drawn, encoder=dinov2(folder))
    weights = read_weights(model.predictor.content)
    head = weights.matrix.astype(np.float32), weights.intercept.astype(np.float32)
    (folder / "peer.pickle").write_bytes(pickle.dumps((dinov2(folder), *head)))
    options.seconds = max(options.seconds, PHOTOGRAPH_SECONDS)
    return compare(PHOTOGRAPHS, model, folder / "peer.pickle", others[::10], "image/jpeg", folder, options)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(
        __doc__, {"folder": from_folder, "accuracy": accuracy, "digits": digits, "photographs": photographs}
    )
