"""An onnxruntime session on a chosen device, fed with encoded rows."""

import os
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from polylogit.errors import ModelFileError, PolylogitError
from polylogit.features.encoder import Features
from polylogit.table import Array, Sparse

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
import onnxruntime as ort

Device: TypeAlias = Literal["cpu", "cuda", "auto"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MOST_GATHERED = 1 << 22  # weights gathered by one run of a sparse graph, which bounds its memory


def check_device(device: Device) -> None:
    """Refuse a device that this installation cannot use, whatever the model."""
    if device not in ("cpu", "cuda", "auto"):
        raise PolylogitError(f"the device is cpu, cuda or auto, not {device!r}")
    if device == "cuda" and CUDA not in ort.get_available_providers():
        raise PolylogitError(
            "--device cuda needs onnxruntime-gpu, and the installed onnxruntime has no CUDA provider. Run: "
            "pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )


class Session:
    """Runs a graph whose first output is the probabilities."""

    def __init__(self, content: bytes, device: Device = "cpu", threads: int = 1) -> None:
        check_device(device)
        on_gpu = device != "cpu" and CUDA in ort.get_available_providers()
        self._session = _open(content, on_gpu, threads)
        self.provider: str = self._session.get_providers()[0]
        if device == "cuda" and self.provider != CUDA:
            raise PolylogitError(
                "--device cuda: onnxruntime could not start its CUDA provider. It needs an NVIDIA GPU, its "
                "driver, and the CUDA and cuDNN libraries; a container also needs --gpus all."
            )
        self.properties: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.inputs = self._session.get_inputs()
        self.outputs = self._session.get_outputs()
        self._wanted = [self.outputs[0].name]
        self._dense_input = self.inputs[0].name if self.inputs else ""
        self.dtype = np.float64 if any(x.type == "tensor(double)" for x in self.inputs) else np.float32

    def run(self, features: Features) -> Array:
        dense = features.dense.astype(self.dtype, copy=False)
        if features.sparse is None:
            return self._run({self._dense_input: dense})
        classes = self.outputs[0].shape[1]
        probabilities = np.empty((len(dense), classes), np.float32)
        for rows, indices, values in _padded(features.sparse, classes):
            feed = {"indices": indices, "values": values.astype(self.dtype)}
            if dense.shape[1]:
                feed[self._dense_input] = dense[rows]
            probabilities[rows] = self._run(feed)
        return probabilities

    def _run(self, feed: dict[str, Array]) -> Array:
        probabilities: Array = self._session.run(self._wanted, feed)[0]
        return probabilities


def _open(content: bytes, on_gpu: bool, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures reach the user as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A graph may name side files to read. Looking for them in a place that is no folder finds none.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    providers: list[Any] = [CPU]
    if on_gpu:
        ort.preload_dlls()
        providers.insert(0, (CUDA, {"use_tf32": "0"}))  # TF32 keeps 10 bits, too few for folded scaling
    try:
        session = ort.InferenceSession(content, options, providers)
    except Exception as error:  # onnxruntime's errors share no base class
        raise ModelFileError(f"onnxruntime cannot load it: {error}") from None
    session.disable_fallback()
    return session


def _padded(sparse: Sparse, classes: int) -> Iterator[tuple[Array, Array, Array]]:
    """Groups of rows, with their indices and values padded with zeros to one length.

    Rows are grouped by length, to within a factor of two, so that a short row never pays for a long one.
    """
    lengths = np.diff(sparse.indptr)
    bands = np.ceil(np.log2(np.maximum(lengths, 32)))
    indices, values = np.append(sparse.indices, 0).astype(np.int64), np.append(sparse.values, 0)
    for band in set(bands.tolist()):
        members = np.flatnonzero(bands == band)
        places = np.arange(max(1, lengths[members].max()))
        step = max(1, MOST_GATHERED // (len(places) * classes))
        for start in range(0, len(members), step):
            rows = members[start : start + step]
            entries = np.where(places < lengths[rows, None], sparse.indptr[rows, None] + places, -1)
            yield rows, indices[entries], values[entries]
