"""Time a server's health checks: `python watcher.py PORT PID...`, with the IDs of its workers.

This is a process of its own, so that the test's work never holds its interpreter. It prints a line after the
first answer, goes on until its stdin closes, and then prints the checks as JSON.

A shared machine delays a check through no fault of the server, in two ways, and both are measured. Either
process may wait for a core, which Linux counts for each thread. Or the whole machine may pause, which a
control thread that only sleeps notices by waking late. Time that the server spends working, blocked or
waiting for its own interpreter is in neither.
"""

import http.client
import json
import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

INTERVAL_SECONDS = 0.01
TIMEOUT_SECONDS = 20


def waits_for_a_core(*pids):
    """The seconds that each thread of these processes has been runnable and not running, if that is known."""
    waits = {}
    for pid in pids:
        for thread in Path(f"/proc/{pid}/task").glob("*"):
            with suppress(OSError):  # it has just ended
                waits[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return waits


def longest_rise(before, after):
    return max((after[thread] - before.get(thread, 0) for thread in after), default=0)


def note_pauses(pauses):
    """Add to `pauses` the start and end of each time that this thread oversleeps."""
    while True:
        due = monotonic() + INTERVAL_SECONDS
        sleep(INTERVAL_SECONDS)
        woken = monotonic()
        if woken - due > INTERVAL_SECONDS:
            pauses.append((due, woken))


def status_of_health(connection):
    try:
        connection.request("GET", "/health/live")
        response = connection.getresponse()
        response.read()
    except (OSError, http.client.HTTPException) as error:
        return repr(error)
    return response.status


def check(connection, worker_pids):
    server_before = waits_for_a_core(*worker_pids)
    own_before = waits_for_a_core(os.getpid())
    start = monotonic()
    status = status_of_health(connection)
    end = monotonic()
    return {
        "status": status,
        "start": start,
        "end": end,
        "own_wait": longest_rise(own_before, waits_for_a_core(os.getpid())),
        "server_wait": longest_rise(server_before, waits_for_a_core(*worker_pids)),
    }


def summary(found, pauses):
    start, end = found["start"], found["end"]
    paused = sum(max(0, min(end, woken) - max(start, due)) for due, woken in pauses)
    # The control thread waits for a core when this one does, so those two are not added.
    noise = found["server_wait"] + max(found["own_wait"], paused)
    return {"status": found["status"], "seconds": end - start, "noise_seconds": noise}


def main(port, worker_pids):
    pauses = []
    threading.Thread(target=note_pauses, args=(pauses,), daemon=True).start()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    print(status_of_health(connection), flush=True)
    checks = [check(connection, worker_pids)]
    while checks[-1]["status"] == 200 and not select.select([sys.stdin], [], [], INTERVAL_SECONDS)[0]:
        checks.append(check(connection, worker_pids))
    connection.close()
    sleep(2 * INTERVAL_SECONDS)  # for the control thread to note a pause that has just ended
    json.dump([summary(found, pauses) for found in checks], sys.stdout)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
