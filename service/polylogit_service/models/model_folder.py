"""One model's files, on disk or in a bucket, as `polylogit route` reads and writes them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep

from polylogit.buckets import OBJECT_STORES
from polylogit.buckets.paths import ObjectPath
from polylogit.buckets.stores import as_os_errors
from polylogit.errors import ModelFileError, PolylogitError, listed
from polylogit.system.files import Location, replacing
from polylogit_service.models.differences import differences
from polylogit_service.models.mirror import Bucket
from polylogit_service.models.routing import Routing, parse_routing
from polylogit_service.models.served_model import ServedModel
from polylogit_service.models.store import ROUTING_FILE, Store

_CLOCK_STEP_SECONDS = 1  # the resolution of the times that S3 and Azure give their objects


def open_model_folder(address: str, versions: Iterable[str]) -> "ModelFolder":
    """Open a model's folder. NAME.onnx stands for the folder NAME beside it, which is where its routing lies.

    The `versions` are looked for even in a folder of a bucket that cannot be listed.
    """
    if re.search(r"(?:^|/)[0-9]+/model\.onnx$", address):  # which would pass for a model called `model`
        raise PolylogitError(
            f"{address} is one version's file. Give its model's folder, such as models/churn.",
            code="no_such_file",
        )
    address = address.rstrip("/").removesuffix(".onnx")
    if "://" not in address:
        folder = Path(os.path.abspath(address))  # noqa: PTH100 (a link's own name is the model's)
        return ModelFolder(address, folder, _files_on_disk(folder))
    if not address.startswith(OBJECT_STORES) or address.count("/") < 3:
        raise PolylogitError(
            "That is not a model's URL, such as s3://BUCKET/PREFIX/NAME. "
            f"It must start with one of {', '.join(OBJECT_STORES)}"
        )
    prefix = ObjectPath.parse(address)
    return ModelFolder(address, prefix, _files_in_bucket(prefix, versions))


def _files_on_disk(folder: Path) -> dict[str, Path]:
    files = Store(folder.parent).scan().files
    return {version: file.path for (name, version), file in files.items() if name == folder.name}


def _files_in_bucket(folder: ObjectPath, versions: Iterable[str]) -> dict[str, ObjectPath]:
    name = folder.name
    known_keys = [f"{name}/{ROUTING_FILE}", f"{name}.onnx"]
    known_keys += [f"{name}/{version}/model.onnx" for version in versions]
    bucket = Bucket(str(folder.parent))
    with _failing_as("cannot_read", str(folder)), as_os_errors():
        keys = bucket.list(known_keys).objects
    files = {}
    for key in keys:
        if key == f"{name}.onnx":
            files["1"] = folder.parent / key
        elif key.startswith(f"{name}/") and key.endswith("/model.onnx"):
            version = int(key.split("/")[1])
            files[str(version)] = folder.parent / key
    return files


class ModelFolder:
    """One model's versions and routing. `files` has the location of each version's file."""

    def __init__(self, address: str, folder: Location, files: Mapping[str, Location]) -> None:
        if not files:
            raise ModelFileError(
                f"{address} holds no VERSION/model.onnx. Give one model's folder, such as models/churn.",
                code="no_such_file",
            )
        self._address = address
        self._folder = folder
        self._files = dict(sorted(files.items(), key=lambda item: int(item[0])))
        self._listed_at = monotonic()

    def write_routing(self, content: bytes) -> None:
        """Replace the routing file atomically."""
        if isinstance(self._folder, Path):
            with _failing_as("cannot_write", self._address):
                self._folder.mkdir(exist_ok=True)
        else:
            # A server accepts a file that was replaced in place only by a routing with a later time.
            sleep(max(0, self._listed_at + _CLOCK_STEP_SECONDS - monotonic()))
        with replacing(self._folder / ROUTING_FILE) as temporary:
            temporary.write_bytes(content)

    def read_routing(self) -> Routing:
        """Return what the routing file says. With no file, the routing names no version."""
        with _failing_as("cannot_read", f"{self._address}/{ROUTING_FILE}"):
            try:
                routing = parse_routing((self._folder / ROUTING_FILE).read_bytes())
            except FileNotFoundError:
                return Routing()
        if isinstance(routing, str):
            raise PolylogitError(
                f"{self._address}/{ROUTING_FILE} is not valid: {routing}", code="cannot_read"
            )
        return routing

    def check(self, routing: Routing) -> list[str]:
        """Refuse a routing that a server could not follow. Otherwise return warnings for its author."""
        canary_and_shadow = [version for role, version in routing.named.items() if role != "live"]
        if routing.live in canary_and_shadow:
            raise PolylogitError(
                f"version {routing.live} cannot be both live and a canary or shadow.",
                code="conflicting_options",
            )
        others = [version for version in self._files if version not in canary_and_shadow]
        notes = []
        if routing.live:
            live = self._load(routing.live)
        elif others:
            live = self._load(others[-1])
            notes.append(f"warning: with no --live, the highest other version is live: now {live.version}.")
        else:
            raise PolylogitError("no version is left to be live.", code="conflicting_options")
        for version in canary_and_shadow:
            if difference := differences(self._load(version), live):
                notes.append(f"warning: version {version} differs from the live one: {difference}.")
        return notes

    def _load(self, version: str) -> ServedModel:
        if version not in self._files:
            raise ModelFileError(
                f"{self._address} has no version {version}. It has {listed(map(int, self._files))}.",
                code="no_such_file",
            )
        with _failing_as("cannot_read", f"version {version} of {self._address}"):
            content = self._files[version].read_bytes()
        try:
            return ServedModel(self._folder.name, version, content, "cpu", threads=1)
        except ModelFileError as error:
            raise ModelFileError(
                f"cannot load version {version} of {self._address}: ", *error.parts, code=error.code
            ) from None


@contextmanager
def _failing_as(code: str, what: str) -> Iterator[None]:
    """Turn an OSError into an error with that code, such as `cannot_read`, whose words start the message."""
    try:
        yield
    except OSError as error:
        raise PolylogitError(f"{code.replace('_', ' ')} {what}: {error.strerror}", code=code) from None
