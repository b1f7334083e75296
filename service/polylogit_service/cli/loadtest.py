"""`polylogit loadtest`."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polylogit.cli.flags import Json, option, reads_files
from polylogit.errors import PolylogitError
from polylogit.system.files import REPORT_FILE, check_writable
from polylogit.system.machine import cpu_count

if TYPE_CHECKING:
    from polylogit_service.client.endpoint import Endpoint
    from polylogit_service.loadtest.generator import Workload

MISSED, INTERRUPTED = 3, 130  # exit statuses
SEARCH_P99_MS, SEARCH_SECONDS, HOLD_SECONDS = 50.0, 30.0, 10.0
RATE_PER_PROCESS = 4000  # well within what one can send


@reads_files
def loadtest(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, or URL/models/NAME for one model.")],
    *,
    rate: Annotated[
        float | None, option("", "R", "Requests per second. Without it, find the highest that holds --p99.")
    ] = None,
    duration: Annotated[
        float | None, option("", "SECONDS", "How long to run: 10 with --rate, and 30 for a whole search.")
    ] = None,
    p99: Annotated[float | None, option("", "MS", "The target for p99 latency; in a search, 50.")] = None,
    max_errors: Annotated[float, typer.Option(metavar="SHARE", help="The share that may fail, 0 to 1.")] = 0,
    data: Annotated[
        list[str] | None, option("", "FILE", "Replay these rows instead of made-up ones. Repeatable.")
    ] = None,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Rows in a request.")] = 1,
    connections: Annotated[
        int, typer.Option(min=1, max=20_000, metavar="N", help="How many to keep open.")
    ] = 64,
    processes: Annotated[
        int | None, option("", "N", "Generator processes; by default, as the cores allow.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="When a request counts as failed.")] = 10,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="POLYLOGIT_API_KEY", help="The server's Bearer key.")
    ] = None,
    report: Annotated[str | None, option("", "FILE.html", "Draw latency against rate.")] = None,
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Measure a served model's latency at one rate, or find the highest rate that it holds.

    Latency counts from when a request was due, so a stall shows. It exits 3 if a target is missed.
    """
    from polylogit.cli import output
    from polylogit_service.client.endpoint import Endpoint, without_password
    from polylogit_service.loadtest import pool, run

    numbers = {"rate": rate, "duration": duration, "p99": p99, "timeout": timeout, "processes": processes}
    for name, value in numbers.items():
        if value is not None and not 0 < value <= 1e7:
            raise PolylogitError(f"--{name} must be above 0 and at most 10,000,000, not {value:g}")
    if not 0 <= max_errors <= 1:
        raise PolylogitError(f"--max-errors is a share, from 0 to 1, not {max_errors:g}")
    if report is not None:
        check_writable(report, inputs=data or (), kind=REPORT_FILE)
    # The variable is also the server's, where it may list several keys.
    key = api_key and api_key.partition(",")[0]
    with closing(Endpoint(url, model=None, api_key=key, timeout=max(timeout, 5), retries=3)) as endpoint:
        model = endpoint.describe()
        workload = _workload(endpoint, model, _rows(endpoint, model, data, reading), batch, connections)

    targets = run.Targets(p99 if rate else p99 or SEARCH_P99_MS, max_errors)
    size = min(connections, processes or _processes(workload.url.host, rate and rate * max(1, batch / 8)))
    with output.progress() as show, pool.start_pool(workload, size) as workers:
        if rate:
            steps = [run.run_step(workers, rate, duration or HOLD_SECONDS, timeout, show)]
        else:
            steps = run.search(workers, targets, duration or SEARCH_SECONDS, timeout, show)
    result = {
        "url": without_password(workload.url),
        "model": model["name"],
        "batch": batch,
        "connections": connections,
    }
    result |= {"processes": size, "target_p99_ms": targets.p99_ms, "interrupted": workers.interrupted}
    result |= run.summarise(steps, targets, searched=not rate)
    if as_json:
        output.print_json(result)
        for line in _verdict(result):
            typer.echo(output.printable(line), err=True)
    else:
        output.print_lines(_lines(result))
    if report is not None:
        from polylogit_service.loadtest.html_report import write_report

        write_report(report, result, run.best_step(steps, targets))
    if workers.interrupted or result["missed"]:
        raise typer.Exit(INTERRUPTED if workers.interrupted else MISSED)


def _processes(host: str, rate: float | None) -> int:
    """A server on this machine is left half of the cores."""
    cores = cpu_count() // 2 if host in ("localhost", "127.0.0.1", "::1") else cpu_count()
    return max(1, min(cores, 16 if rate is None else math.ceil(rate / RATE_PER_PROCESS)))


def _rows(
    endpoint: "Endpoint", model: dict[str, Any], data: list[str] | None, reading: dict[str, Any]
) -> Iterator[Any]:
    from polylogit_service.loadtest import payloads

    if not data:
        return payloads.synthetic_rows(model["features"], endpoint.typical(model)["values"])

    from polylogit.data.inputs import ModelInput
    from polylogit.data.read_options import ReadOptions
    from polylogit.schema.descriptions import described_schema

    schema = described_schema(model["features"], model["reading"], model["classes"])
    pieces = ModelInput(schema, data, ReadOptions(**reading)).pieces()
    return payloads.from_tables(schema, (table for table, _ in pieces))


def _workload(
    endpoint: "Endpoint", model: dict[str, Any], rows: Iterator[Any], batch: int, connections: int
) -> "Workload":
    """One request is tried first, so that a mistake is one message and not a run of errors."""
    from polylogit_service.client.endpoint import error_from
    from polylogit_service.loadtest.generator import Workload, check_reply, prepare_request
    from polylogit_service.loadtest.payloads import bodies

    if batch > (limit := model["limits"]["max_rows"]):
        raise PolylogitError(
            f"--batch is {batch:,}, and the server takes at most {limit:,} rows in a request",
            code="too_many_rows",
        )
    url, prepared = endpoint.predict_url, bodies(rows, batch)
    response = endpoint.send("POST", url, prepared[0], {"Content-Type": "application/json"})
    if not response.is_success:
        error = error_from(response)
        raise PolylogitError(
            f"the first request was refused with {error.status}: ",
            *error.parts,
            code=error.code,
            row=error.row,
            column=error.column,
        )
    if fault := check_reply(response.content, batch):
        raise PolylogitError(f"the first reply is wrong: {fault}", code="invalid_reply")
    return Workload(
        url, [prepare_request(url, endpoint.headers, body) for body in prepared], batch, connections
    )


def _lines(result: dict[str, Any]) -> list[str]:
    from polylogit.cli.output import aligned

    lines = ["{url}: model {model}, batch {batch}, {connections} connections".format_map(result), ""]
    if steps := sorted(result["steps"], key=lambda step: step["target_rate"]):
        table = [["requests/s", "answered/s", "p50 ms", "p99 ms", "errors", ""], *map(_step_cells, steps)]
        lines += [*aligned(table, right=range(5)), ""]
    lines += [
        f"requests  {result['requests']:,} in {result['seconds']:g} s",
        f"rate      {result['rate']:,.0f} a second, of {result['target_rate']:,.0f} asked",
        "latency   "
        + ", ".join(f"{name} {value:,.2f}" for name, value in result["latency_ms"].items())
        + " ms",
        f"errors    {result['errors']:,}",
    ]
    for status, count in result["errors_by_status"].items():
        lines.append(f"  {count:,} × {status}: {result['error_messages'][status]}")
    tallest = max((each["requests"] for each in result["histogram"]), default=1)
    bars = [
        [
            f"to {each['up_to_ms']:,g} ms",
            f"{each['requests']:,}",
            "#" * math.ceil(40 * each["requests"] / tallest),
        ]
        for each in result["histogram"]
    ]
    return [*lines, "", *aligned(bars, right=(0, 1)), "", *_verdict(result)]


def _step_cells(step: dict[str, Any]) -> list[str]:
    rates = [f"{step[key]:,.0f}" for key in ("target_rate", "rate")]
    latencies = [f"{step['latency_ms'][key]:,.2f}" for key in ("p50", "p99")]
    return [*rates, *latencies, f"{step['errors']:,}", "missed" if step["missed"] else "met"]


def _verdict(result: dict[str, Any]) -> list[str]:
    lines = [
        *result["notes"],
        *["Interrupted: the figures are of the requests until then."] * result["interrupted"],
    ]
    if result["missed"]:
        return [*lines, f"{'No rate held' if result['steps'] else 'Missed'}: {'; '.join(result['missed'])}."]
    if result["steps"]:
        best = f"{result['target_rate']:,.0f} requests/s"
        return [*lines, f"The highest rate that held a p99 of {result['target_p99_ms']:g} ms is {best}."]
    return lines if result["interrupted"] else [*lines, "Every target was met."]
