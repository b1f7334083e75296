"""The places in which requests are answered, each with its queue."""

from collections.abc import Collection

from polylogit_service.engine.admission import Admission, Ticket
from polylogit_service.engine.batcher import LoopBatcher, ThreadBatcher
from polylogit_service.engine.helper import Helpers
from polylogit_service.engine.placement import BelongsElsewhere, Place
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.counts import Counts


class Executors:
    """Off the loop, each model has queues of its own, so that a slow one holds up no other."""

    def __init__(self, admission: Admission, counts: Counts, drift_window: float) -> None:
        self._admission = admission
        self._counts = counts
        self._drift_window = drift_window
        self._helpers = Helpers(admission, counts, drift_window)
        self._threads: dict[tuple[str, Place], ThreadBatcher] = {}  # by the model's name
        self._loop = LoopBatcher(admission, self._move, counts, drift_window)
        self.submit = self._loop.add
        """Take a filled ticket. It is settled later, and never within this call."""

    def refuse_overdue(self) -> None:
        for batcher in (self._loop, *self._threads.values()):
            batcher.refuse_overdue()
        self._helpers.refuse_overdue()

    def keep_only(self, models: Collection[ServedModel]) -> None:
        """Let go of what is held for any other. Work that has been taken is still finished."""
        names = {model.name for model in models}
        self._threads = {key: batcher for key, batcher in self._threads.items() if key[0] in names}
        self._helpers.keep_only(models)

    def close(self) -> None:
        self._helpers.close()

    def _move(self, ticket: Ticket, elsewhere: BelongsElsewhere) -> None:
        if elsewhere.place is Place.HELPER:
            self._helpers.add(ticket)
            return
        key = ticket.model.name, elsewhere.place
        if key not in self._threads:
            self._threads[key] = ThreadBatcher(
                elsewhere.place, self._admission, self._move, self._counts, self._drift_window
            )
        self._threads[key].offer(ticket, elsewhere.seconds)
