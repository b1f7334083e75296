"""`Model`: a trained model, for Python programs."""

import inspect
import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from polylogit.artifact.model_file import is_exported
from polylogit.artifact.rule_change import with_rule
from polylogit.artifact.session import Device
from polylogit.artifact.training_info import TrainingMetrics
from polylogit.data.declared_options import method_of
from polylogit.errors import PolylogitError, listed, refuse_unknown_options
from polylogit.runtime.classifier import Classifier, OutputName
from polylogit.runtime.predict_options import PredictOptions
from polylogit.runtime.prediction import Prediction, predict_rows
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import WarningCounts, count_warnings
from polylogit.schema.batches import needs_reader
from polylogit.schema.decision import check_rule, costs_of
from polylogit.schema.labels import Classes, Label
from polylogit.scoring.evaluate_options import EvaluateOptions
from polylogit.system.files import MODEL_FILE, replacing
from polylogit.system.machine import cpu_count
from polylogit.transforms.splines import describe_splines

if TYPE_CHECKING:
    from polylogit.exporting import Exported


class Model(Classifier):
    """A trained model, which predicts exactly as the service does.

    `polylogit.train` returns one, and `Model.load` opens one from its file. The methods that predict take
    their rows as a path, a data frame, an array, a dict of columns, or a list of records or of lists. A model
    of pictures takes a folder, or a list of paths, of bytes or of Pillow's images.
    """

    _metrics: TrainingMetrics | None = None  # from `train`, with the segments that the file does not keep

    def __init__(self, predictor: Predictor, metrics: TrainingMetrics | None = None) -> None:
        self.predictor = predictor
        self._metrics = metrics

    def __repr__(self) -> str:
        metadata = self.predictor.metadata
        columns = [field.name for field in self.predictor.schema.used]
        facts = [f"classes [{listed(self.classes, 5)}]", f"columns [{listed(columns, 5)}]"]
        if metadata.grids:
            facts.append(describe_splines(metadata.grids))
        if metadata.rule is not None:
            rule = "costs" if metadata.costs else f"threshold {metadata.threshold:g}"
            facts.append(rule)
        held_out = metadata.metrics.get("validation")
        if held_out and held_out["accuracy"] is not None:
            facts.append(f"validation accuracy {held_out['accuracy']:.1%}")
        return f"<polylogit.Model: {', '.join(facts)}>"

    def _repr_html_(self) -> str:
        """Return the summary that a notebook shows."""
        from polylogit.report.model_report import notebook_html  # with Matplotlib, which loads slowly

        return notebook_html(self.predictor, self.metrics)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: Device = "cpu") -> Self:
        """Open a model file, from a path or from an object store's URL.

        `device` is where it runs: "cpu", "cuda", or "auto" for a GPU if there is one.
        """
        return cls(Predictor.load(path, device, cpu_count()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one `.onnx` file. If that fails, any file at `path` stays as it was."""
        with replacing(path, MODEL_FILE) as temporary:
            temporary.write_bytes(self.predictor.content)

    def export(self, path: str | os.PathLike[str]) -> "Exported":
        """Write a standalone graph, which any ONNX runtime can score from the raw columns.

        The graph is checked against this model first, and a model that no graph can match is refused. The
        result describes the graph's `inputs` and `outputs`, the `opset` that it needs, and any of polylogit's
        rules that it leaves out.
        """
        from polylogit.exporting import export  # with the onnx package, which loads slowly

        content, exported = export(self.predictor)
        with replacing(path, MODEL_FILE) as temporary:
            temporary.write_bytes(content)
        return exported

    def decide(self, *, threshold: float | None = None, cost: Mapping[Any, float] | None = None) -> "Model":
        """Return a copy that chooses its labels by another rule. The probabilities stay the same.

        With a `threshold`, the second of two classes wins at or above that probability. `cost` is a dict of
        what it costs to miss a row of each class, where any other costs 1. With neither, the likeliest class
        wins.
        """
        predictor = self.predictor
        if predictor.is_foreign:
            raise PolylogitError(
                "This model is from another trainer, and its file has no place for a rule. "
                "Give a threshold with each prediction.",
                code="unsupported_by_model",
            )
        costs = costs_of(self.classes, cost)
        check_rule(threshold, costs, len(self.classes))
        threshold = None if threshold is None else float(threshold)
        decided = predictor.reopened(with_rule(predictor.content, predictor.metadata, threshold, costs))
        if is_exported(predictor.content):  # whose own graph gives the label
            from polylogit.exporting.label_nodes import with_label_rule

            decided = predictor.reopened(with_label_rule(predictor.content, decided.metadata))
        return Model(decided)

    @method_of(EvaluateOptions)
    def evaluate(self, data: Any, label: Any = None, **keywords: Any) -> dict[str, Any]:
        """Score the model on labelled rows, and measure their drift from the training rows.

        Parameters
        ----------
        {parameters}

        Returns
        -------
        dict
            What `polylogit evaluate --json` prints.
        """
        from polylogit.scoring.assessment import assess  # imported late, since predicting needs no reader

        refuse_unknown_options("evaluate", keywords, list(inspect.signature(self.evaluate).parameters))
        options = EvaluateOptions(data, label, **keywords)
        baseline = options.baseline
        if baseline is not None and not isinstance(baseline, Model):
            baseline = Model.load(baseline)
        return assess(self.predictor, None if baseline is None else baseline.predictor, options).document()

    def coefficients(self, reference: Label | None = None) -> list[dict[str, Any]]:
        """Return a record for each class and term, ready for `pandas.DataFrame`.

        Each has the `class`, the `term` and its `estimate`, in the column's own units. A model that was
        trained with `alpha=0` also has standard errors and tests. With `reference`, the estimates are
        log-odds against that class. These are the `coefficients` of `polylogit inspect --json`.
        """
        from polylogit.runtime.inspection import Inspection  # which predicting does not need

        return Inspection(self.predictor, reference).records()

    def importance(self) -> list[dict[str, Any]]:
        """Return a record for each column and pair, the most important first.

        Importance is the mean absolute contribution to the log-odds. These are the `importance` of `polylogit
        inspect --json`.
        """
        from polylogit.runtime.inspection import importance_records

        return importance_records(self.predictor.metadata)

    @property
    def classes(self) -> Classes:
        """The labels, in the order of `predict_proba`'s columns."""
        return self.predictor.classes

    @property
    def metrics(self) -> TrainingMetrics:
        """The metrics from training, as `polylogit train --json` prints them."""
        return self._metrics or self.predictor.metadata.metrics

    def _predict_chunks(
        self, rows: Any, options: PredictOptions, part: OutputName
    ) -> tuple[list[Any], WarningCounts]:
        pick = partial(self._pick, part)
        if not needs_reader(rows, takes_pictures=self.predictor.schema.picture is not None):
            prediction = predict_rows(self.predictor, rows, options)
            return [pick(prediction)], count_warnings(prediction.inputs.warnings)
        # Imported late, since arrays and records need no reader.
        from polylogit.data.inputs import ModelInput
        from polylogit.scoring.chunk_predictor import ChunkPredictor

        chunk_predictor = ChunkPredictor(self.predictor, options)
        model_input = ModelInput(self.predictor.schema, rows)
        pieces = list(chunk_predictor.of(model_input, lambda prediction, _: pick(prediction)))
        return pieces, chunk_predictor.warnings

    def _pick(self, part: OutputName, prediction: Prediction) -> Any:
        if part == "probabilities":
            return prediction.probabilities
        if part == "labels":
            return np.array(self.classes)[prediction.chosen]
        return prediction.extras(self.predictor.labels)[part]
