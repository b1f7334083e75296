"""The load test's arithmetic, against NumPy and against servers whose limit is known."""

import numpy as np
import pytest

from polylogit_service.loadtest import run
from polylogit_service.loadtest.generator import check_reply
from polylogit_service.loadtest.request_stats import Durations, RequestStats

TARGETS = run.Targets(p99_ms=50, error_share=0)


@pytest.mark.parametrize("seed", range(20))
def test_percentiles_of_merged_counts_are_within_half_a_percent_of_numpys(seed):
    random = np.random.default_rng(seed)
    seconds = random.lognormal(-6, 1.5, random.integers(1, 3000))
    parts = [Durations(), Durations()]
    for value in seconds:
        parts[random.integers(2)].add(value)
    parts[0].merge(parts[1])
    for percent in 50, 90, 99, 99.9, 100:
        expected = 1000 * np.percentile(seconds, percent, method="inverted_cdf")
        assert parts[0].percentile_ms(percent) == pytest.approx(expected, rel=0.0051)


class Simulated:
    """A pool whose server answers in 1 ms up to `limit` requests a second, and in 300 ms above it."""

    interrupted = False

    def __init__(self, limit, hiccup_at=None):
        self.limit = limit
        self.hiccup_at = hiccup_at

    def send_at(self, rate, seconds, timeout):
        stats = RequestStats()
        count = max(1, round(rate * seconds))
        slow = 0
        if rate == self.hiccup_at:
            slow = count // 10
            self.hiccup_at = None
        if rate > self.limit:
            slow = count
        for index in range(count):
            stats.latency.add(0.3 if index < slow else 0.001)
        yield seconds, stats


def searched(pool):
    return run.summarise(run.search(pool, TARGETS, 6, 10, lambda _: None), TARGETS, searched=True)


@pytest.mark.parametrize("limit", [7, 100, 777, 23_456])
def test_the_search_ends_within_five_percent_under_the_limit_despite_a_hiccup(limit):
    result = searched(Simulated(limit, hiccup_at=400))
    assert limit / 1.05 <= result["target_rate"] <= limit
    assert not result["missed"]


def test_a_search_in_which_no_rate_holds_is_a_miss():
    result = searched(Simulated(0))
    assert result["target_rate"] == 1
    assert result["missed"] == ["p99 is 300.00 ms, over 50 ms"]


@pytest.mark.parametrize(
    "rows",
    ["[]", "[[1]]", "[[0.5, 0.6]]", "[[1.5, -0.5]]", "[[null, 1]]", "[[NaN, 1]]", '[["0", "1"]]', "[1]"],
)
def test_a_reply_that_is_not_a_probability_vector_for_each_row_is_a_fault(rows):
    reply = b'{"classes": [0, 1], "probabilities": %b}'
    assert check_reply(reply % b"[[0.5, 0.5]]", 1) is None
    assert check_reply(reply % rows.encode(), 1)


@pytest.mark.parametrize(
    ("lag_ms", "latency_ms", "target_ms", "error", "blamed"),
    [
        (40, 45, None, None, True),
        (40, 45, None, "timeout", True),
        (4, 5, 3, None, True),
        (4, 5, None, None, False),
        (40, 400, 50, None, False),
        (40, 45, None, "connection", False),
    ],
)
def test_the_generator_is_blamed_only_for_a_tail_that_is_its_own(
    lag_ms, latency_ms, target_ms, error, blamed
):
    step = run.Step(target_rate=1, planned=1)
    step.stats.lag.add(lag_ms / 1000)
    step.stats.latency.add(latency_ms / 1000)
    if error:
        step.stats.fail(error, "")
    assert step.generator_limited(run.Targets(target_ms, 0)) == blamed
