"""Admission control: a worker's buffer budget, which counts a request from its body to its reply."""

import asyncio
from collections.abc import Iterable, Sequence
from time import monotonic

from polylogit.errors import PolylogitError
from polylogit_service.engine.request import BodyHolder, Outcome, Reply, Request, RequestOptions
from polylogit_service.engine.shadow import Shadows
from polylogit_service.errors import Abandoned, TooLarge, Unavailable
from polylogit_service.models.served_model import ServedModel
from polylogit_service.reply_size import LARGE_REPLY_BYTES
from polylogit_service.settings import Settings
from polylogit_service.telemetry.counts import Counters
from polylogit_service.telemetry.prediction_logger import PredictionLog

# The share of the budget that unread replies may take. The rest is for bodies, so that small requests always
# go on.
REPLIES_SHARE = 0.75
# How long a large reply waits for space before it is refused, and how often it checks.
SPACE_TIMEOUT_SECONDS = 3
SPACE_POLL_SECONDS = 0.005
# How long a request may wait in any queue. Texts are so small that the budget alone would let in hours of
# work.
MAX_WAIT_SECONDS = 30


def body_too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"the body is over the limit of {max_bytes} bytes: split the request")


class Admission:
    """Keeps requests within the buffer budget, and delivers their outcomes.

    Every request goes through the same four calls. `admit` starts it, `hold` counts its body as that arrives,
    `settle` gives it its outcome exactly once, and `release` ends it once the reply has been sent.
    """

    def __init__(
        self, settings: Settings, counts: Counters, prediction_log: PredictionLog | None, shadows: Shadows
    ) -> None:
        self._counts = counts
        self._prediction_log = prediction_log
        self._shadows = shadows
        self._max_body = int(settings.max_body)
        self._max_queue = int(settings.max_queue)
        self._max_replies = int(REPLIES_SHARE * self._max_queue)
        # The size of the one reply that may be held although it is larger than the replies' whole share.
        self._oversize_bytes = 0
        # Whether a reply has waited for space in vain, and none has found any since.
        self._has_timed_out = False

    def admit(self, model: ServedModel, options: RequestOptions, expected: int) -> Request:
        """Start a request whose body has `expected` bytes (0 if unknown), or refuse it."""
        counts = self._counts
        if expected > self._max_body:
            raise body_too_large(self._max_body)
        if counts.unlogged_bytes >= self._max_queue:
            raise Unavailable("the prediction log cannot be written fast enough; retry in a moment")
        counts.queued_requests += 1
        return Request(model, options, options.writer)

    def hold(self, request: BodyHolder, size: int, expected: int = 0) -> None:
        """Count a body as `size` bytes so far, out of `expected` (0 if unknown), or refuse it.

        Bytes are counted only as they arrive, so that clients who announce large bodies and send nothing shut
        nobody out.
        """
        if size > self._max_body:
            raise body_too_large(self._max_body)
        counts = self._counts
        wanted = expected or size
        # Only to save time: while everything fits, so does this body.
        is_tight = counts.body_bytes + counts.reply_bytes + wanted > self._max_queue
        if is_tight and wanted > self.space_for(request):
            raise self.overloaded()
        counts.body_bytes += size - request.body_bytes
        request.body_bytes = size

    def hold_more(self, request: BodyHolder, extra: int) -> bool:
        """Count `extra` bytes that were made from a body. Return whether there was space for them."""
        size = request.body_bytes + extra
        is_alone = self._counts.body_bytes == request.body_bytes
        if size > self.space_for(request) and not is_alone:
            return False
        self.count_as(request, size)
        return True

    def space_for(self, request: BodyHolder) -> int:
        """Return the most bytes that the request's body could have now.

        A request that is alone always fits.
        """
        counts = self._counts
        others = counts.body_bytes - request.body_bytes
        if counts.reply_bytes:
            others += min(counts.reply_bytes, self._max_replies)
        return self._max_queue - others if others else self._max_body

    def release_body(self, holder: BodyHolder) -> None:
        """Drop a body, and stop counting it."""
        self.count_as(holder, 0)
        holder.body = b""

    def count_as(self, holder: BodyHolder, size: int) -> None:
        """Count a body as `size` bytes, when it is too late to refuse it."""
        self._counts.body_bytes += size - holder.body_bytes
        holder.body_bytes = size

    @staticmethod
    def overloaded() -> Unavailable:
        return Unavailable("the server is overloaded; retry in a moment")

    def settle(self, requests: Sequence[Request], outcomes: Sequence[Outcome]) -> None:
        """Respond to those requests of a batch that still wait.

        Then log them, and offer them to any shadow.
        """
        counts = self._counts
        model = requests[0].model
        options = requests[0].options
        is_kept = options.is_logged or options.is_shadowed
        sent: list[tuple[bytes, Reply]] = []
        for request, outcome in zip(requests, outcomes, strict=True):
            respond = request.respond
            if respond is None:
                continue
            if type(outcome) is Reply:
                if len(outcome.body) > LARGE_REPLY_BYTES and not self._hold_reply(request, len(outcome.body)):
                    outcome = Unavailable("the server cannot hold a large reply now; retry in a moment")
                elif is_kept:
                    sent.append((request.body, outcome))
            counts.body_bytes -= request.body_bytes
            request.body_bytes = 0
            request.body = b""
            request.respond = request.rows = request.rows_json = None
            respond(outcome)
        if sent and self._prediction_log and options.is_logged:
            self._prediction_log.append([reply.log_line for _, reply in sent], model)
        if sent and options.is_shadowed:
            self._shadows.offer(model.name, options, [(body, reply.labels) for body, reply in sent])

    def refuse(self, request: Request, error: PolylogitError) -> None:
        self.settle([request], [error])

    def abandon(self, request: Request) -> None:
        """Settle a request whose client has gone, so that its body is dropped and no more work begins."""
        self.refuse(request, Abandoned())

    def refuse_overdue(self, requests: Iterable[Request]) -> None:
        now = monotonic()
        overdue = [request for request in requests if request.respond and request.deadline < now]
        for request in overdue:
            self.refuse(request, self.overloaded())

    def release(self, request: Request) -> None:
        """Stop counting a request whose reply has been sent, or never will be."""
        counts = self._counts
        counts.body_bytes -= request.body_bytes
        counts.queued_requests -= 1
        if request.reply_bytes:
            counts.reply_bytes -= request.reply_bytes
            if request.reply_bytes > self._max_replies:
                self._oversize_bytes = 0

    def _hold_reply(self, request: Request, size: int) -> bool:
        """Count a large reply, and return whether there was space for it."""
        if not self.has_space_for_reply(size):
            return False
        self._has_timed_out = False
        request.reply_bytes = size
        self._counts.reply_bytes += size
        if size > self._max_replies:
            self._oversize_bytes = size
        return True

    def has_space_for_reply(self, size: int) -> bool:
        """Return whether there is space for a reply, and for its line in the prediction log.

        A reply larger than the replies' whole share is counted apart, so that its one reader shuts nobody
        out.
        """
        if size <= LARGE_REPLY_BYTES:
            return True
        counts = self._counts
        if counts.unlogged_bytes >= self._max_queue:
            return False
        if size > self._max_replies:
            return not self._oversize_bytes
        return counts.reply_bytes - self._oversize_bytes < self._max_replies

    async def wait_for_space(self, size: int) -> None:
        """Wait a while for space for a reply.

        After one timeout, later replies do not wait until one finds space.
        """
        if size <= LARGE_REPLY_BYTES:
            return
        timeout = 0 if self._has_timed_out else SPACE_TIMEOUT_SECONDS
        deadline = monotonic() + timeout
        while not self.has_space_for_reply(size) and monotonic() < deadline:
            await asyncio.sleep(SPACE_POLL_SECONDS)
        self._has_timed_out = not self.has_space_for_reply(size)
