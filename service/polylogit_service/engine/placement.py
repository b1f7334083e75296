"""The one rule for where a request is answered: on the event loop, on a thread, or in the helper process.

Every request starts on the loop, since a hop to a thread costs more than a small model does. It moves on,
and is read again, as soon as its price shows that it would hold up the others:

- to the helper, if it needs much of Python's time. That holds the interpreter's lock, on any thread.
- to the thread, if it needs much of the session's time, or must wait for a GPU, an encoder or the weights.
- to the slow thread, if it would hold up even those on the thread.
"""

from collections.abc import Callable
from enum import Enum, auto

from msgspec.structs import replace
from numpy import ndarray

from polylogit.schema.bound import Bound
from polylogit_service.engine.admission import LARGE_REPLY_BYTES
from polylogit_service.engine.binding import bind_within
from polylogit_service.engine.prices import Prices, prices_of
from polylogit_service.engine.values import Admitted, Call, Job
from polylogit_service.errors import TooLarge

MOST_PYTHON_SECONDS = 0.025
# A turn of the batcher counts this share of what its rows would cost if all their values were awkward.
AWKWARD_SHARE = 0.15
# And this share of a pretrained encoder's time, since only a large batch has texts of equal length.
EMBEDDING_SHARE = 0.025
MOST_SESSION_SECONDS = 0.010
MOST_RUN_SECONDS = 0.002  # for a single row, since a batch that has faults is run in many parts
MOST_THREAD_SECONDS = 0.25


class Place(Enum):
    LOOP = auto()
    THREAD = auto()
    SLOW_THREAD = auto()
    HELPER = auto()


# Looking up an enum's member is slow enough to show in the rate of small requests.
_LOOP = Place.LOOP
_HELPER = Place.HELPER


class BelongsElsewhere(Exception):
    def __init__(self, place: Place, seconds: float = 0) -> None:
        self.place = place
        self.seconds = seconds  # of onnxruntime's, where that is known


def read_here(request: Admitted, here: Place, has_room: Callable[[int], bool]) -> tuple[Job, float]:
    """The job, with the seconds that answering it will take, unless it `BelongsElsewhere`.

    While there is no room for a large reply, such a job goes to wait in the helper's queue.
    """
    model = request.model
    prices = prices_of(request.call, model.costs, model.reply_size)
    if here is _LOOP and (
        (model.on_gpu and not model.costs.encoder)  # an encoder's work is priced first
        or model.costs.session_run > MOST_RUN_SECONDS
        or (prices.explains and not model.has_read_weights)
    ):
        raise BelongsElsewhere(Place.THREAD)

    size = len(request.body)
    for read, byte_seconds in prices.readers:
        reading = size * byte_seconds
        if reading > MOST_PYTHON_SECONDS and here is not _HELPER:
            raise BelongsElsewhere(_HELPER)
        job = read(request)
        if job is not None:
            break
    assert job is not None
    if job.count <= prices.slight_rows and size <= prices.slight_bytes:
        return job, 0.0
    return _sized_and_placed(job, prices, reading, here, has_room)


def read_in_child(request: Admitted) -> Job:
    """A child process is the last place, so it takes any request."""
    return read_here(request, _HELPER, has_room=lambda size: True)[0]


def _sized_and_placed(
    job: Job, prices: Prices, reading: float, here: Place, has_room: Callable[[int], bool]
) -> tuple[Job, float]:
    """The rest of `read_here`, once the rows can be counted. `reading` is the price of having read them."""
    request = job.request
    model = request.model
    count = job.count
    probability_bytes = max(job.writer.probability_bytes, prices.least_probability_bytes)
    reply_bytes = count * (prices.row_bytes + probability_bytes * model.reply_size.classes)
    if reply_bytes > request.call.limits.reply_bytes:
        raise reply_too_large(request.call)
    if here is _HELPER:
        return job, 0

    by_row = count * (prices.matrix_row if type(job.rows) is ndarray else prices.row)
    by_byte = len(request.body) * prices.byte
    session = count * model.costs.session_row
    if reading + by_row + by_byte > MOST_PYTHON_SECONDS:
        raise BelongsElsewhere(_HELPER)
    if reply_bytes > LARGE_REPLY_BYTES and not has_room(reply_bytes):
        raise BelongsElsewhere(_HELPER)
    # An encoder's work is priced by the texts themselves. Only a large job keeps them, as the others merge.
    bound = _bound_in_time(job) if count and model.costs.encoder else None
    embedding = 0 if bound is None else model.embedding_seconds(bound)
    if session + embedding > MOST_THREAD_SECONDS and here is not Place.SLOW_THREAD:
        raise BelongsElsewhere(Place.SLOW_THREAD, session + embedding)
    if (embedding or session > MOST_SESSION_SECONDS) and here is _LOOP:
        raise BelongsElsewhere(Place.THREAD, session + embedding)
    awkward = count * model.costs.awkward_row
    if awkward > MOST_PYTHON_SECONDS:
        job = replace(job, bound=_bound_in_time(job) if bound is None else bound)
        awkward = 0
    return job, session + by_row + AWKWARD_SHARE * (awkward + by_byte) + EMBEDDING_SHARE * embedding


def _bound_in_time(job: Job) -> Bound:
    step = 1 + int(MOST_PYTHON_SECONDS / 2 / job.request.model.costs.awkward_row)
    bound = bind_within(MOST_PYTHON_SECONDS / 2, job, step)
    if bound is None:
        raise BelongsElsewhere(_HELPER)
    return bound


def reply_too_large(call: Call) -> TooLarge:
    limit = f"the limit of {call.limits.reply_bytes} bytes (--max-reply)"
    if call.is_logged:
        return TooLarge(
            f"the reply, or its line in the prediction log, would be over {limit}: split the request",
            code="reply_too_large",
        )
    return TooLarge(
        f"the reply would be over {limit}: split the request, or lower explain or top_k",
        code="reply_too_large",
    )
