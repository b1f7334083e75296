"""One loaded version of a model."""

from datetime import UTC, datetime

import orjson

from polylogit.artifact.session import CPU, Device
from polylogit.metrics.drift import Monitor
from polylogit.runtime.predictor import Predictor
from polylogit.schema.labels import ClassFinder
from polylogit_service.models.costs import measure_costs
from polylogit_service.reply_size import ReplySize

# A name and a version. In a request, None stands for the default.
ModelKey = tuple[str | None, str | None]

# Smaller models gain nothing from threads, and hundreds of them must not each start a pool.
THREADED_BYTES = 1 << 20


class ServedModel:
    """Loaded, checked and warmed, and never changed: a new file makes a new one."""

    def __init__(self, name: str, version: str, content: bytes, device: Device, threads: int) -> None:
        self.name = name
        self.version = version
        self.key = (name, version)
        self.threads = threads if len(content) >= THREADED_BYTES else 1
        self.predictor = predictor = Predictor(content, device=device, threads=self.threads)
        self.digest = predictor.digest
        self.on_gpu = predictor.provider != CPU
        self.schema = predictor.schema
        self.classes = predictor.labels
        self.class_finder = ClassFinder(predictor.classes)
        self.classes_json = orjson.Fragment(orjson.dumps(predictor.classes))
        self.reply_size = ReplySize(predictor.classes, predictor.schema)
        self.drift_monitor = None
        if predictor.metadata.drift is not None:
            self.drift_monitor = Monitor(predictor.metadata, predictor.encoder)
        self.costs = measure_costs(predictor)
        self.loaded_at = datetime.now(UTC)

    @property
    def has_read_weights(self) -> bool:
        """The first explanation reads them from the file, which takes a while."""
        return "explainer" in vars(self.predictor)
