"""What the benchmarks against peers share: taking turns, verdicts, and the command line."""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Call, started

PEERS = Path(__file__).with_name("peers")
SERVE = ["-m", "polylogit_service", "serve", "--port={port}"]
MAX_HEALTH_MS = 100
HEALTH_SECONDS = 6  # long enough to finish some of the largest requests


class Contender(NamedTuple):
    """A server with one choice of settings. Of those that share a name, the best counts."""

    name: str
    arguments: list
    call: Call
    read: Callable  # from the body of a reply to its probabilities


def compare_servers(name, workload, contenders, expected, options, most_mebibytes=math.inf):
    """Whether polylogit, the first contender, meets the workload's targets.

    `expected` has, by server, the right probabilities for all the rows of its requests.
    """
    is_latency = workload.unit == "median ms"
    with ExitStack() as stack:
        targets = [stack.enter_context(started(each.arguments, each.call)) for each in contenders]
        for contender, target in zip(contenders, targets, strict=True):
            _check(contender, target, expected[contender.name])
        results = [[] for _ in contenders]
        for _ in range(options.rounds):
            for target, own in zip(targets, results, strict=True):
                own.append(target.load(workload.connections, options.seconds))
        memory = targets[0].mebibytes()

    medians = {}
    for contender, own in zip(contenders, results, strict=True):
        figures = [result["median_ms"] if is_latency else rate(workload, result) for result in own]
        medians.setdefault(contender.name, []).append(median(figures))
    cpu = median(result["user_us"] + result["system_us"] for result in results[0])
    best = min if is_latency else max
    ours = best(medians["polylogit"])
    digits = 3 if is_latency or ours < 100 else 0
    print(f"{name}, {workload.unit}")
    print(f"  polylogit {ours:12,.{digits}f}   in {memory:.0f} MiB, and {cpu:,.1f} µs of CPU a request")
    verdicts = [memory < most_mebibytes]
    for peer, floor in workload.targets.items():
        theirs = best(medians[peer])
        ratio = theirs / ours if is_latency else ours / theirs
        verdicts.append(judge_ratio(f"  {peer:9} {theirs:12,.{digits}f}", ratio, floor))
    return all(verdicts)


def rate(workload, result):
    """Rows a second."""
    return workload.rows * result["requests"] / result["seconds"]


def read_reply(reply):
    return json.loads(reply)["probabilities"]


def _check(contender, target, expected):
    found = []
    for call in contender.call.in_turn():
        reply = target.answer(call)
        if reply is None:
            sys.exit(f"{contender.name} refused a request: {call.body[:200]}")
        found.append(contender.read(reply))
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5, err_msg=contender.name)


def judge(figure, target, met):
    print(f"{figure} (target: {target}){'' if met else '  MISSED'}", flush=True)
    return met


def judge_ratio(figure, ratio, floor):
    return judge(f"{figure}   polylogit is {ratio:.2f}× as fast", f"at least {floor}×", ratio >= floor)


def judge_health(name, target, connections, call):
    """The slowest of many health checks, each on a new connection, while the server is under this load."""
    with ThreadPoolExecutor() as threads:
        load, slowest = threads.submit(target.load, connections, HEALTH_SECONDS, call), 0
        while not load.done():
            begun = time.monotonic()
            assert target.answer(Call(None, {}, "/health/ready"))
            slowest = max(slowest, 1000 * (time.monotonic() - begun))
            time.sleep(0.02)
        load.result()
    return judge(f"  {name:18} {slowest:3.0f}", f"under {MAX_HEALTH_MS}", slowest < MAX_HEALTH_MS)


def run_parts(description, parts):
    """Run the parts that the command line names, and exit. `part(folder, options)` gives a verdict."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3, help="of each server's turn in a round")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no {unknown.pop()}; choose from {', '.join(parts)}")
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2 or not shutil.which("wrk"):
        sys.exit("This benchmark needs Linux, two cores and wrk (apt-get install wrk).")
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [parts[name](Path(folder), options) for name in options.parts or parts]
    sys.exit(None if all(verdicts) else "A target was missed.")
