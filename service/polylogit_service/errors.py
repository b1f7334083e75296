"""Why the service refuses a request.

Any other `PolylogitError` is about the request's values, and is a 422.
"""

import logging
from copy import copy
from enum import IntEnum

from polylogit.errors import DeviceError, PolylogitError
from polylogit_service.logs import log


class Refusal(PolylogitError):
    """An error with an HTTP `status`. Each subclass has the `code` of its usual cause."""

    status: int


class Unreadable(Refusal):
    status = 400
    code = "unreadable_request"


class Unauthorized(Refusal):
    status = 401
    code = "unauthorized"


class Forbidden(Refusal):
    status = 403
    code = "host_not_allowed"


class NotFound(Refusal):
    status = 404
    code = "no_such_model"


class NotAcceptable(Refusal):
    status = 406
    code = "not_acceptable"


class TooSlow(Refusal):
    status = 408
    code = "request_too_slow"


class Conflict(Refusal):
    status = 409
    code = "ambiguous_order"


class TooLarge(Refusal):
    status = 413
    code = "body_too_large"


class Unsupported(Refusal):
    status = 415
    code = "unsupported_media_type"


class HeadersTooLarge(Refusal):
    status = 431
    code = "headers_too_large"


class Abandoned(Refusal):
    """The client has gone, so this is only counted. The status is the one that nginx logs."""

    status = 499
    code = "abandoned"

    def __init__(self) -> None:
        super().__init__("the client closed the connection")


class Failed(Refusal):
    status = 500
    code = "internal_error"


class Unavailable(Refusal):
    status = 503
    code = "overloaded"


class GrpcStatus(IntEnum):
    OK = 0
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


_GRPC_STATUSES = {
    200: GrpcStatus.OK,
    Unauthorized.status: GrpcStatus.UNAUTHENTICATED,
    Forbidden.status: GrpcStatus.PERMISSION_DENIED,
    NotFound.status: GrpcStatus.NOT_FOUND,
    TooSlow.status: GrpcStatus.DEADLINE_EXCEEDED,
    Conflict.status: GrpcStatus.FAILED_PRECONDITION,
    TooLarge.status: GrpcStatus.RESOURCE_EXHAUSTED,
    Unsupported.status: GrpcStatus.UNIMPLEMENTED,
    HeadersTooLarge.status: GrpcStatus.RESOURCE_EXHAUSTED,
    Abandoned.status: GrpcStatus.CANCELLED,
    Failed.status: GrpcStatus.INTERNAL,
    Unavailable.status: GrpcStatus.UNAVAILABLE,
}


def http_status(error: PolylogitError) -> int:
    return error.status if isinstance(error, Refusal) else 422


def grpc_status(status: int) -> GrpcStatus:
    """Return the gRPC status for an HTTP one, which is what metrics and logs record for a gRPC call too."""
    return _GRPC_STATUSES.get(status, GrpcStatus.INVALID_ARGUMENT)


def for_client(error: Exception) -> PolylogitError:
    """Return the error as a client may see it.

    One that the request did not cause is logged, and not shown.
    """
    if isinstance(error, PolylogitError):
        return copy(error)  # without its traceback, whose frames hold the request's body
    if isinstance(error, DeviceError):
        log("request failed on the GPU", logging.ERROR, reason=str(error))
        return Unavailable(f"{error}; retry in a moment", code=error.code)
    log("request failed", logging.ERROR, error=error)
    return Failed("the server failed on this request; its log has the cause")
