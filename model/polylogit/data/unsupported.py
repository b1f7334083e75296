"""Formats that are not read: each is refused by its name, with the way to convert it."""

import codecs
import re

from polylogit.errors import DataError

START_BYTES = 8192  # enough to tell any of them

# Text in any encoding has few of these bytes. Zero is not among them, since UTF-16 is full of it.
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1e]")
_MAX_CONTROL_SHARE = 0.02

_SAVE = "Save the table as CSV or Parquet"


def _through_pandas(reader: str) -> str:
    return f"Convert it with pandas.{reader}(path).to_parquet('data.parquet')"


# What the file starts with, what it is, and the remedy. These are formats of tables that `filetype` lacks.
_BINARY = [
    (rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0", "a Stata file", _through_pandas("read_stata")),
    (rb"\$FL[23]", "an SPSS file", _through_pandas("read_spss")),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _through_pandas("read_sas")),
    (rb"ORC", "an ORC file", _through_pandas("read_orc")),
    (rb"\x80[\x02-\x05]", "a Python pickle, which is unsafe to load", _through_pandas("read_pickle")),
    (rb"RD[XA][23]\n|X\n\0", "an R data file", "Load it in R, and save it with write.csv"),
    (rb"\x89HDF", "an HDF5 file", _SAVE),
    (rb"MATLAB", "a MATLAB file", "Load it in MATLAB, and save it with writetable"),
    (rb"Obj\x01", "an Avro file", _SAVE),
    (rb"FEA1", "a Feather file of version 1", _through_pandas("read_feather")),
    (rb"SQLite format", "an SQLite database", "Export the table with sqlite3 -header -csv"),
    (rb"(?s:.{257})ustar", "a tar archive", "Unpack it with tar -xf, and give the file or the folder"),
]
_TEXT = [
    (
        r"(?:[ \t]*(?:%.*)?\n)*[ \t]*(?i:@relation)\s",
        "an ARFF file",
        "Load it with scipy.io.arff.loadarff, and save it as CSV",
    ),
    (
        r"__label__\S+ ",
        "in fastText's format",
        "Put a tab between each label and its text, and name column 1 as the label",
    ),
    (
        r"(?i:<!doctype html|<html|<table)(?!.*\t)[\s>]",
        "a web page",
        "Load its table with pandas.read_html, and save it as CSV",
    ),
    (r"<\?xml\s|<\w+>\s*<\w+[\s>](?![^\n]*[\t,])", "an XML file", _through_pandas("read_xml")),
    (r"(?:--.*\n|\s)*(?:CREATE TABLE|INSERT INTO|DROP TABLE) (?!.*\t)", "an SQL dump", _SAVE),
    (r"%PDF-", "a PDF document", _SAVE),
    (r"%%MatrixMarket", "a Matrix Market file", "Load it with scipy.io.mmread, and save it in LIBSVM format"),
    (r"version \S+git-lfs", "a Git LFS pointer, and not the data", "Fetch the data with git lfs pull"),
]


def refuse_foreign_text(name: str, start: str) -> None:
    """Refuse text that would otherwise be taken for a delimited table."""
    for pattern, kind, remedy in _TEXT:
        if re.match(pattern, start[:START_BYTES]):
            raise _refusal(name, kind, remedy)


def refuse_binary(name: str, start: bytes) -> None:
    """Refuse a file that could not be read, by its format's name. Text in any encoding passes."""
    import filetype  # only when needed, since it is slow to load

    refuse_foreign_text(name, start.decode("latin-1"))
    is_binary = len(_CONTROL.findall(start)) > _MAX_CONTROL_SHARE * (len(start) - start.count(0))
    for pattern, kind, remedy in _BINARY:
        if (is_binary or b"\0" in start) and re.match(pattern, start):
            raise _refusal(name, kind, remedy)
    if not is_binary or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return
    found = filetype.guess(start)
    if found is None:
        raise _refusal(name, "a binary file of an unknown format", _SAVE)
    remedy = "Unpack it first" if filetype.is_archive(start) else _SAVE
    raise _refusal(name, f"a file of the type {found.extension} ({found.mime})", remedy)


def _refusal(name: str, kind: str, remedy: str) -> DataError:
    return DataError(f"Cannot read {name}: it is {kind}. {remedy}.", code="unsupported_format")
