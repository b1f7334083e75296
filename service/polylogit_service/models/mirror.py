"""A prefix of an object store, copied to a temporary folder and kept in step with it.

One thread does so for all workers, which serve that folder as any other. So an outage of the store changes
nothing for them, not even for one that starts during it.
"""

import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from polylogit.buckets import cause
from polylogit.errors import PolylogitError
from polylogit.system.files import replacing
from polylogit_service.models.store import FAILURES_FILE, ROUTING_FILE, Store
from polylogit_service.settings import Settings

if TYPE_CHECKING:
    from obstore import ObjectMeta

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from polylogit.buckets import connect, split_url
from polylogit.errors import quoted
from polylogit_service.models.routing import Routing, parse_routing
from polylogit_service.models.store import UNLISTED

if TYPE_CHECKING:
    from obstore import ObjectMeta

_CLOSING_SECONDS = 1  # the wait for an update that is under way. The store may hang for longer

Objects = dict[str, "ObjectMeta"]  # by key

# The keys of the files that `Store` would find.
_WANTED = re.compile(rf"[^./][^/]*(?:\.onnx|/[0-9]+/model\.onnx|/{re.escape(ROUTING_FILE)})")
# How obstore names a key that it cannot take.
_BAD_KEY = re.compile(r'Path "(.*?)"(?:: Encountered illegal| contained empty path segment)', re.DOTALL)
_BAD_PART = re.compile(r"[\x00-\x1f\x7f]|(?<![^/])\.{0,2}/")
MAX_VERSION_GAP = 10  # between two versions of a model whose folder cannot be listed


@contextmanager
def open_store(settings: Settings) -> Iterator[Store]:
    """Open the files to serve: in place if they are on disk, and otherwise in a mirror."""
    if isinstance(settings.path, Path):
        yield Store(settings.path)
        return
    from polylogit_service.scratch import scratch_folder  # which needs Unix, as a folder on disk does not

    with scratch_folder() as folder:
        mirror = Mirror(settings.path, folder)
        store = Store(folder, copy_of=mirror.prefix)
        mirror.update()
        if mirror.failures and not (settings.allow_empty or mirror.copied):
            key, reason = next(iter(mirror.failures.items()))
            raise PolylogitError(
                f"cannot read {store.address(store.root / key)}: {reason}", code="cannot_read"
            )
        stop = threading.Event()
        follower = threading.Thread(target=mirror.follow, args=(settings.poll_interval, stop), daemon=True)
        follower.start()
        try:
            yield store
        finally:
            stop.set()
            follower.join(_CLOSING_SECONDS)  # or it might write to the folder as that is removed


class Mirror:
    """Copies the objects under a prefix, or one model file, to a folder."""

    def __init__(self, url: str, folder: Path) -> None:
        self.prefix = url.rstrip("/")
        self._only_key = None
        if url.endswith(".onnx"):
            self.prefix, _, self._only_key = url.rpartition("/")
        self._bucket = Bucket(self.prefix)
        self._folder = folder
        self.copied: dict[str, object] = {}  # by key, the `_signature` of what was copied
        self.failures: dict[str, str] = {}  # of the last update, as in FAILURES_FILE

    def follow(self, interval: float, stop: threading.Event) -> None:
        """Update the folder every `interval` seconds, until `stop` is set. An interval of 0 never does."""
        while interval and not stop.wait(interval):
            self.update()

    def update(self) -> None:
        """Bring the folder up to date. This never raises: what cannot be listed or copied stays as it was."""
        before = self.failures
        self.failures = {}
        with self._noting_failure(self._only_key or ""):
            listed = self._list()
            changed = {key: meta for key, meta in listed.items() if not self._has(key, meta)}
            self._copy(changed)
            for key in self.copied.keys() - listed.keys():
                (self._folder / key).unlink(missing_ok=True)
                del self.copied[key]
        if self.failures.keys() != before.keys():  # the wording of one failure may change each time
            with suppress(PolylogitError), replacing(self._folder / FAILURES_FILE) as temporary:
                temporary.write_text(json.dumps(self.failures))

    def _has(self, key: str, meta: "ObjectMeta") -> bool:
        """Return whether the copy is current and still there. A system may clear its temporary folder."""
        return self.copied.get(key) == _signature(meta) and (self._folder / key).exists()

    def _list(self) -> Objects:
        if self._only_key:
            return {self._only_key: self._bucket.objects.head(self._only_key)}
        listing = self._bucket.list(self.copied)
        self.failures |= listing.failures
        return listing.objects

    def _copy(self, changed: Objects) -> None:
        """Download the objects, and then move them into the folder together.

        A model's routing comes first, and its versions are skipped if that fails, so that none is seen
        without it.
        """
        if not changed:
            return
        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as hidden:
            downloads: dict[str, Path] = {}
            for key in sorted(changed, key=lambda key: key != _routing_key(key)):
                routing = _routing_key(key)
                if key == routing or routing not in changed or routing in downloads:
                    with self._noting_failure(key):
                        downloads[key] = self._download(key, Path(hidden, str(len(downloads))))
            for key, download in downloads.items():
                (self._folder / key).parent.mkdir(parents=True, exist_ok=True)
                written = changed[key]["last_modified"].timestamp()
                os.utime(download, (written, written))
                download.replace(self._folder / key)
                self.copied[key] = _signature(changed[key])

    def _download(self, key: str, path: Path) -> Path:
        with path.open("wb") as file:
            file.writelines(self._bucket.objects.get(key).stream())
        return path

    @contextmanager
    def _noting_failure(self, key: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # obstore raises some of Python's own classes too
            self.failures[key] = cause(error)


def _signature(meta: "ObjectMeta") -> object:
    """Return a value that changes whenever the object does."""
    return meta["e_tag"], meta["size"], meta["last_modified"]


def _routing_key(key: str) -> str:
    """Return the key of the routing file of the model that this key belongs to."""
    name = key.partition("/")[0] if "/" in key else key.removesuffix(".onnx")
    return f"{name}/{ROUTING_FILE}"


class BucketListing(NamedTuple):
    objects: dict[str, "ObjectMeta"]  # by key
    failures: dict[str, str]  # as in FAILURES_FILE


class Bucket:
    """Lists the model files and routing files under a prefix of an object store."""

    def __init__(self, url: str) -> None:
        self.objects = connect(url)
        self._prefix = "/".join(split_url(url)[1])

    def list(self, known_keys: Iterable[str] = ()) -> BucketListing:
        """List the files. The `known_keys` are looked for even in a folder that cannot be listed."""
        objects: Objects = {}
        try:
            for page in self.objects.list():
                objects |= {meta["path"]: meta for meta in page if _WANTED.fullmatch(meta["path"])}
        except Exception as error:
            if self._bad_key(error) is None:
                raise
            return self._search(set(known_keys))
        return BucketListing(objects, {})

    def _search(self, known_keys: set[str]) -> BucketListing:
        """List a folder at a time, and ask for each file.

        obstore fails a whole listing for one key with `//` or a control character. This way passes over such
        keys further down.
        """
        listing = BucketListing({}, {})
        for name in self._entries("", known_keys, listing):
            if name.endswith(".onnx"):
                self._find(name, listing)
            elif not name.startswith("."):
                self._search_model(f"{name}/", known_keys, listing)
        return listing

    def _search_model(self, folder: str, known_keys: set[str], listing: BucketListing) -> None:
        """Find one model's files.

        If its folder cannot be listed, try the version numbers near those that are known.
        """
        versions = self._entries(folder, known_keys, listing)
        has_routing = self._find(folder + ROUTING_FILE, listing)
        is_listed = folder + UNLISTED not in listing.failures
        if has_routing and not is_listed:
            routing = parse_routing(bytes(self.objects.get(folder + ROUTING_FILE).bytes()))
            if isinstance(routing, Routing):
                versions.update(routing.named.values())
        highest_found = 0
        for version in versions:
            if self._find(f"{folder}{version}/model.onnx", listing):
                highest_found = max(highest_found, int(version))
        if is_listed:
            return
        for start in {0, highest_found}:
            number = start
            highest = start
            while number <= highest + MAX_VERSION_GAP:
                if self._find(f"{folder}{number}/model.onnx", listing):
                    highest = number
                number += 1

    def _entries(self, folder: str, known_keys: set[str], listing: BucketListing) -> set[str]:
        """Return the names in a folder.

        If one of them is bad, return those that are known or that sort after it.
        """
        try:
            page = self.objects.list_with_delimiter(folder)
            keys = [*page["common_prefixes"], *(each["path"] for each in page["objects"])]
        except Exception as error:
            bad_key = self._bad_key(error)
            if bad_key is None:
                raise
            listing.failures[folder + UNLISTED] = (
                f"the key {quoted(bad_key)} cannot be listed, and may hide new files beside it. Delete it"
            )
            keys = [*known_keys, *self._keys_after(bad_key, folder)]
        names = {key.removeprefix(folder).partition("/")[0] for key in keys if key.startswith(folder)}
        return {name for name in names if name and not _BAD_PART.search(name)}

    def _keys_after(self, bad_key: str, folder: str) -> set[str]:
        """Return this bad key, any further ones, and all the keys that follow the last."""
        keys: set[str] = set()
        following: str | None = bad_key
        while following is not None and following not in keys:
            keys.add(following)
            try:
                for batch in self.objects.list(folder, offset=_just_after(following)):
                    keys.update(each["path"] for each in batch)
            except Exception as error:
                following = self._bad_key(error)
                if following is None:
                    raise
        return keys

    def _find(self, key: str, listing: BucketListing) -> bool:
        """Add a key to the listing if its object exists, and return whether it does."""
        if key not in listing.objects and _WANTED.fullmatch(key):
            with suppress(FileNotFoundError):
                listing.objects[key] = self.objects.head(key)
        return key in listing.objects

    def _bad_key(self, error: Exception) -> str | None:
        """Return the key that an error of obstore's complains of, if any."""
        match = _BAD_KEY.search(str(error))
        if match is None:
            return None
        if self._prefix:
            return match[1].removeprefix(f"{self._prefix}/")
        return match[1]


def _just_after(bad_key: str) -> str:
    """Return a valid key that sorts closely after a bad one."""
    match = _BAD_PART.search(bad_key)
    if match is None:
        return bad_key
    index = match.end() - 1
    # A space follows the control characters, and 0 follows the slash.
    successor = {"/": "0", "\x7f": "\x80"}.get(bad_key[index], " ")
    return bad_key[:index] + successor
