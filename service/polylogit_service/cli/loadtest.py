"""`polylogit loadtest`: its flags, and what it prints."""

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

MISSED_EXIT_STATUS = 3
INTERRUPTED_EXIT_STATUS = 130

SEARCH_P99_MS = 50.0
SEARCH_SECONDS = 30.0
FIXED_RATE_SECONDS = 10.0
RATE_PER_PROCESS = 4000  # well within what one process can send
MAX_PROCESSES = 16  # for a search, whose rate is not known beforehand


@reads_files
def loadtest(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="The server's URL, or URL/models/NAME for one model.")
    ],
    *,
    rate: Annotated[
        float | None,
        option("", "R", "Requests per second. By default, search for the highest that meets --p99."),
    ] = None,
    duration: Annotated[
        float | None,
        option("", "SECONDS", "How long to run. The default is 10 with --rate, and 30 for a search."),
    ] = None,
    p99: Annotated[
        float | None, option("", "MS", "The target for the 99th percentile of latency. A search assumes 50.")
    ] = None,
    max_errors: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of requests that may fail, from 0 to 1.")
    ] = 0,
    data: Annotated[
        list[str] | None,
        option("", "FILE", "Send the rows of this file or picture folder, not synthetic ones. Repeatable."),
    ] = None,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="The number of rows in each request.")] = 1,
    connections: Annotated[
        int, typer.Option(min=1, max=20_000, metavar="N", help="The number of connections to keep open.")
    ] = 64,
    processes: Annotated[
        int | None, option("", "N", "Processes that send requests. By default, as the rate and cores need.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A request that takes longer counts as failed.")
    ] = 10,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="POLYLOGIT_API_KEY", help="The server's API key.")
    ] = None,
    report: Annotated[
        str | None, option("", "FILE.html", "Write a page with charts of latency against rate and time.")
    ] = None,
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Measure a served model's latency at one rate, or find the highest rate that it sustains.

    Requests are sent on a fixed schedule, and latency counts from when each was due, so a stall shows. The
    exit status is 3 if a target is missed, and 130 if the run is interrupted.
    """
    from polylogit.cli import output
    from polylogit_service.client.endpoint import Endpoint, without_password
    from polylogit_service.loadtest import run
    from polylogit_service.loadtest.pool import start_pool

    _check_positive(rate=rate, duration=duration, p99=p99, timeout=timeout, processes=processes)
    if not 0 <= max_errors <= 1:
        raise PolylogitError(f"--max-errors is a share, from 0 to 1, not {max_errors:g}")
    if report is not None:
        check_writable(report, inputs=data or (), kind=REPORT_FILE)
    if api_key:
        # The variable is also the server's, where it may list several keys.
        api_key = api_key.partition(",")[0]
    endpoint = Endpoint(url, model=None, api_key=api_key, timeout=max(timeout, 5), retries=3)
    with closing(endpoint):
        model = endpoint.describe()
        rows = _rows(endpoint, model, data, reading)
        workload = _workload(endpoint, model, rows, batch, connections)

    if rate is None and p99 is None:
        p99 = SEARCH_P99_MS
    targets = run.Targets(p99, max_errors)
    if processes is None:
        processes = _default_processes(workload.url.host, rate, batch)
    processes = min(processes, connections)
    with output.progress() as show, start_pool(workload, processes) as pool:
        if rate:
            steps = [run.run_step(pool, rate, duration or FIXED_RATE_SECONDS, timeout, show)]
        else:
            steps = run.search(pool, targets, duration or SEARCH_SECONDS, timeout, show)

    result = {
        "url": without_password(workload.url),
        "model": model["name"],
        "batch": batch,
        "connections": connections,
        "processes": processes,
        "target_p99_ms": targets.p99_ms,
        "interrupted": pool.interrupted,
        **run.summarise(steps, targets, searched=not rate),
    }
    if as_json:
        output.print_json(result)
        for line in _verdict(result):
            typer.echo(output.printable(line), err=True)
    else:
        output.print_lines(_lines(result))
    if report is not None:
        from polylogit_service.loadtest.html_report import write_report

        write_report(report, result, run.best_step(steps, targets))
    if pool.interrupted:
        raise typer.Exit(INTERRUPTED_EXIT_STATUS)
    if result["missed"]:
        raise typer.Exit(MISSED_EXIT_STATUS)


def _check_positive(**flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not 0 < value <= 1e7:
            raise PolylogitError(f"--{name} must be above 0 and at most 10,000,000, not {value:g}")


def _default_processes(host: str, rate: float | None, batch: int) -> int:
    """Return as many processes as the rate needs. A server on this machine is left half of the cores."""
    cores = cpu_count()
    if host in ("localhost", "127.0.0.1", "::1"):
        cores //= 2
    needed = MAX_PROCESSES
    if rate is not None:
        needed = math.ceil(rate * max(1, batch / 8) / RATE_PER_PROCESS)
    return max(1, min(cores, needed))


def _rows(
    endpoint: "Endpoint", model: dict[str, Any], data: list[str] | None, reading: dict[str, Any]
) -> Iterator[Any]:
    """Return the rows of the `data` files, or synthetic rows if there are none."""
    from polylogit_service.loadtest import payloads

    if not data:
        return payloads.synthetic_rows(model["features"], endpoint.typical(model)["values"])

    from polylogit.data.inputs import ModelInput
    from polylogit.data.read_options import ReadOptions
    from polylogit_service.client.endpoint import schema_of

    schema = schema_of(model)
    pieces = ModelInput(schema, data, ReadOptions(**reading)).pieces()
    return payloads.from_tables(schema, (table for table, _ in pieces))


def _workload(
    endpoint: "Endpoint", model: dict[str, Any], rows: Iterator[Any], batch: int, connections: int
) -> "Workload":
    """Prepare the requests.

    One is sent first, so that a mistake gives one message and not a run of errors.
    """
    from polylogit_service.client.endpoint import error_from
    from polylogit_service.loadtest.generator import Workload, check_reply, prepare_request
    from polylogit_service.loadtest.payloads import bodies

    limit = model["limits"]["max_rows"]
    if batch > limit:
        raise PolylogitError(
            f"--batch is {batch:,}, and the server takes at most {limit:,} rows in a request",
            code="too_many_rows",
        )
    url = endpoint.predict_url
    prepared = bodies(rows, batch)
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
    if problem := check_reply(response.content, batch):
        raise PolylogitError(f"the first reply is wrong: {problem}", code="invalid_reply")
    requests = [prepare_request(url, endpoint.headers, body) for body in prepared]
    return Workload(url, requests, batch, connections)


def _lines(result: dict[str, Any]) -> list[str]:
    """Return the result as lines for the terminal."""
    from polylogit.cli.output import aligned

    lines = ["{url}: model {model}, batch {batch}, {connections} connections".format_map(result), ""]
    if result["steps"]:
        table = [["requests/s", "answered/s", "p50 ms", "p99 ms", "errors", ""]]
        for step in sorted(result["steps"], key=lambda step: step["target_rate"]):
            table.append(_step_cells(step))
        lines += [*aligned(table, right=range(5)), ""]

    latencies = ", ".join(f"{name} {value:,.2f}" for name, value in result["latency_ms"].items())
    lines += [
        f"requests  {result['requests']:,} in {result['seconds']:g} s",
        f"rate      {result['rate']:,.0f} a second, of {result['target_rate']:,.0f} asked",
        f"latency   {latencies} ms",
        f"errors    {result['errors']:,}",
    ]
    for status, count in result["errors_by_status"].items():
        lines.append(f"  {count:,} × {status}: {result['error_messages'][status]}")

    tallest = max((bucket["requests"] for bucket in result["histogram"]), default=1)
    bars = []
    for bucket in result["histogram"]:
        bar = "#" * math.ceil(40 * bucket["requests"] / tallest)
        bars.append([f"to {bucket['up_to_ms']:,g} ms", f"{bucket['requests']:,}", bar])
    return [*lines, "", *aligned(bars, right=(0, 1)), "", *_verdict(result)]


def _step_cells(step: dict[str, Any]) -> list[str]:
    rates = [f"{step[key]:,.0f}" for key in ("target_rate", "rate")]
    latencies = [f"{step['latency_ms'][key]:,.2f}" for key in ("p50", "p99")]
    return [*rates, *latencies, f"{step['errors']:,}", "missed" if step["missed"] else "met"]


def _verdict(result: dict[str, Any]) -> list[str]:
    """Return the closing lines, which say whether the targets were met."""
    lines = list(result["notes"])
    if result["interrupted"]:
        lines.append("Interrupted: the results cover the requests until then.")
    was_search = bool(result["steps"])
    if result["missed"]:
        heading = "No rate held" if was_search else "Missed"
        lines.append(f"{heading}: {'; '.join(result['missed'])}.")
    elif was_search:
        best = f"{result['target_rate']:,.0f} requests/s"
        lines.append(f"The highest rate that held a p99 of {result['target_p99_ms']:g} ms is {best}.")
    elif not result["interrupted"]:
        lines.append("Every target was met.")
    return lines
