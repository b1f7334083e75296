"""A loaded model file, which joins a schema, the transforms and a session. Every prediction runs here."""

import hashlib
import os
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, Self

import numpy as np

from polylogit.artifact import consistency, few_classes
from polylogit.artifact.bundled_encoder import BundledEncoder, take_encoder
from polylogit.artifact.embedder import AnyEmbedder, open_embedder
from polylogit.artifact.foreign import open_foreign, run_columns
from polylogit.artifact.metadata import KEY, Metadata
from polylogit.artifact.model_file import open_model, read_weights, stored_shape
from polylogit.artifact.proto import stored_property
from polylogit.artifact.session import CPU, Device, Session, check_device
from polylogit.errors import DeviceError, ModelFileError, PolylogitError, RowError
from polylogit.metrics.uncertainty import class_cutoffs
from polylogit.runtime.explanations import Explainer, has_means
from polylogit.runtime.range_check import RangeCheck
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.numbers import in_range
from polylogit.system.files import locate
from polylogit.transforms.base import Raw
from polylogit.values.table import Array

BLOCK_CELLS = 1 << 19  # terms or probabilities that are made at a time, so that they stay in the cache
FOREIGN_BLOCK_ROWS = 1024  # another trainer's graph may have layers far wider than its input and output


class _Loaded(NamedTuple):
    session: Session
    embedder: AnyEmbedder | None
    metadata: Metadata
    is_foreign: bool  # whether the model is from another trainer


class Predictor:
    """A loaded model file. It is checked when made, and safe to share between threads.

    `bundled` is the pretrained encoder, if that has been split from the `content`.
    """

    def __init__(
        self, content: bytes, device: Device = "cpu", threads: int = 1, bundled: BundledEncoder | None = None
    ) -> None:
        self.content = content
        self.digest = hashlib.sha256(content).hexdigest()
        loaded = _load(content, device, threads, bundled)
        self._session = loaded.session
        self.embedder = loaded.embedder
        self.metadata = loaded.metadata
        self.is_foreign = loaded.is_foreign
        self.provider = self._session.provider
        self.classes = self.metadata.classes
        self.labels = np.array(self.classes, object)
        self.set_cutoffs = lru_cache(16)(partial(class_cutoffs, self.metadata.coverage, len(self.classes)))
        self._raw_columns = [column for column in self.metadata.columns if isinstance(column, Raw)]
        has_integers = any(column.dtype.startswith("int") for column in self._raw_columns)
        self.needs_float64 = self._session.dtype is np.float64 or has_integers
        self._arguments = content, device, threads, bundled
        try:
            self.featurizer = self.metadata.featurizer()
            self.schema = self.featurizer.schema
            self.range_check = RangeCheck(self.metadata, self.schema)
            self._block_rows = self._rows_per_block()
            # One prediction proves that the graph and the metadata agree, and warms the session.
            shape = self.probabilities(self.schema.validate([self.schema.example()])).shape
        except PolylogitError as error:
            code = error.code if error.code == "missing_extra" else None
            raise ModelFileError("it cannot predict: ", *error.parts, code=code) from None
        except DeviceError:
            raise
        except Exception as error:  # a damaged file can fail anywhere in the featurizer or in onnxruntime
            raise ModelFileError(f"it cannot predict: {error}") from None
        if shape != (1, len(self.classes)):
            raise ModelFileError(f"it names {len(self.classes)} classes, and its output has shape {shape}")

    def __reduce__(self) -> tuple[type[Self], tuple[bytes, Device, int, BundledEncoder | None]]:
        """Another process opens its own session."""
        return type(self), self._arguments

    def reopened(self, content: bytes) -> Self:
        """Load other content with the same device and threads."""
        return type(self)(content, *self._arguments[1:])

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: Device = "cpu", threads: int = 1) -> Self:
        """Load a model from a path or a bucket's URL, or raise `ModelFileError`."""
        try:
            return cls(locate(path).read_bytes(), device, threads)
        except OSError as error:
            raise ModelFileError(
                f"cannot read the model {path}: {error.strerror}", code="cannot_read"
            ) from None
        except ModelFileError as error:
            raise ModelFileError(
                f"cannot load the model {path}: ", *error.parts, code=error.code, column=error.column
            ) from None

    def embedded(self, rows: ValidatedBatch) -> ValidatedBatch:
        """Return the rows with their embeddings, if the model has a pretrained encoder."""
        if self.embedder is None or rows.embedded is not None:
            return rows
        return replace(rows, embedded=self.embedder.embed_rows(rows, self.schema))

    def probabilities(self, rows: ValidatedBatch) -> Array:
        """Return the probabilities, float32 [N, classes]."""
        count = len(rows)
        step = self._block_rows
        if not count:
            return np.empty((0, len(self.classes)), np.float32)
        rows = self.embedded(rows)
        if count <= step:
            probabilities = self._run(rows)
        else:
            probabilities = np.empty((count, len(self.classes)), np.float32)
            for start in range(0, count, step):
                try:
                    probabilities[start : start + step] = self._run(rows[start : start + step])
                except RowError as error:
                    raise error.at(start + error.row) from None
        if not in_range(probabilities):
            first_bad_row = int(np.isfinite(probabilities).all(axis=1).argmin())
            raise self._overflow_error(rows, first_bad_row)
        return probabilities

    @property
    def can_explain(self) -> bool:
        return not self.is_foreign and has_means(self.metadata, self.featurizer)

    @property
    def has_explainer(self) -> bool:
        """Whether `explainer` has been built, so that using it costs no start-up time."""
        return "explainer" in vars(self)

    @cached_property
    def explainer(self) -> Explainer:
        """The explainer, which is built on first use since it holds a second copy of the weights."""
        weights = read_weights(self.content)
        if weights is None:
            raise PolylogitError(
                "explanations need the weights, and this model is from another trainer: "
                "retrain with polylogit train",
                code="unsupported_by_model",
            )
        return Explainer(self.metadata, self.featurizer, weights)

    def _rows_per_block(self) -> int:
        # Every block reads all the weights, so a large model's blocks may take a quarter of its size.
        cells = max(BLOCK_CELLS, len(self.content) // 16)
        rows = 1 + cells // max(self.featurizer.row_terms, len(self.classes))
        return min(rows, FOREIGN_BLOCK_ROWS) if self.is_foreign else rows

    def _run(self, rows: ValidatedBatch) -> Array:
        if self._raw_columns:
            return run_columns(self._session, self._raw_columns, self.schema, rows)
        return self._session.run(self.featurizer.encode(rows, self._session.dtype))

    def _overflow_error(self, rows: ValidatedBatch, row: int) -> RowError:
        if self._raw_columns:
            return RowError(
                row, None, "the model's own graph gives no probabilities for it", code="graph_failed"
            )
        sizes = np.abs(self.featurizer.encode(rows[row : row + 1]).dense[0])
        column = self.featurizer.terms[sizes.argmax()].inputs[0] if sizes.size else None
        return RowError(
            row, column, "the values are so large that the model's sums overflow float32", code="overflow"
        )


def _load(content: bytes, device: Device, threads: int, bundled: BundledEncoder | None) -> _Loaded:
    """Parse and check a model file, and open its sessions."""
    model, content = open_model(content)
    description = stored_property(model, KEY)
    if description is None:
        session, metadata = open_foreign(model, device, threads)
        return _Loaded(session, None, metadata, is_foreign=True)
    metadata = Metadata.parse(description)
    consistency.check(metadata, stored_shape(model))
    embedder = None
    if metadata.pretrained:
        embedder = open_embedder(bundled or take_encoder(model), metadata.pretrained, device, threads)
        content = model.SerializeToString()
    if check_device(device) == CPU and few_classes.rewrite_product(model):
        del model.metadata_props[:]  # the session keeps these bytes, and a vocabulary may be most of them
        content = model.SerializeToString()
    del model  # a copy of the weights, of which the session makes more
    return _Loaded(Session(content, device, threads), embedder, metadata, is_foreign=False)
