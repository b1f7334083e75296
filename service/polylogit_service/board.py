"""Adding up the workers' `Stats`, exactly and at no cost until somebody asks.

Each worker has a Unix socket and a file in one private folder. Connecting to the socket makes the worker
write its file, and the sum is always taken from the files. So a worker that dies leaves what was last
reported of it, and no counter ever falls.
"""

import asyncio
import os
import pickle
from pathlib import Path
from time import time_ns

from polylogit_service.stats import Stats

PATIENCE_SECONDS = 1


class Board:
    """With no folder there is just this process."""

    def __init__(self, stats: Stats, folder: Path | None) -> None:
        self._stats, self._folder = stats, folder
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        if self._folder:
            address = self._folder / f"{os.getpid()}-{time_ns():x}.socket"

            def publish(_: asyncio.StreamReader, asker: asyncio.StreamWriter) -> None:
                draft = address.with_suffix(".draft")
                draft.write_bytes(pickle.dumps(self._stats))
                draft.replace(address.with_suffix(".stats"))
                asker.close()

            self._server = await asyncio.start_unix_server(publish, address)

    def close(self) -> None:
        if self._server:
            self._server.close()

    async def total(self) -> Stats:
        """A copy of the counts of the whole service, as they are now."""
        total = Stats()
        if self._folder is None:
            total.merge(pickle.loads(pickle.dumps(self._stats)))
            return total
        addresses = list(self._folder.glob("*.socket"))
        live = dict(zip(addresses, await asyncio.gather(*map(_ask, addresses)), strict=True))
        for file in self._folder.glob("*.stats"):
            total.merge(pickle.loads(file.read_bytes()), live=live.get(file.with_suffix(".socket"), False))
        return total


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
