"""Opens an onnxruntime session on the CPU or a GPU, and feeds it dense and sparse terms."""

import ctypes
import io
import logging
import os
import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from polylogit.artifact.proto import FLOAT, ModelMessage
from polylogit.errors import DeviceError, ModelFileError, Option, PolylogitError
from polylogit.transforms.featurizer import Features
from polylogit.values.table import Array, Sparse

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
import onnxruntime as ort

Device: TypeAlias = Literal["cpu", "cuda", "auto"]
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
MAX_GATHERED = 1 << 22  # weights gathered by one run of a sparse graph, which bounds its memory
MAX_PADDING = 1 << 17  # up to here, gathering weights for padding costs less than another run
DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
MIN_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version, from NVIDIA's compatibility guide
_RUN_OPTIONS = ort.RunOptions()  # the defaults, which onnxruntime would otherwise make for every run

# How onnxruntime words a fault of the GPU. It has no classes for them.
_GPU_IS_FULL = re.compile(r"out of memory|_ALLOC_FAILED|Failed to allocate memory|Available memory of \d+")
_GPU_FAULT = re.compile(r"(?:CUDA|CUBLAS|CUDNN\w*) (?:failure|error)")
# Those after which cuda.h says that the process must end, by number and by name.
_CONTEXT_IS_LOST = re.compile(
    r"CUDA failure (?:214|220|226|700|702|709|710|71[4-9]|999)\b"
    r"|cudaError(?:Illegal|LaunchFailure|LaunchTimeout|Assert|ECCUncorrectable|NvlinkUncorrectable|Contained"
    r"|ContextIsDestroyed|HardwareStack|Misaligned|InvalidAddressSpace|InvalidPc|Unknown)"
)

gpu_lost = threading.Event()
"""Set once CUDA has failed in a way that lasts until this process ends."""


@cache
def check_device(device: Device) -> str:
    """Return the execution provider for `device`, or raise an error that says why it cannot be used."""
    if device not in ("cpu", "cuda", "auto"):
        raise PolylogitError(f"the device is cpu, cuda or auto, not {device!r}")
    if device == "cpu":
        return CPU
    problem = _missing_for_cuda() or _cuda_failure()
    if device == "auto":  # logged as a warning, the lowest level that shows with logging not set up
        choice = f"the CPU, since {problem}" if problem else "CUDA"
        logging.getLogger("polylogit").warning("--device auto chose %s", choice)
    elif problem:
        raise PolylogitError(
            Option("device", "cuda"), f" cannot be used: {problem}", code="device_unavailable"
        )
    return CPU if problem else CUDA


def may_use_cuda(device: Device) -> bool:
    """Guess whether CUDA will be used, without starting it, since a process cannot fork after that."""
    return device == "cuda" or (device == "auto" and not isinstance(_load_driver(), str))


def _load_driver() -> ctypes.CDLL | str:
    """Return NVIDIA's driver library, or else a message that says what is missing."""
    if CUDA not in ort.get_available_providers():
        return "this onnxruntime has no CUDA provider. `polylogit install-cuda` swaps in onnxruntime-gpu."
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        return f"there is no NVIDIA driver ({DRIVER}). It needs an NVIDIA GPU, and a container --gpus all."


def _missing_for_cuda() -> str | None:
    """Say what CUDA lacks, as far as can be told before gigabytes of libraries are loaded."""
    driver = _load_driver()
    if isinstance(driver, str):
        return driver
    if status := driver.cuInit(0):
        return f"the NVIDIA driver has no usable GPU (CUDA error {status}). See nvidia-smi."
    return _outdated_driver(driver)


def _outdated_driver(driver: ctypes.CDLL) -> str | None:
    """Say why the driver is too old for the CUDA that onnxruntime was built with, if it is."""
    needed = ort.cuda_version.partition(".")[0]
    version = ctypes.c_int()  # of the newest CUDA that the driver runs, as 1000 × major + 10 × minor
    if needed not in MIN_DRIVERS or driver.cuDriverGetVersion(ctypes.pointer(version)):
        return None  # the trial run will tell
    major, minor = divmod(version.value // 10, 100)
    if major >= int(needed):
        return None
    return (
        f"onnxruntime's CUDA {needed} needs NVIDIA driver {MIN_DRIVERS[needed]} or later, "
        f"and this driver runs only up to CUDA {major}.{minor}. Upgrade the driver."
    )


def _cuda_failure() -> str | None:
    """Run a small graph on the GPU, and say why it failed, if it did."""
    with redirect_stdout(io.StringIO()) as printed:  # it prints its failures, where predictions may be going
        ort.preload_dlls()
    try:
        session = _open(_probe(), CUDA, 1)
        session.run(None, {"x": np.eye(2, dtype=np.float32)})
    except Exception as error:
        return f"onnxruntime could not start CUDA: {error} {printed.getvalue()}".strip()
    return None


def _probe() -> bytes:
    """Return a graph of Softmax(x @ x), which tells a faulty installation from a faulty model file."""
    model = ModelMessage(ir_version=7)
    model.opset_import.add(version=13)
    graph = model.graph
    graph.input.add(name=b"x").type.tensor_type.elem_type = FLOAT
    graph.node.add(op_type=b"MatMul", input=[b"x", b"x"], output=[b"z"])
    graph.node.add(op_type=b"Softmax", input=[b"z"], output=[b"p"])
    graph.output.add(name=b"p").type.tensor_type.elem_type = FLOAT
    content: bytes = model.SerializeToString()
    return content


class Session:
    """Runs a graph whose first output is the probabilities."""

    def __init__(self, content: bytes, device: Device = "cpu", threads: int = 1) -> None:
        self.provider = check_device(device)
        try:
            self._session = _open(content, self.provider, threads)
            inputs = self._session.get_inputs()
            output = self._session.get_outputs()[0]
            self._output_names = [output.name]
            self._output_shape = output.shape
            self._dense_input = inputs[0].name if inputs else ""
        except Exception as error:  # onnxruntime's errors share no base class
            self._raise_if_gpu_fault(error)
            raise ModelFileError(f"onnxruntime cannot load it: {error}") from None
        self.dtype = np.float64 if any(x.type == "tensor(double)" for x in inputs) else np.float32

    def run(self, features: Features) -> Array:
        """Return the probabilities, float32 [N, classes]."""
        dense = features.dense.astype(self.dtype, copy=False)
        if features.sparse is None:
            return self._run({self._dense_input: dense})
        classes = self._output_shape[1]
        probabilities = np.empty((len(dense), classes), np.float32)
        for rows, feed in _padded_feeds(features.sparse, classes, self.dtype):
            if dense.shape[1]:
                feed[self._dense_input] = dense[rows]
            probabilities[rows] = self._run(feed)
        return probabilities

    def outputs(self, feed: dict[str, Array]) -> list[Array]:
        """Return all the graph's outputs for these inputs."""
        try:
            outputs: list[Array] = self._session.run(None, feed, _RUN_OPTIONS)
        except Exception as error:
            self._raise_if_gpu_fault(error)
            message = str(error).rpartition("Status Message: ")[2].strip()
            raise PolylogitError(message, code="graph_failed") from None
        return outputs

    def _run(self, feed: dict[str, Array]) -> Array:
        try:
            probabilities: Array = self._session.run(self._output_names, feed, _RUN_OPTIONS)[0]
        except Exception as error:
            self._raise_if_gpu_fault(error)
            raise
        return probabilities

    def _raise_if_gpu_fault(self, error: Exception) -> None:
        """Raise `DeviceError` if the fault is the GPU's."""
        if self.provider != CUDA:
            return
        text = str(error)
        if _CONTEXT_IS_LOST.search(text):
            gpu_lost.set()
        if not gpu_lost.is_set() and _GPU_IS_FULL.search(text):
            raise DeviceError("the GPU is out of memory") from None
        fault = _GPU_FAULT.search(text)
        if fault or gpu_lost.is_set():
            start = fault.start() if fault else 0
            cause = text[start:].partition(" ; ")[0]  # the host's name follows
            raise DeviceError(f"the GPU failed: {cause}") from None


def _open(content: bytes, provider: str, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures reach the user as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A graph may name side files to read. Looking for them in a path that is no folder finds none.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    settings = {"use_tf32": "0"} if provider == CUDA else {}  # TF32 keeps 10 bits, too few for folded scaling
    session = ort.InferenceSession(content, options, [(provider, settings)], enable_fallback=0)
    if session.get_providers()[0] != provider:  # it goes on without a provider whose libraries do not load
        raise PolylogitError(
            f"{provider} did not load its libraries, which `polylogit install-cuda` adds.",
            code="device_unavailable",
        )
    return session


def _padded_feeds(
    sparse: Sparse, classes: int, dtype: type
) -> Iterator[tuple[Array | slice, dict[str, Array]]]:
    """Yield the rows of each run and the graph's inputs for them, padded with zeros to one length."""
    lengths = sparse.lengths
    entries = len(sparse.values)
    width = int(lengths[lengths.argmax()]) if entries else 1  # `max` takes longer to call
    groups: Iterable[tuple[Array | slice, int]] = [(slice(None), width)]
    if len(lengths) * width * classes > min(MAX_GATHERED, entries * classes + MAX_PADDING):
        groups = _groups_by_length(lengths, classes)
    elif len(lengths) * width == entries:  # as with one row, or with curves and pairs alone
        indices = sparse.indices.astype(np.int64, copy=False).reshape(-1, width)
        values: Array = sparse.values.astype(dtype, copy=False).reshape(-1, width)
        yield slice(None), {"indices": indices, "values": values}
        return
    # Padding reads the zero that is appended here.
    indices = np.concatenate([sparse.indices, [0]], dtype=np.int64)
    values = np.concatenate([sparse.values, [0]], dtype=dtype)
    for rows, width in groups:
        positions = sparse.indptr[:-1][rows, None] + np.arange(width)
        np.putmask(positions, positions >= sparse.indptr[1:][rows, None], entries)
        yield rows, {"indices": indices[positions], "values": values[positions]}


def _groups_by_length(lengths: Array, classes: int) -> Iterator[tuple[Array, int]]:
    """Yield the rows to run together and the length to pad them to, from the longest down.

    Rows of under half that length wait for the next run, unless they are too few to be worth one.
    """
    order = lengths.argsort()
    ascending = lengths[order].tolist()
    stop = len(order)
    while stop:
        width = max(1, ascending[stop - 1])
        start = bisect_left(ascending, width // 2, hi=stop)
        if start * width * classes <= MAX_PADDING:
            start = 0
        start = max(start, stop - max(1, MAX_GATHERED // (width * classes)))
        yield order[start:stop], width
        stop = start
