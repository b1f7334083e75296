"""Adding up the workers' `Counters`, exactly and at no cost until somebody asks.

Each worker has a Unix socket and a file in one private folder. Connecting to the socket makes the worker
write its file, and the others read it there. So a worker that dies leaves what was last reported of it, and
its counters do not fall.
"""

import asyncio
import os
import pickle
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from time import time_ns

from polylogit_service.telemetry.counts import Counters

ANSWER_TIMEOUT_SECONDS = 1


class _State(Enum):
    LIVE = auto()
    BUSY = auto()  # too busy to answer in time, so its requests wait at least that long
    GONE = auto()


class SharedCounts:
    """One worker's part in the exchange of counts. With no folder, there is just this process."""

    def __init__(self, own: Counters, folder: Path | None) -> None:
        self._own = own
        self._folder = folder
        self._name = f"{os.getpid()}-{time_ns():x}"
        self._server: asyncio.Server | None = None
        # By worker, as last read. They stand in while this process can open no file, and may then lag.
        self._published: dict[str, bytes] = {}

    async def open(self) -> None:
        def answer(_: asyncio.StreamReader, asker: asyncio.StreamWriter) -> None:
            self._publish()
            asker.close()

        if self._folder:
            self._server = await asyncio.start_unix_server(answer, self._folder / f"{self._name}.socket")

    def close(self) -> None:
        if self._server:
            self._server.close()

    async def total(self) -> Counters:
        """Return a copy of the counts of the whole server, as they are now."""
        states = {self._name: _State.LIVE}
        if self._folder:
            with suppress(OSError):
                states |= await self._read_others(self._folder)
        self._publish()
        total = Counters()
        # In one order in every worker. A sum that rounded lower would be a counter's reset to Prometheus.
        for name, pickled in sorted(self._published.items()):
            total.merge(pickle.loads(pickled), live=states.get(name) is _State.LIVE)
        if _State.BUSY in states.values():
            total.queue_seconds = max(total.queue_seconds, ANSWER_TIMEOUT_SECONDS)
        return total

    def _publish(self) -> None:
        pickled = pickle.dumps(self._own)
        self._published[self._name] = pickled
        if self._folder:
            temporary = self._folder / f"{self._name}.partial"
            with suppress(OSError):
                temporary.write_bytes(pickled)
                temporary.replace(temporary.with_suffix(".counts"))

    async def _read_others(self, folder: Path) -> dict[str, _State]:
        """Have the other workers publish their counts, and return the state of each by its name."""
        addresses = [address for address in folder.glob("*.socket") if address.stem != self._name]
        states = await asyncio.gather(*map(_ask, addresses))
        for file in folder.glob("*.counts"):
            self._published[file.stem] = file.read_bytes()
        return {address.stem: state for address, state in zip(addresses, states, strict=True)}


async def _ask(address: Path) -> _State:
    """Have a worker publish its counts, and return its state."""
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_unix_connection(address)
            try:
                await reader.read()
            finally:
                writer.close()
    except TimeoutError:
        return _State.BUSY
    except OSError:
        return _State.GONE
    return _State.LIVE
