"""One model's files, on disk or in a bucket, as `polylogit route` reads and writes them."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep

from polylogit.buckets import OBJECT_STORES, cause
from polylogit.errors import ModelFileError, PolylogitError, listed, quoted
from polylogit.files import replacing
from polylogit_service.models.bucket import Bucket
from polylogit_service.models.differences import differences
from polylogit_service.models.routing import Routing, parse_routing
from polylogit_service.models.served import ServedModel
from polylogit_service.models.store import ROUTING_FILE, Store

_CLOCK_STEP_SECONDS = 1  # of the times that S3 and Azure give their objects


def open_model_folder(address: str, versions: Iterable[str]) -> "ModelFolder":
    """NAME.onnx stands for the folder NAME beside it, which is where its routing lies.

    The `versions` are looked for even in a folder of a bucket that cannot be listed.
    """
    if re.search(r"(?:^|/)[0-9]+/model\.onnx$", address):  # which would pass for a model called `model`
        raise PolylogitError(
            f"{address} is one version's file. Give its model's folder, such as models/churn.",
            code="no_such_file",
        )
    address = address.rstrip("/").removesuffix(".onnx")
    if "://" not in address:
        return LocalFolder(address)
    if not address.startswith(OBJECT_STORES) or address.count("/") < 3:
        raise PolylogitError(
            f"{quoted(address)} is not a model's URL, such as s3://BUCKET/PREFIX/NAME. "
            f"It must start with one of {', '.join(OBJECT_STORES)}"
        )
    return BucketFolder(address, versions)


class ModelFolder(ABC):
    """`files` has where each version's file is, and `routing_file` where the routing is or would be."""

    def __init__(self, address: str, name: str, files: dict[str, str], routing_file: str) -> None:
        if not files:
            raise ModelFileError(
                f"{address} holds no VERSION/model.onnx. Give one model's folder, such as models/churn.",
                code="no_such_file",
            )
        self._address = address
        self._name = name
        self._files = dict(sorted(files.items(), key=lambda item: int(item[0])))
        self._routing_file = routing_file

    @abstractmethod
    def _read(self, file: str) -> bytes: ...

    @abstractmethod
    def write_routing(self, content: bytes) -> None:
        """In one step."""

    def read_routing(self) -> Routing:
        """With no file, it names nothing."""
        with _failing_as("cannot_read", f"{self._address}/{ROUTING_FILE}"):
            try:
                routing = parse_routing(self._read(self._routing_file))
            except FileNotFoundError:
                return Routing()
        if isinstance(routing, str):
            raise PolylogitError(
                f"{self._address}/{ROUTING_FILE} is not valid: {routing}", code="cannot_read"
            )
        return routing

    def check(self, routing: Routing) -> list[str]:
        """Refuse a routing that a server could not follow. Otherwise give what its author should know."""
        on_trial = [version for role, version in routing.named.items() if role != "live"]
        if routing.live in on_trial:
            raise PolylogitError(
                f"version {routing.live} cannot be both live and on trial.", code="conflicting_options"
            )
        others = [version for version in self._files if version not in on_trial]
        notes = []
        if routing.live:
            live = self._load(routing.live)
        elif others:
            live = self._load(others[-1])
            notes.append(f"warning: with no --live, the highest other version is live: now {live.version}.")
        else:
            raise PolylogitError("no version is left to be live.", code="conflicting_options")
        for version in on_trial:
            if found := differences(self._load(version), live):
                notes.append(f"warning: version {version} differs from the live one: {found}.")
        return notes

    def _load(self, version: str) -> ServedModel:
        if version not in self._files:
            raise ModelFileError(
                f"{self._address} has no version {version}. It has {listed(map(int, self._files))}.",
                code="no_such_file",
            )
        with _failing_as("cannot_read", f"version {version} of {self._address}"):
            content = self._read(self._files[version])
        try:
            return ServedModel(self._name, version, content, "cpu", threads=1)
        except ModelFileError as error:
            raise ModelFileError(
                f"cannot load version {version} of {self._address}: ", *error.parts, code=error.code
            ) from None


class LocalFolder(ModelFolder):
    def __init__(self, address: str) -> None:
        folder = Path(os.path.abspath(address))  # noqa: PTH100 (a link's own name is the model's)
        found = Store(folder.parent).look().files
        files = {version: str(file.path) for (name, version), file in found.items() if name == folder.name}
        super().__init__(address, folder.name, files, str(folder / ROUTING_FILE))

    def _read(self, file: str) -> bytes:
        return Path(file).read_bytes()

    def write_routing(self, content: bytes) -> None:
        with _failing_as("cannot_write", self._address):
            Path(self._routing_file).parent.mkdir(exist_ok=True)
        with replacing(self._routing_file) as draft:
            draft.write_bytes(content)


class BucketFolder(ModelFolder):
    def __init__(self, address: str, versions: Iterable[str]) -> None:
        prefix, _, name = address.rpartition("/")
        self._bucket = Bucket(prefix)
        routing_key = f"{name}/{ROUTING_FILE}"
        known_keys = [routing_key, f"{name}.onnx", *(f"{name}/{version}/model.onnx" for version in versions)]
        with _failing_as("cannot_read", address):
            keys = self._bucket.list(known_keys).objects
        self._listed_at = monotonic()
        files = {}
        for key in keys:
            if key == f"{name}.onnx":
                files["1"] = key
            elif key.startswith(f"{name}/") and key.endswith("/model.onnx"):
                files[str(int(key.split("/")[1]))] = key
        super().__init__(address, name, files, routing_key)

    def _read(self, file: str) -> bytes:
        return bytes(self._bucket.objects.get(file).bytes())

    def write_routing(self, content: bytes) -> None:
        # A server accepts a file that was replaced in place only by a routing with a later time.
        sleep(max(0, self._listed_at + _CLOCK_STEP_SECONDS - monotonic()))
        with _failing_as("cannot_write", f"{self._address}/{ROUTING_FILE}"):
            self._bucket.objects.put(self._routing_file, content)


@contextmanager
def _failing_as(code: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # obstore's errors share no base class with Python's
        raise PolylogitError(f"{code.replace('_', ' ')} {what}: {cause(error)}", code=code) from None
