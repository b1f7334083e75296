"""Finds an encoder's files: in the user's folder or bucket, or in the cache of Hugging Face's client."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from polylogit.artifact.embedder import missing_text_extra
from polylogit.errors import PolylogitError, first_line, listed
from polylogit.rows.cache import scratch_folder
from polylogit.system.files import files_at, locate

# The float32 graph, as exporters name it. Its weights may lie in files whose names start with its own.
_USUAL_GRAPHS = ("model.onnx", "onnx/model.onnx")
_DOWNLOADED = [
    *(f"{graph}*" for graph in _USUAL_GRAPHS),
    *("config.json", "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json"),
    *("modules.json", "*Pooling/config.json", "sentence_bert_config.json"),
    "config_sentence_transformers.json",
]
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(?P<revision>\w[\w./-]*))?", re.ASCII)
_EXAMPLE = "such as Xenova/all-MiniLM-L6-v2"


class EncoderFiles(NamedTuple):
    name: str
    revision: str | None  # of a download
    folder: Path
    graph: Path

    def find(self, name: str) -> Path | None:
        """Return the file of this name that goes with the graph, if there is one."""
        paths = (self.folder / name, self.graph.with_name(name))
        return next((path for path in paths if path.is_file()), None)

    def digest(self) -> str:
        with self.graph.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def local_copy(given: str) -> Iterator[str]:
    """Yield a local path. onnx reads only from a disk, so a bucket's prefix is copied for the block."""
    prefix = locate(given)
    if isinstance(prefix, Path):
        yield given
        return
    found = {"/".join(path.parts[len(prefix.parts) :]): path for path in files_at(prefix)}
    wanted = [name for name in found if any(fnmatchcase(name, each) for each in _DOWNLOADED)]
    if not wanted:
        raise PolylogitError("it is no prefix that holds model.onnx.")
    with tempfile.TemporaryDirectory(prefix="polylogit-", dir=scratch_folder()) as scratch:
        folder = Path(scratch, prefix.name)
        for name in wanted:
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with found[name].open("rb") as stream, (folder / name).open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            except OSError as error:
                raise PolylogitError(f"cannot copy its {name}: {error.strerror}.") from None
        yield str(folder)


def find_files(given: str) -> EncoderFiles:
    folder = Path(given).expanduser()
    if given and folder.is_dir():
        folder = folder.resolve()
        root = _root_of(folder)
        name = root.name
        revision = None
    elif folder.is_file():
        raise PolylogitError("it is a file. Give the folder that holds the ONNX file and its configuration.")
    elif named := _HUB_NAME.fullmatch(given):
        name = named["name"]
        root = folder = _download(name, named["revision"])
        revision = folder.name
    else:
        raise PolylogitError(f"there is no such folder, and it is no Hugging Face name, {_EXAMPLE}.")
    return EncoderFiles(name, revision, root, _graph_in(folder))


def _root_of(folder: Path) -> Path:
    """sentence-transformers puts the graph in onnx/, and how to use it in the folder above."""
    return folder.parent if folder.name == "onnx" and (folder.parent / "modules.json").exists() else folder


def _graph_in(folder: Path) -> Path:
    for name in _USUAL_GRAPHS:
        if (folder / name).is_file():
            return folder / name
    others = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    if not others:
        raise PolylogitError(
            "it holds no ONNX file. Choose an encoder that has a model.onnx, as Xenova's on Hugging Face do. "
            "Or export one with `optimum-cli export onnx -m NAME --task feature-extraction FOLDER`."
        )
    if len(others) > 1:
        names = listed(path.name for path in others)
        raise PolylogitError(f"it holds several ONNX files: {names}. Name the one to use model.onnx.")
    return others[0]


def _download(name: str, revision: str | None) -> Path:
    """Download a model from Hugging Face. With no network, the client gives what it has cached."""
    if lack := missing_text_extra("huggingface_hub"):
        raise PolylogitError(f"there is no such folder, and a download {lack}", code="missing_extra")
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, revision=revision, allow_patterns=_DOWNLOADED))
    except Exception as error:  # of the client, of its HTTP library, or of the disk
        cause = error.__cause__ or error
        statuses = [e.response.status_code for e in (error, cause) if isinstance(e, errors.HfHubHTTPError)]
        if isinstance(error, errors.HFValidationError) or {401, 403, 404} & set(statuses):
            raise PolylogitError(
                "there is no such folder, and Hugging Face has no such model. "
                "Check the name or, for a private one, set HF_TOKEN."
            ) from None
        raise PolylogitError(
            f"there is no such folder, and it could not be downloaded ({first_line(cause)}). "
            "Check the network, or copy the model's files here and give their folder."
        ) from None
