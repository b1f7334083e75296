"""Why the service refuses a request. Any other `PolylogitError` is a fault in the request's values."""

import logging
from copy import copy

from polylogit.errors import PolylogitError
from polylogit_service.logs import log


class Refusal(PolylogitError):
    """`status` is what HTTP answers with."""

    status: int


class Unreadable(Refusal):
    status = 400


class Unauthorized(Refusal):
    status = 401


class NotFound(Refusal):
    status = 404


class NotAcceptable(Refusal):
    status = 406


class TooSlow(Refusal):
    status = 408


class TooLarge(Refusal):
    status = 413


class Unsupported(Refusal):
    status = 415


class HeadTooLarge(Refusal):
    status = 431


class Abandoned(Refusal):
    """The client has gone, so this is only counted. The status is the one that nginx logs."""

    status = 499

    def __str__(self) -> str:
        return "the client closed the connection"


class Failed(Refusal):
    status = 500


class Unavailable(Refusal):
    status = 503


def for_client(error: Exception) -> PolylogitError:
    """The error as a client may see it. One that the request did not cause is logged, and not shown."""
    if isinstance(error, PolylogitError):
        return copy(error)  # without its traceback, whose frames hold the request's body
    log("request failed", logging.ERROR, error=error)
    return Failed("the server failed on this request; its log has the cause")
