"""Archives, folders and further formats are read, or refused as what they are."""

import gzip
import io
import json
import pickle
import sqlite3
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from polylogit.data.formats import Expected
from polylogit.data.opening import open_contents
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError
from tests.support.pictures import encoded, write_files

COLUMNS = {"x": [1.5, 2.5, 4], "y": ["a", "é", "a"]}
FRAME = pd.DataFrame(COLUMNS)
CSV = FRAME.to_csv(index=False).encode()


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(stream):
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        member = tarfile.TarInfo("rows.csv")
        member.size = len(CSV)
        archive.addfile(member, io.BytesIO(CSV))


def database():
    connection = sqlite3.connect(":memory:")
    FRAME.to_sql("rows", connection)
    content = connection.serialize()
    connection.close()
    return content


READ = {
    "JSON array": lambda: FRAME.to_json(orient="records").encode(),
    "indented JSON, compressed": lambda: gzip.compress(FRAME.to_json(orient="records", indent=2).encode()),
    "zip from macOS": lambda: zipped({"d/": "", "d/rows.csv": CSV, "__MACOSX/d/._rows.csv": "\0"}),
    "zip of Parquet": lambda: zipped({"rows.parquet": saved(FRAME.to_parquet)}),
    "zstd": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "Feather": lambda: saved(FRAME.to_feather),
}
REFUSED = {
    "a Stata file.*read_stata": lambda: saved(FRAME.to_stata),
    "a tar archive": lambda: saved(tarred),
    "a Python pickle": lambda: pickle.dumps(FRAME),
    "an SQLite database": database,
    "an ARFF file": lambda: b"% iris\n@RELATION iris\n@attribute x real\n@data\n1\n",
    "fastText": lambda: b"__label__a one two\n__label__b three\n",
    "a web page": lambda: FRAME.to_html().encode(),
    "type gif": lambda: b"GIF89a" + bytes(range(256)),
    "binary file of an unknown format": lambda: np.random.default_rng(0).bytes(5000),
    "zip archive of 2 files": lambda: zipped({"a.csv": CSV, "b.csv": CSV}),
    "whole table inside it.*orient='records'": lambda: FRAME.to_json().encode(),
    "damaged or cut short": lambda: pa.compress(CSV * 100, "zstd", asbytes=True)[:-5],
}


@pytest.mark.parametrize("kind", READ)
def test_it_reads_as_the_plain_file(read, kind):
    assert read(READ[kind]()) == COLUMNS


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_format_and_not_the_encoding(read, cause):
    with pytest.raises(DataError, match=cause) as refusal:
        read(REFUSED[cause]())
    assert "encoding=" not in str(refusal.value)


@given(st.lists(st.text('a{}[],"\\\né', max_size=300), min_size=2, max_size=9), st.sampled_from([None, 1]))
def test_a_json_array_may_be_cut_into_pieces_anywhere(read, texts, indent):
    records = [{"n": at, "t": f"<{text}>"} for at, text in enumerate(texts)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polylogit.data.limits.CHUNK_BYTES", 32)
        found = read(json.dumps(records, indent=indent).encode())
    assert found == pd.DataFrame(records).to_dict("list")


def test_a_folder_may_have_subfolders_and_empty_parts(read, tmp_path):
    header, first, *rest = CSV.splitlines(keepends=True)
    parts = {"0.csv": b"", "a/1.csv": header + first, "a/2.csv": header, "b/c/3.csv": header + b"".join(rest)}
    for name, content in (parts | {"_SUCCESS": b"", "a/.1.csv.crc": b"\0\1"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(content)
    assert read(tmp_path) == COLUMNS


@pytest.mark.parametrize("suffix", ["png", "txt"])
def test_a_class_may_start_with_an_underscore(suffix, tmp_path):
    content = encoded(np.zeros((4, 4), np.uint8)) if suffix == "png" else b"some words"
    folders = ["cat", "cat/more", "_background", "_background/more", "_background/.cache", "__MACOSX/cat"]
    write_files(tmp_path, {f"{folder}/1.{suffix}": content for folder in folders})
    [opened], files = open_contents(tmp_path, ReadOptions(), Expected([]))
    assert len(files) == 4
    [block] = opened.parts[0]()
    assert block.columns[2].to_pylist() == ["cat", "cat", "_background", "_background"]


def test_a_folder_for_each_class_is_named_as_such(read, tmp_path):
    for name, text in {"ham": "see you at noon", "spam": "win a big prize now"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(text)
    with pytest.raises(DataError, match=r"folders 'ham', 'spam' are classes, .* leave out label="):
        open_source(tmp_path, ReadOptions(), Expected(["label"]))


def draw_pictures(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(folder / name)


def test_a_drives_thumbnails_are_no_examples(tmp_path):
    draw_pictures(tmp_path, ["cat/1.png", "dog/1.png", "dog/@eaDir/1.png/THUMB_S.jpg"])
    assert len(open_source(tmp_path, ReadOptions()).files) == 2


def test_a_folder_around_the_classes_folders_is_named(tmp_path):
    draw_pictures(tmp_path, ["pets/cat/1.png", "pets/dog/1.png"])
    with pytest.raises(DataError, match=r"only one class, the folder 'pets'.* give '") as refusal:
        open_source(tmp_path, ReadOptions())
    assert refusal.value.code == "one_class"


def test_a_linked_folder_is_read_once_and_a_subfolder_beside_data_is_named(read, tmp_path):
    for folder in "data", "elsewhere":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "rows.csv").write_bytes(CSV)
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert read(tmp_path / "data")["x"] == COLUMNS["x"] * 2
    (warning,) = open_source(tmp_path / "data", ReadOptions()).warnings
    assert "subfolders are read too" in str(warning)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32-be", "cp1252"])
def test_text_in_another_encoding_is_not_called_binary(read, encoding):
    with pytest.raises(DataError, match="encoding="):
        read(CSV.decode().encode(encoding))
