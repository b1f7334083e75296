"""The places in which requests are answered, each with its queue."""

from polylogit_service.engine.admission import Admission, Ticket
from polylogit_service.engine.batcher import LoopBatcher, ThreadBatcher
from polylogit_service.engine.helper import Helper
from polylogit_service.engine.placement import BelongsElsewhere, Place
from polylogit_service.telemetry.counts import Counts


class Executors:
    def __init__(self, admission: Admission, counts: Counts, drift_window: float) -> None:
        self._helper = Helper(admission, counts, drift_window)
        self._threads = {
            place: ThreadBatcher(place, admission, self._move, counts, drift_window)
            for place in (Place.THREAD, Place.SLOW_THREAD)
        }
        self.submit = LoopBatcher(admission, self._move, counts, drift_window).add
        """Take a filled ticket. It is settled later, and never within this call."""

    def close(self) -> None:
        self._helper.close()

    def _move(self, ticket: Ticket, elsewhere: BelongsElsewhere) -> None:
        if elsewhere.place is Place.HELPER:
            self._helper.add(ticket)
        else:
            self._threads[elsewhere.place].offer(ticket, elsewhere.embedding_seconds)
