"""What one kind of call costs on one model, put together from the costs that were measured."""

from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from polylogit_service.engine.admission import LARGE_REPLY_BYTES
from polylogit_service.engine.values import Admitted, Call, Job, Pace
from polylogit_service.models.costs import ModelCosts, machine_costs
from polylogit_service.reply_size import TEXT_PROBABILITY, ReplySize

# Explaining a row goes over its terms about this many times as often as predicting does.
_EXPLAINING_PASSES = 4
# A request is slight if neither its rows nor its bytes could cost more than this.
_SLIGHT_SECONDS = 0.0001
# Rows are answered in blocks of about this many probabilities, so that memory follows the reply's size.
_BLOCK_PROBABILITIES = 1 << 21
_LISTED_PROBABILITIES = 32  # that take as much memory as an entry of `top` or a contribution does


class Prices(Struct, frozen=True):
    """In seconds of Python's time, unless a name says otherwise."""

    readers: tuple[tuple[Callable[[Admitted], Job | None], float], ...]  # each with its price for a byte
    byte: float  # of the body, once it has been read
    row: float
    matrix_row: float
    explains: bool
    row_bytes: int  # of the reply, beside the probabilities
    least_probability_bytes: int  # since the prediction log has them all, whatever the reply has
    slight_rows: int
    slight_bytes: int
    block_rows: int


@lru_cache(maxsize=1024)
def prices_of(call: Call, costs: ModelCosts, size: ReplySize) -> Prices:
    machine = machine_costs()
    paces = {
        Pace.BUFFER: machine.buffer_byte,
        Pace.OBJECTS: machine.objects_byte,
        Pace.VALUES: machine.values_byte,
        Pace.CELLS: machine.cells_byte,
    }
    question = call.options.question
    every_class = size.classes * machine.number
    byte = costs.byte
    more_for_a_row = size.listed(question) * machine.listed
    if question.top_k is not None:
        more_for_a_row += every_class
    if question.coverage is not None:
        more_for_a_row += every_class + machine.listed
    if question.abstain is not None:
        more_for_a_row += every_class + costs.awkward_row
    if question.contributions:
        byte *= _EXPLAINING_PASSES
        more_for_a_row += _EXPLAINING_PASSES * (costs.session_row + machine.listed) + costs.terms_row
    if call.is_logged:
        byte += machine.buffer_byte
        more_for_a_row *= 2  # the log's line has all that the reply has
        more_for_a_row += every_class
    row_bytes = size.row_bytes(question, probability_bytes=0)
    worst_row = costs.row + more_for_a_row + costs.awkward_row + costs.session_row
    small_reply = min(LARGE_REPLY_BYTES, call.limits.reply_bytes)
    rows_in_small_reply = small_reply // (row_bytes + size.classes * TEXT_PROBABILITY)
    readers = [reader for reader in call.readers if costs.all_numbers or not reader.needs_all_numbers]
    return Prices(
        readers=tuple((reader.read, paces[reader.pace]) for reader in readers),
        byte=byte,
        row=costs.row + more_for_a_row,
        matrix_row=costs.matrix_row + more_for_a_row,
        explains=bool(question.contributions),
        row_bytes=row_bytes,
        least_probability_bytes=TEXT_PROBABILITY if call.is_logged else 0,
        slight_rows=min(int(_SLIGHT_SECONDS / worst_row), rows_in_small_reply),
        slight_bytes=0 if costs.embedding_byte else int(_SLIGHT_SECONDS / (byte + machine.buffer_byte)),
        block_rows=1 + _BLOCK_PROBABILITIES // (size.classes + _LISTED_PROBABILITIES * size.listed(question)),
    )
