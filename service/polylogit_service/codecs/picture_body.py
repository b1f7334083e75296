"""Bodies that hold pictures: one as it is, a part for each, or base64 in JSON. Nothing here decodes one."""

import re

import msgspec

from polylogit.schema.picture_files import format_of
from polylogit.schema.picture_schema import Pictures
from polylogit_service.codecs.json_body import DECODE_ERRORS
from polylogit_service.codecs.media import BINARY, IMAGE, MULTIPART
from polylogit_service.engine.pixels import check_count
from polylogit_service.engine.request import ParserSpeed, Reader, Request
from polylogit_service.errors import Unreadable, Unsupported

# RFC 2046: a boundary has at most 70 characters.
_FIRST_DELIMITER = re.compile(rb"(?:\r\n)?(--[ -~]{0,69}[!-~])[ \t]*(?=\r\n)")
_PREAMBLE_BYTES = 1024


class _Bytes(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    b64: bytes


class _PictureRecord(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    image: _Bytes


class _PictureBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    instances: list[_PictureRecord]


_decode = msgspec.json.Decoder(_PictureBody).decode


def read_picture(request: Request) -> Pictures:
    """Return a body that is one picture's file."""
    _check_model(request)
    return Pictures((request.body,))


def read_parts(request: Request) -> Pictures:
    """Return the parts of a multipart body. Each is a picture, whatever its name.

    The boundary is taken from the body and not from the Content-Type. It is new in each request, so requests
    with the same options could otherwise share no batch.
    """
    _check_model(request)
    body = request.body
    first = _FIRST_DELIMITER.search(body, 0, _PREAMBLE_BYTES)
    if first is None:
        raise Unreadable("the body is not multipart: it does not start with a boundary")
    delimiter = b"\r\n" + first[1]
    end = body.find(delimiter + b"--", first.end())
    if end < 0:
        raise Unreadable("the multipart body is truncated: it has no closing boundary")
    check_count(request, body.count(delimiter, first.end(), end) + 1)
    pictures = Pictures()
    for part in body[first.end() : end].split(delimiter):
        _, blank_line, content = part.partition(b"\r\n\r\n")
        if not blank_line:
            raise Unreadable(f"part {len(pictures)} has no blank line after its headers", row=len(pictures))
        pictures.append(content)
    return pictures


def read_usual_json(request: Request) -> Pictures | None:
    """Read `{"instances": [{"image": {"b64": …}}, …]}` the fast way, or return None.

    A picture that is sent with no Content-Type, or with curl's default, comes here too.
    """
    body = request.body
    if format_of(body):
        return Pictures((body,))
    try:
        return Pictures([record.image.b64 for record in _decode(body).instances])
    except DECODE_ERRORS:
        return None


def _check_model(request: Request) -> None:
    if request.model.pictures is None:
        raise Unsupported(
            "this model takes no pictures, so the Content-Type must be application/json, text/csv or "
            "application/x-npy"
        )


JSON_READER = Reader(read_usual_json, ParserSpeed.BUFFER, needs_pictures=True)
_WHOLE = (Reader(read_picture, ParserSpeed.BINARY),)
READERS = {IMAGE: _WHOLE, BINARY: _WHOLE, MULTIPART: (Reader(read_parts, ParserSpeed.BINARY),)}
