"""One loaded version of a model."""

from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple, Self

import orjson

from polylogit.artifact.bundled_encoder import BundledEncoder, split_encoder
from polylogit.artifact.session import Device
from polylogit.metrics.drift import monitor_of
from polylogit.runtime.predictor import Predictor
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.labels import ClassFinder, class_name
from polylogit.schema.picture_schema import PictureSchema
from polylogit_service.models.timing import embedding_seconds, measure_costs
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


class ModelContent(NamedTuple):
    """A model file, with any pretrained encoder apart, so that versions can share that."""

    digest: str  # of the whole file
    model: bytes
    encoder: BundledEncoder | None

    @classmethod
    def of(cls, file: bytes) -> Self:
        """Split a file's content."""
        return cls(sha256(file).hexdigest(), *split_encoder(file))


class ServedModel:
    """A version that has been loaded, checked and warmed up. It never changes: a new file makes a new one."""

    def __init__(
        self, name: str, version: str, content: bytes | ModelContent, device: Device, threads: int
    ) -> None:
        self.name = name
        self.version = version
        self.key = (name, version)
        if isinstance(content, bytes):
            content = ModelContent.of(content)
        self.digest, self._model, encoder = content
        size = len(self._model) + (len(encoder.graph) if encoder else 0)
        self.threads = threads if size >= THREADED_BYTES else 1
        predictor = Predictor(self._model, device, self.threads, encoder)
        self.predictor = predictor
        self.device = device
        self.schema = predictor.schema
        self.pictures = self.schema if isinstance(self.schema, PictureSchema) else None
        self.picture_size = self.pictures.picture.size if self.pictures else 0
        self.derived = Derived(predictor)
        self.classes = predictor.labels
        self.class_names = list(map(class_name, predictor.classes))
        self.class_finder = ClassFinder(predictor.classes)
        self.listed_labels_json = [orjson.dumps([label]) for label in predictor.classes]
        self.reply_size = ReplySize(predictor.classes, predictor.schema, predictor.metadata.pair_names)
        self.drift_monitor = monitor_of(predictor.metadata, predictor.featurizer)
        self.costs = measure_costs(predictor)
        self.loaded_at = datetime.now(UTC)

    def embedding_seconds(self, rows: ValidatedBatch) -> float:
        return embedding_seconds(self.predictor.embedder, self.costs.encoder, rows)

    @property
    def content(self) -> ModelContent:
        embedder = self.predictor.embedder
        return ModelContent(self.digest, self._model, embedder.bundled if embedder else None)
