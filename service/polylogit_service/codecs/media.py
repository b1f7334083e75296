"""The one table of media types, and the choice among them by Content-Type and Accept."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from polylogit.errors import quoted
from polylogit_service.engine.request import Headers
from polylogit_service.errors import NotAcceptable, Unsupported

JSON = "application/json"
JSON_LINES = "application/jsonlines"
CSV = "text/csv"
NPY = "application/x-npy"
BINARY = "application/octet-stream"
HTML = "text/html"
IMAGE = "image/*"
MULTIPART = "multipart/form-data"

JSON_LINES_NAMES = (JSON_LINES, "application/jsonl", "application/x-ndjson")
_OTHER_NAMES = {
    "": JSON,
    "application/x-www-form-urlencoded": JSON,  # which plain `curl -d` sends
    "application/x-image": IMAGE,  # SageMaker's
    **dict.fromkeys(JSON_LINES_NAMES, JSON_LINES),
}
_QUALITY = re.compile(r";\s*q\s*=\s*(\d*\.?\d+)")

Choice = TypeVar("Choice")


def content_type_header(media_type: str) -> Headers:
    """Return the headers of a reply in this media type."""
    return (("content-type", media_type),)


def by_content_type(content_type: str, choices: Mapping[str, Choice]) -> Choice:
    """Return the choice for a request's Content-Type, or refuse the request if there is none."""
    given = content_type.partition(";")[0].strip().lower()
    if given.endswith("+json"):
        media_type = JSON
    elif given.startswith("image/"):
        media_type = IMAGE
    else:
        media_type = _OTHER_NAMES.get(given, given)
    if media_type not in choices:
        *others, last = choices
        allowed = f"{', '.join(others)} or {last}" if others else last
        raise Unsupported(f"the Content-Type must be {allowed}, not {quoted(given)}")
    return choices[media_type]


class _Preference(NamedTuple):
    """How much an Accept header wants a type. These compare in the order of their fields."""

    quality: float
    specificity: int  # 2 if it is named, 1 for `text/*`, and 0 for `*/*`
    is_favourite: bool
    earliness: int  # its position in the header, negated


def by_accept(accept: str, offered: Sequence[str], favourite: str | None = None) -> str:
    """Return the type to reply in. The first on offer is the default, unless the header rules it out.

    Among types that are named with the same quality, the `favourite` wins, or else the one that is named
    first.
    """
    preferences = {}
    for media_type in offered:
        if preference := _preference(accept, media_type, favourite):
            preferences[media_type] = preference
    acceptable = [media_type for media_type in preferences if preferences[media_type].quality > 0]
    if acceptable:
        return max(acceptable, key=preferences.__getitem__)
    if offered[0] in preferences:
        raise NotAcceptable(f"the Accept header rules out every type of this reply: {', '.join(offered)}")
    return offered[0]


def _preference(accept: str, media_type: str, favourite: str | None) -> _Preference | None:
    """Return how much the header wants a type, by the most specific of its items that covers it."""
    patterns = ("*/*", f"{media_type.partition('/')[0]}/*", media_type)
    matches = []
    for position, item in enumerate(accept.lower().split(",")):
        name = item.partition(";")[0].strip()
        if name in patterns:
            quality = _QUALITY.search(item)
            weight = float(quality[1]) if quality else 1.0
            matches.append(_Preference(weight, patterns.index(name), name == favourite, -position))
    return max(matches, key=lambda preference: preference.specificity, default=None)
