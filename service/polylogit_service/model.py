"""One loaded version of a model."""

from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any

import orjson

from polylogit.artifact.session import CPU, Device
from polylogit.runtime.predictor import Predictor
from polylogit.schema.labels import ClassFinder
from polylogit_service.drift import Watch
from polylogit_service.records import RecordDecoders, record_decoders

# A name and a version. In a lookup, None stands for the default.
ModelKey = tuple[str | None, str | None]

# Smaller models gain nothing from threads, and hundreds of them must not each start a pool.
THREADED_BYTES = 1 << 20


class Model:
    """Loaded, checked and warmed, and never changed: a new file makes a new `Model`."""

    def __init__(
        self, name: str, version: str, content: bytes, device: Device, threads: int, drift_window: float
    ) -> None:
        self._arguments = (name, version, content, device, threads, drift_window)
        self.name, self.version, self.key = name, version, (name, version)
        self.predictor = Predictor(
            content, device=device, threads=threads if len(content) >= THREADED_BYTES else 1
        )
        self.watch = Watch(self.predictor, drift_window)
        self.loaded_at = datetime.now(UTC)
        self.on_gpu = self.predictor.provider != CPU
        self.headers = (("x-model-version", version), ("x-model-digest", self.predictor.digest))
        self.schema = self.predictor.schema
        self.classes = self.predictor.labels
        self.class_finder = ClassFinder(self.predictor.classes)
        self.classes_json = orjson.Fragment(orjson.dumps(self.classes.tolist()))
        by_cell = sum(not field.is_numeric for field in self.schema.used)
        # The nanoseconds, roughly, to encode a row, multiply it and write its probabilities.
        multiplications = self.predictor.encoder.dense_width * len(self.classes)
        self.row_cost = 500 + 500 * by_cell + multiplications / 10 + 100 * len(self.classes)
        # And those for a byte of records. A text costs by its length, and the other kinds by the cell.
        self.records_cost = 150 if self.predictor.encoder.sparse_width else 40

    @cached_property
    def record_decoders(self) -> RecordDecoders | None:
        return record_decoders(self.schema)

    def __reduce__(self) -> tuple[object, ...]:
        """Travel to the helper process as the file's bytes, so that it answers with this very version."""
        return _reopen, self._arguments


@lru_cache(maxsize=8)
def _reopen(*arguments: Any) -> Model:
    return Model(*arguments)
