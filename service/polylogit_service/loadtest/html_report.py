"""A load test as one self-contained HTML page."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes

from polylogit.report.charts import BLUE, MUTED, ORANGE, RED, chart
from polylogit.report.page import render, write_page
from polylogit_service.loadtest.run import Step


def write_report(path: str, result: dict[str, Any], step: Step) -> None:
    """Write the page. `step` is the one that the result's metrics describe."""
    steps = sorted(result["steps"] or [result], key=lambda each: each["target_rate"])
    by_rate = chart(partial(_by_rate, steps, result["target_p99_ms"]), "Latency against the rate of requests")
    by_time = chart(partial(_by_time, step, result["target_p99_ms"]), "Latency during the run")
    page = render(__package__, "loadtest.html", result=result, steps=steps, by_rate=by_rate, by_time=by_time)
    write_page(path, page)


def _by_rate(steps: list[dict[str, Any]], target_ms: float | None, axes: Axes) -> None:
    # A rate that was tried twice is shown by its last try.
    last_tries = {step["target_rate"]: step["latency_ms"] for step in steps}
    rates = list(last_tries)
    latencies = {
        "p50": [latency["p50"] for latency in last_tries.values()],
        "p99": [latency["p99"] for latency in last_tries.values()],
    }
    axes.set(xscale="log", xlabel="requests per second", xlim=(rates[0] / 3.2, rates[-1] * 3.2))
    _plot(axes, rates, latencies, target_ms, "o-")


def _by_time(step: Step, target_ms: float | None, axes: Axes) -> None:
    slots = {seconds: stats.latency for seconds, stats in step.timeline.items() if stats.requests}
    latencies = {
        "p50": [latency.percentile_ms(50) for latency in slots.values()],
        "p99": [latency.percentile_ms(99) for latency in slots.values()],
    }
    axes.set(xlabel="seconds, when the reply came", xlim=(0, max(step.timeline, default=1) * 1.02))
    _plot(axes, list(slots), latencies, target_ms, ".-")


def _plot(
    axes: Axes, x: list[float], lines: dict[str, list[float]], target_ms: float | None, style: str
) -> None:
    for (name, values), colour in zip(lines.items(), (BLUE, ORANGE), strict=True):
        axes.plot(x, values, style, color=colour, label=name)
    if target_ms is not None:
        axes.axhline(target_ms, color=RED, linestyle="--", linewidth=1, label="target for p99")
    shown = [value for value in (*lines["p50"], *lines["p99"], target_ms) if value] or [1]
    axes.set(yscale="log", ylabel="latency, ms", ylim=(min(shown) / 3.2, max(shown) * 3.2))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, labelcolor=MUTED)
