"""Every entry point to a model. Each takes `Cell`s by column, and gives an `Outcome`."""

import csv
import io
import json
import re
import signal
import struct
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from polylogit import Model, PolylogitError
from polylogit_service import Client
from polylogit_service.cli import app
from tests.support.servers import Server

VERTEX_ROUTE = "/vertex"
_LOCATION = re.compile(r"(?:row|line) (\d+), column '(\w+)'")


class Cell(NamedTuple):
    value: Any  # as a program holds it
    text: str  # as a file has it


class Outcome(NamedTuple):
    """The answers, with the columns that had an unseen level, or else the row and column of the fault."""

    probabilities: Any = None
    unseen: frozenset = frozenset()
    fault: tuple | None = None


class Unsendable(Exception):
    """The format has no way to hold these cells."""


def values(table):
    return {name: [cell.value for cell in cells] for name, cells in table.items()}


def texts(table):
    return {name: [cell.text for cell in cells] for name, cells in table.items()}


def lists(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


def records(table):
    return [dict(zip(table, row, strict=True)) for row in lists(values(table))]


def shouted_records(table):
    """With the keys in another order and case, and one more."""
    return [{name.upper(): row[name] for name in reversed(row)} | {"more": [1]} for row in records(table)]


def csv_text(table, header=True):
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(table.keys())
    writer.writerows(lists(texts(table)))
    return text.getvalue()


def fault_in(message, first_row=0):
    """`first_row` is the number that the message would give to the first row."""
    location = _LOCATION.search(message)
    assert location, f"this names no cell: {message}"
    return Outcome(fault=(int(location[1]) - first_row, location[2]))


def called(function, first_row):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            probabilities = function()
        except PolylogitError as error:
            return fault_in(str(error), first_row)
    return Outcome(probabilities, frozenset(_LOCATION.search(str(each.message))[2] for each in caught))


def tensor_bytes(cells, datatype):
    if datatype == "BOOL":
        return np.array(cells, bool).tobytes()
    if datatype == "FP64":
        return np.array(cells, "<f8").tobytes()
    encoded = [(cell or "").encode() for cell in cells]
    return b"".join(struct.pack("<I", len(each)) + each for each in encoded)


def tensor(name, cells, binary):
    """A tensor's description and any bytes that follow the JSON, in the datatype that suits its values."""
    present = [cell for cell in cells if cell is not None]
    width = max((len(cell) for cell in present if isinstance(cell, list)), default=0)
    if name == "taste":
        width = width or 2
        if any(len(cell) != width for cell in present):
            raise Unsendable
        cells = [value for cell in cells for value in cell or [None] * width]
        present = [cell for cell in cells if cell is not None]
    kinds = {type(cell) for cell in present}
    if kinds == {bool} and not (binary and None in cells):
        datatype = "BOOL"
    elif kinds <= {int, float}:
        datatype = "FP64"
    elif kinds == {str} and name not in ("size", "price"):
        datatype = "BYTES"
    else:
        raise Unsendable
    shape = [len(cells) // (width or 1), width or 1]
    described = {"name": name, "datatype": datatype, "shape": shape}
    if not binary:
        return described | {"data": cells}, b""
    content = tensor_bytes(cells, datatype)
    return described | {"parameters": {"binary_data_size": len(content)}}, content


@dataclass
class EntryPoints:
    file: Path
    model: Model
    client: Client
    server: Server

    def all(self):
        """Each entry point by its name, as a function of a table and `strict`."""
        entry_points = {}
        for who, classifier in (("Model", self.model), ("Client", self.client)):
            forms = {
                "records": records,
                "shouted records": shouted_records,
                "lists": lambda table: lists(values(table)),
                "columns": values,
            }
            for name, form in forms.items():
                entry_points[f"{who}, {name}"] = partial(self.python, classifier, form)
            entry_points[f"{who}, frame"] = partial(self.read, classifier, self.frame, 1)
            entry_points[f"{who}, frame of text"] = partial(self.read, classifier, self.frame_of_text, 1)
            entry_points[f"{who}, path"] = partial(self.read, classifier, self.path, 2)
        entry_points["command"] = self.command
        v1 = f"/v1/models/{self.file.stem}:predict"
        bodies = {
            "/predict": ("/predict", lambda table: {"instances": records(table)}),
            "V1 instances": (v1, lambda table: {"instances": lists(values(table))}),
            "V1 inputs": (v1, lambda table: {"inputs": values(table)}),
            "Vertex AI": (VERTEX_ROUTE, lambda table: {"instances": records(table)}),
            "MLflow records": ("/invocations", lambda table: {"dataframe_records": records(table)}),
            "MLflow split": (
                "/invocations",
                lambda table: {"dataframe_split": {"columns": list(table), "data": lists(values(table))}},
            ),
        }
        for name, (path, body) in bodies.items():
            entry_points[name] = partial(self.json, path, body)
        entry_points["CSV"] = partial(self.text, "/predict", "text/csv", csv_text)
        entry_points["SageMaker CSV"] = partial(
            self.text, "/invocations", "text/csv", partial(csv_text, header=False)
        )
        entry_points["SageMaker JSON Lines"] = partial(
            self.text, "/invocations", "application/jsonl", lambda t: "\n".join(map(json.dumps, records(t)))
        )
        entry_points["V2"] = partial(self.v2, False)
        entry_points["V2 binary"] = partial(self.v2, True)
        return entry_points

    def python(self, classifier, form, table, strict):
        return called(lambda: classifier.predict_proba(form(table), strict=strict), 0)

    def read(self, classifier, form, first_row, table, strict):
        return called(lambda: classifier.predict_proba(form(table), strict=strict), first_row)

    def frame(self, table):
        if {str, float} <= set(map(type, values(table)["size"])):
            # A word makes it a column of text, in which the numbers have the other decimal separator.
            raise Unsendable
        return pd.DataFrame(values(table))

    def frame_of_text(self, table):
        return pd.DataFrame(texts(table))

    def path(self, table):
        path = self.file.with_name(".rows.csv")
        path.write_text(csv_text(table), "utf-8", newline="")
        return path

    def command(self, table, strict):
        out = self.file.with_name(".answers.csv")
        line = ["predict", str(self.file), str(self.path(table)), "--out", str(out)]
        if strict:
            line.append("--strict")

        def run():
            handler = signal.getsignal(signal.SIGTERM)
            try:
                CliRunner().invoke(app, line, catch_exceptions=False)
            finally:
                signal.signal(signal.SIGTERM, handler)
            return pd.read_csv(out).drop(columns="label").to_numpy()

        return called(run, 2)

    def json(self, path, body, table, strict):
        return self.text(path, "application/json", lambda table: json.dumps(body(table)), table, strict)

    def text(self, path, media_type, body, table, strict):
        reply = self.post(path, body(table).encode(), {"content-type": media_type}, strict)
        if "error" in reply:
            return fault_in(reply["error"])
        [probabilities] = [reply[key] for key in ("probabilities", "predictions", "outputs") if key in reply]
        return Outcome(probabilities, frozenset(each["column"] for each in reply.get("warnings", ())))

    def v2(self, binary, table, strict):
        inputs, contents = zip(*(tensor(*column, binary) for column in values(table).items()), strict=True)
        description = json.dumps({"inputs": inputs}).encode()
        headers = {"inference-header-content-length": str(len(description))}
        reply = self.post(
            f"/v2/models/{self.file.stem}/infer", description + b"".join(contents), headers, strict
        )
        if "error" in reply:
            return fault_in(reply["error"])
        output = reply["outputs"][0]
        found = json.loads(reply.get("parameters", {}).get("warnings", "[]"))
        return Outcome(
            np.reshape(output["data"], output["shape"]), frozenset(each["column"] for each in found)
        )

    def post(self, path, content, headers, strict):
        response = self.server.http.post(path, content=content, headers=headers, params={"strict": strict})
        assert response.status_code in (200, 422), response.text
        return response.json()
