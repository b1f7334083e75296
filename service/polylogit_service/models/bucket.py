"""The model files and routing files under a prefix of an object store."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from polylogit.buckets import connect, split_url
from polylogit.errors import quoted
from polylogit_service.models.routing import Routing, parse_routing
from polylogit_service.models.store import ROUTING_FILE, UNLISTED

if TYPE_CHECKING:
    from obstore import ObjectMeta

# The keys that `Store` would look at.
_WANTED = re.compile(rf"[^./][^/]*(?:\.onnx|/[0-9]+/model\.onnx|/{re.escape(ROUTING_FILE)})")
# How obstore names a key that it cannot take.
_BAD_KEY = re.compile(r'Path "(.*?)"(?:: Encountered illegal| contained empty path segment)', re.DOTALL)
_BAD_PART = re.compile(r"[\x00-\x1f\x7f]|(?<![^/])\.{0,2}/")

MAX_VERSION_GAP = 10  # between two versions of a model whose folder cannot be listed


class BucketListing(NamedTuple):
    objects: dict[str, "ObjectMeta"]  # by key
    failures: dict[str, str]  # as in FAILURES_FILE


class Bucket:
    def __init__(self, url: str) -> None:
        self.objects = connect(url)
        self._prefix = "/".join(split_url(url)[1])

    def list(self, known_keys: Iterable[str] = ()) -> BucketListing:
        """The `known_keys` are looked for even in a folder that cannot be listed."""
        try:
            objects = [found for batch in self.objects.list() for found in batch]
        except Exception as error:
            if self._bad_key(error) is None:
                raise
            return self._search(set(known_keys))
        return BucketListing({each["path"]: each for each in objects if _WANTED.fullmatch(each["path"])}, {})

    def _search(self, known_keys: set[str]) -> BucketListing:
        """obstore fails a whole listing for one key with `//` or a control character.

        So this lists a folder at a time, which passes over such keys further down, and asks for each file.
        """
        listing = BucketListing({}, {})
        for name in self._entries("", known_keys, listing):
            if name.endswith(".onnx"):
                self._find(name, listing)
            elif not name.startswith("."):
                self._search_model(f"{name}/", known_keys, listing)
        return listing

    def _search_model(self, folder: str, known_keys: set[str], listing: BucketListing) -> None:
        versions = self._entries(folder, known_keys, listing)
        has_routing = self._find(folder + ROUTING_FILE, listing)
        is_listed = folder + UNLISTED not in listing.failures
        if has_routing and not is_listed:
            routing = parse_routing(bytes(self.objects.get(folder + ROUTING_FILE).bytes()))
            if isinstance(routing, Routing):
                versions.update(routing.named.values())
        found = {int(each) for each in versions if self._find(f"{folder}{each}/model.onnx", listing)}
        if is_listed:
            return
        for start in {0, max(found, default=0)}:
            number = highest = start
            while number <= highest + MAX_VERSION_GAP:
                if self._find(f"{folder}{number}/model.onnx", listing):
                    highest = number
                number += 1

    def _entries(self, folder: str, known_keys: set[str], listing: BucketListing) -> set[str]:
        """The names in a folder. If one of them is bad, those that are known, or that sort after it."""
        try:
            found = self.objects.list_with_delimiter(folder)
            keys = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        except Exception as error:
            if (bad_key := self._bad_key(error)) is None:
                raise
            listing.failures[folder + UNLISTED] = (
                f"the key {quoted(bad_key)} cannot be listed, and may hide new files beside it. Delete it"
            )
            keys = [*known_keys, *self._keys_after(bad_key, folder)]
        names = {key.removeprefix(folder).partition("/")[0] for key in keys if key.startswith(folder)}
        return {name for name in names if name and not _BAD_PART.search(name)}

    def _keys_after(self, bad_key: str, folder: str) -> set[str]:
        """The further bad keys, and all that follow the last."""
        keys: set[str] = set()
        following: str | None = bad_key
        while following is not None and following not in keys:
            keys.add(following)
            try:
                for batch in self.objects.list(folder, offset=_just_after(following)):
                    keys.update(each["path"] for each in batch)
            except Exception as error:
                if (following := self._bad_key(error)) is None:
                    raise
        return keys

    def _find(self, key: str, listing: BucketListing) -> bool:
        if key not in listing.objects and _WANTED.fullmatch(key):
            with suppress(FileNotFoundError):
                listing.objects[key] = self.objects.head(key)
        return key in listing.objects

    def _bad_key(self, error: Exception) -> str | None:
        match = _BAD_KEY.search(str(error))
        return match[1].removeprefix(self._prefix and f"{self._prefix}/") if match else None


def _just_after(bad_key: str) -> str:
    """A valid key that sorts closely after it. A space follows the control characters, and 0 the slash."""
    fault = _BAD_PART.search(bad_key)
    if fault is None:
        return bad_key
    last = bad_key[fault.end() - 1]
    return bad_key[: fault.end() - 1] + {"/": "0", "\x7f": "\x80"}.get(last, " ")
