"""An object or a prefix, with the methods of `Path` that readers and writers use."""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Self

from polylogit.buckets import split_key, split_url
from polylogit.buckets.reading import ObjectReader, ObjectVersion
from polylogit.buckets.stores import CONCURRENT_REQUESTS, store_of

if TYPE_CHECKING:
    from obstore import ObjectMeta

_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True, order=True)
class ObjectPath:
    """The path of an object or a prefix in a bucket.

    A path that was found by a listing has its `version`. It reads that version or fails, so that no two are
    mixed. It is not an `os.PathLike`, so that nothing takes it for a local file.
    """

    bucket: str  # such as s3://NAME
    parts: tuple[str, ...]
    is_prefix: bool = field(default=False, compare=False)  # whether it was written with a final slash
    version: ObjectVersion | None = field(default=None, compare=False)
    # The objects that are likely to be read next.
    following: Sequence[ObjectVersion] = field(default=(), compare=False, repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        bucket, parts = split_url(url)
        return cls(bucket, parts, is_prefix=not parts or url.endswith("/"))

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}"

    def __truediv__(self, key: str) -> "ObjectPath":
        return ObjectPath(self.bucket, self.parts + split_key(key))

    @property
    def key(self) -> str:
        return "/".join(self.parts)

    @property
    def name(self) -> str:
        if self.parts:
            return self.parts[-1]
        return self.bucket.partition("://")[2]

    @property
    def parent(self) -> "ObjectPath":
        return ObjectPath(self.bucket, self.parts[:-1])

    @property
    def parents(self) -> list["ObjectPath"]:
        return [ObjectPath(self.bucket, self.parts[:length]) for length in reversed(range(len(self.parts)))]

    def absolute(self) -> Self:
        return self

    resolve = absolute

    def samefile(self, other: object) -> bool:
        return self == other

    def is_dir(self) -> bool:
        """Whether it is a prefix.

        Credentials often cover only one prefix, so what they may not list counts as absent.
        """
        if self.is_prefix:
            return True
        with suppress(PermissionError), store_of(self.bucket) as store:
            return any(store.list(self.key, chunk_size=1))
        return False

    def is_file(self) -> bool:
        return self._current_version() is not None

    def open(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(ObjectReader(self.version or self._head(), self.following))

    def read_bytes(self) -> bytes:
        if self.version:
            with self.open("rb") as stream:
                return stream.read()
        with store_of(self.bucket) as store:
            return bytes(store.get(self.key).bytes())

    def glob(self, pattern: str) -> list["ObjectPath"]:
        """List the objects that match, in order. The listing is recursive only if the pattern needs that."""
        names = split_key(pattern)
        listed = self._list(is_recursive=len(names) > 1 or "**" in names)
        return _sorted_with_following(
            [path for path in listed if _matches(path.parts[len(self.parts) :], names)]
        )

    def find(self, is_hidden: Callable[[str], bool]) -> list["ObjectPath"]:
        """List the objects that this key, prefix or glob stands for. A prefix omits hidden names."""
        version = self._current_version()
        if version and version.size:  # an empty one may mark a folder
            return [replace(self, version=version)]
        if below := self._list(is_recursive=True):
            depth = len(self.parts)
            return _sorted_with_following(
                [path for path in below if not any(map(is_hidden, path.parts[depth:]))]
            )
        if version:
            return [replace(self, version=version)]
        for index, name in enumerate(self.parts):
            if _WILDCARD.search(name):
                return ObjectPath(self.bucket, self.parts[:index]).glob("/".join(self.parts[index:]))
        return []

    def _current_version(self) -> ObjectVersion | None:
        """Return None for a missing object. To keys that may not list, S3 reports that as 403."""
        if self.is_prefix:
            return None
        with suppress(FileNotFoundError, PermissionError):
            return self.version or self._head()
        return None

    def _head(self) -> ObjectVersion:
        with store_of(self.bucket) as store:
            return self._version(store.head(self.key))

    def _version(self, found: "ObjectMeta") -> ObjectVersion:
        return ObjectVersion(self.bucket, found["path"], found["size"], found["e_tag"])

    def _list(self, is_recursive: bool) -> list["ObjectPath"]:
        with store_of(self.bucket) as store:
            if is_recursive:
                listed = store.list(self.key).collect()
            else:
                listed = store.list_with_delimiter(self.key)["objects"]
        # A console marks a folder with an empty object of its name.
        versions = [self._version(each) for each in listed if each["path"] != self.key]
        return [ObjectPath(self.bucket, split_key(each.key), version=each) for each in versions]


def _sorted_with_following(paths: list[ObjectPath]) -> list[ObjectPath]:
    """Sort the paths, and tell each which few come next, so that those can be prefetched."""
    paths = sorted(paths)
    versions = [path.version for path in paths if path.version]
    linked = []
    for index, path in enumerate(paths):
        following = versions[index + 1 : index + 1 + CONCURRENT_REQUESTS]
        linked.append(replace(path, following=following))
    return linked


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match as the `glob` module does: `**` is any folders, and no wildcard stands for a leading dot."""
    if not names or not pattern:
        return not names and not pattern
    is_dotted = names[0].startswith(".")
    if pattern[0] == "**":
        if _matches(names, pattern[1:]):
            return True
        if is_dotted:
            return False
        is_last = len(names) == len(pattern) == 1
        return is_last or _matches(names[1:], pattern)
    if is_dotted and not pattern[0].startswith("."):
        return False
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
