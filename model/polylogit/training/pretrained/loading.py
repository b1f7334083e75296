"""An encoder's ONNX file, with any weights that lie beside it, as one model in memory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from polylogit.errors import PolylogitError, listed, quoted

MOST_BYTES = 1_800_000_000  # an ONNX file holds 2 GiB, and the head needs some
LEAST_OPSET = 11


def load_graph(path: Path) -> onnx.ModelProto:
    _check_size([path])
    with _reading(path):
        model = onnx.load(path, load_external_data=False)
    if not model.graph.node:
        raise PolylogitError(f"{quoted(path.name)} is no whole ONNX model: it is empty")
    if any(not each.domain and each.version < LEAST_OPSET for each in model.opset_import):
        raise PolylogitError(f"its graph is older than opset {LEAST_OPSET}. Export it again.")
    files = _weight_files(model, path)
    _check_size([path, *files])
    with _reading(path), tempfile.TemporaryDirectory(prefix="polylogit-") as folder:
        for file in files:  # onnx reads no weights through a link, and a download is all links
            shutil.copy(file, folder)
        onnx.load_external_data_for_model(model, folder)
    return model


def _weight_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    names = {entry.value for entry in entries if entry.key == "location"}
    beside = {file.name: file for file in path.parent.iterdir() if file.is_file()}
    if missing := names - beside.keys():
        raise PolylogitError(f"its weights are in {listed(sorted(missing))}, and not beside {path.name}.")
    return [beside[name] for name in names]


def _check_size(files: list[Path]) -> None:
    if (size := sum(file.stat().st_size for file in files)) > MOST_BYTES:
        raise PolylogitError(
            f"it takes {size / 1e9:.1f} GB, and a model file has room for {MOST_BYTES / 1e9:g}. "
            "Choose a smaller encoder."
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # of protobuf, of onnx or of the disk
        raise PolylogitError(f"{quoted(path.name)} is no whole ONNX model: {error}") from None
