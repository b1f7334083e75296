"""Adding up the workers' `Counts`, exactly and at no cost until somebody asks.

Each worker has a Unix socket and a file in one private folder. Connecting to the socket makes the worker
write its file, and the others read it there. So a worker that dies leaves what was last reported of it, and
its counters do not fall.
"""

import asyncio
import os
import pickle
from contextlib import suppress
from pathlib import Path
from time import time_ns

from polylogit_service.telemetry.counts import Counts

PATIENCE_SECONDS = 1


class SharedCounts:
    """With no folder there is just this process."""

    def __init__(self, own: Counts, folder: Path | None) -> None:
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

    async def total(self) -> Counts:
        """A copy of the counts of the whole service, as they are now."""
        live = {self._name}
        if self._folder:
            with suppress(OSError):
                live |= await self._read_others(self._folder)
        self._publish()
        total = Counts()
        for name, pickled in self._published.items():
            total.merge(pickle.loads(pickled), live=name in live)
        return total

    def _publish(self) -> None:
        self._published[self._name] = pickled = pickle.dumps(self._own)
        if self._folder:
            draft = self._folder / f"{self._name}.draft"
            with suppress(OSError):
                draft.write_bytes(pickled)
                draft.replace(draft.with_suffix(".counts"))

    async def _read_others(self, folder: Path) -> set[str]:
        """Have the other workers publish, and give the names of those that did."""
        addresses = [address for address in folder.glob("*.socket") if address.stem != self._name]
        answered = await asyncio.gather(*map(_ask, addresses))
        for file in folder.glob("*.counts"):
            self._published[file.stem] = file.read_bytes()
        return {address.stem for address, is_live in zip(addresses, answered, strict=True) if is_live}


async def _ask(address: Path) -> bool:
    """Have a worker publish, and say whether it did."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            reader, writer = await asyncio.open_unix_connection(address)
            try:
                await reader.read()
            finally:
                writer.close()
    except OSError:  # it has died, or is too busy to answer in time
        return False
    return True
