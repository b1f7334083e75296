"""One loaded version of a model."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

from polylogit.artifact.session import CPU, Device
from polylogit.metrics.drift import monitor_of
from polylogit.runtime.predictor import Predictor
from polylogit.schema.labels import ClassFinder, Label, class_name
from polylogit_service.models.costs import measure_costs
from polylogit_service.reply_size import ReplySize

# A name and a version. In a request, None stands for the default.
ModelKey = tuple[str | None, str | None]

# Smaller models gain nothing from threads, and hundreds of them must not each start a pool.
THREADED_BYTES = 1 << 20


class Derived(dict[Callable[[Predictor], Any], Any]):
    """`derived[make]` is `make(predictor)`, worked out once and kept for as long as the model is."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __missing__(self, make: Callable[[Predictor], Any]) -> Any:
        self[make] = made = make(self._predictor)
        return made


class ServedModel:
    """Loaded, checked and warmed, and never changed: a new file makes a new one."""

    def __init__(self, name: str, version: str, content: bytes, device: Device, threads: int) -> None:
        self.name = name
        self.version = version
        self.key = (name, version)
        self.threads = threads if len(content) >= THREADED_BYTES else 1
        self.predictor = predictor = Predictor(content, device=device, threads=self.threads)
        self.device = device
        self.digest = predictor.digest
        self.on_gpu = predictor.provider != CPU
        self.schema = predictor.schema
        self.derived = Derived(predictor)
        self.classes = predictor.labels
        self.class_names: dict[Label, str] = {label: class_name(label) for label in predictor.classes}
        self.class_finder = ClassFinder(predictor.classes)
        self.classes_json = orjson.Fragment(orjson.dumps(predictor.classes))
        self.reply_size = ReplySize(predictor.classes, predictor.schema, predictor.metadata.pair_names)
        self.drift_monitor = monitor_of(predictor.metadata, predictor.encoder)
        self.costs = measure_costs(predictor)
        self.loaded_at = datetime.now(UTC)

    @property
    def has_read_weights(self) -> bool:
        """The first explanation reads them from the file, which takes a while."""
        return "explainer" in vars(self.predictor)
