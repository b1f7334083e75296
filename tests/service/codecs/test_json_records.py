"""`decode_records` and `validate`, against dictionaries from a JSON parser that are read cell by cell."""

import json
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from polylogit.errors import RowError, quoted
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CONSTANT, UNSEEN, CategoryField, StringField, TextField, VectorField
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from polylogit.values.missing import USUAL, Missing
from polylogit_service.codecs.json_body import read_json
from polylogit_service.codecs.json_records import MAX_FIELDS, MAX_LEVELS, decode_records
from polylogit_service.errors import Unreadable
from polylogit_service.models.served_model import Derived

MAX_DEPTH = 8


def nested(depth):
    return b"[" * depth + b"]" * depth


def fields_and_cells(missing):
    """Each field, and the cells that it is usually sent."""
    many = [f"n{code}" for code in range(MAX_LEVELS + 1)]
    kinds = [
        (NumberField, {"name": "mass"}, [1, 2.5, -999, None]),
        (NumberField, {"name": "needed", "required": True}, [0, 7.25]),
        (NumberField, {"name": "flag", "flag": True}, [True, False, 1, None]),
        (NumberField, {"name": "share", "unit": "%", "span": (0.1, 0.3)}, [0.2, None]),
        (NumberField, {"name": "same", "ignored": CONSTANT}, [3]),
        (NumberField, {"name": "id", "ignored": "an identifier"}, [17, "x1"]),
        (
            CategoryField,
            {"name": "Île", "levels": ["a", "Bé"], "rare": ["r"]},
            ["a", "Bé", "r", "A", "z", None],
        ),
        (CategoryField, {"name": "code", "levels": ["1", "2", "2.50"]}, ["1", 1, 2.0, 2.5, 9, "02", None]),
        (CategoryField, {"name": "plan", "levels": ["no", "yes"]}, ["no", "YES", True, False, 0, "maybe"]),
        (CategoryField, {"name": "many", "levels": many}, ["n0", "n254", "n1000", "N5", "other"]),
        (CategoryField, {"name": "unused", "ignored": CONSTANT}, ["a", [1]]),
        (DateField, {"name": "day"}, ["2024-02-29", "2024-02-29T10:00:00Z", "29 Feb 2024", None]),
        (DateField, {"name": "digits", "format": "%Y%m%d"}, [20240229, "20240229"]),
        (VectorField, {"name": "pair", "size": 2}, [[1, 2.5], [None, 0], None]),
        (TextField, {"name": "note"}, ["some {words}", " NA ", "été", None]),
        (StringField, {"name": "raw", "known": [" a", "NA"]}, ["a", "NA", "b"]),
    ]
    return [(kind(**options, missing=missing), cells) for kind, options, cells in kinds]


ODD_CELLS = [
    *b"0 1 -0 -0.0 2.0 17.5 1e2 1e39 1e999 NaN null true false 01 1. tru [] [1] [1,true] [1,2,3] {}".split(),
    *(b"%d" % value for value in (2**53 + 1, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**38, 10**40, 10**400)),
    *(b'""', b'"NA"', b'"A "', b"\"'a'\"", b'"\\u0061"', b'"17%"', b'"-999"', b'"2023-02-29"', b'"it\'s"'),
    *(b'"\\ud800"', b'"\xff"', b'"\t"', b'"\\x"', b'"[[[[[[[[[["', b'"%b"' % (b"long\\n" * 40)),
    *(b'["a","b"]', b'{"a":{"b":[1]}}', b'{"\xff":1}', b"[1,]", b"[0,%d]" % 10**40),
    *(nested(MAX_DEPTH - 3), nested(MAX_DEPTH - 2), nested(2000)),
]


def served(fields):
    schema = Schema(fields)
    return SimpleNamespace(schema=schema, derived=Derived(SimpleNamespace(schema=schema)))


def random_record(draw, columns, oddness):
    pairs = [(field.name, json.dumps(draw.choice(cells)).encode()) for field, cells in columns]
    while pairs and draw.random() < oddness:
        name, cell = pairs.pop(draw.randrange(len(pairs)))
        odd = draw.choice(ODD_CELLS)
        pairs += draw.choice(
            [
                [],
                [(name, cell)],
                [(name, odd)],
                [(name, odd), (name, cell)],
                [(name, cell), (name, odd)],
                [(name.upper(), cell)],
                [(name.upper(), odd)],
                [(name, cell), (name.upper(), odd)],
                [(name, cell), ("more", odd)],
            ]
        )
    return b"{%b}" % b",".join(b'"%b":%b' % (name.encode(), cell) for name, cell in pairs)


def random_body(draw, columns):
    count = draw.choice([0, 1, 1, 1, 2, 3, 40])
    oddness = draw.choice([0, 0.5]) / max(count, 1)
    return b'{"instances":[%b]}' % b",".join(random_record(draw, columns, oddness) for _ in range(count))


def described(error):
    return type(error), str(error), error.code, error.row, error.column


def outcome(schema, rows):
    try:
        validated = schema.validate(rows)
    except RowError as error:
        return described(error)
    assert not (validated.complete and np.isnan(validated.numbers).any())
    codes = [[]] * len(rows) if validated.codes is None else validated.codes.tolist()
    texts = [[column[row] for column in validated.ragged] for row in range(len(rows))]
    return without_nan(validated.numbers.tolist()), codes, texts, list(map(described, validated.warnings))


def without_nan(rows):
    return [[None if math.isnan(value) else value for value in row] for row in rows]


def cell_by_cell(schema, records):
    """The outcome for records that have no fault, by each field's `read`."""
    numbers, codes, texts, warnings = [], [], [], []
    for row, record in enumerate(records):
        cells = {field.name: record[key] for key, field in schema.locate(record).items()}
        values = {kind: [] for kind in ("numeric", "date", "vector", "categorical", "text")}
        for field in schema.fields:
            cell = cells.get(field.name)
            if isinstance(field, NumberField):
                value = field.read(cell) if field.is_read else 0
                values["numeric"].append(math.nan if value in schema.missing.numbers else value)
            elif field.is_read:
                value = field.read(cell)
                of_its_kind = values.get(field.kind, values["text"])
                if field.holds_list:
                    of_its_kind.extend(value)
                else:
                    of_its_kind.append(value)
                if isinstance(field, CategoryField) and value == UNSEEN:
                    problem = f"the category {quoted(field.spell(cell))} was not seen in training"
                    warnings.append(described(RowError(row, field.name, problem, "unseen_category")))
        numbers.append(values["numeric"] + values["date"] + values["vector"])
        codes.append(values["categorical"])
        texts.append(values["text"])
    return without_nan(numbers), codes, texts, warnings


@pytest.mark.parametrize("seed", range(40))
def test_decoded_rows_are_validated_as_dictionaries_are(seed):
    draw = random.Random(seed)
    columns = fields_and_cells(draw.choice([USUAL, Missing.of(["-999", "z"])]))
    columns = draw.sample(columns, draw.choice([2, 3, 6, len(columns)]))
    if all(field.ignored for field, _ in columns):
        columns = fields_and_cells(USUAL)
    model = served([field for field, _ in columns])
    schema = model.schema
    decoded = 0
    batch = []
    for _ in range(100):
        body = random_body(draw, columns)
        try:
            rows = decode_records(body, model, MAX_DEPTH)
        except Unreadable as error:
            with pytest.raises(Unreadable, match=str(error)):
                read_json(body, MAX_DEPTH)
            continue
        if rows is None:
            continue
        decoded += 1
        document = read_json(body, MAX_DEPTH)
        assert type(rows) is list
        assert not document.has_nan
        records = json.loads(body)["instances"]
        found = outcome(schema, rows)
        assert found == outcome(schema, records) == outcome(schema, document.value["instances"]), body
        if found[0] is not RowError:
            assert found == cell_by_cell(schema, records), body

        # The rows of the last few bodies, some of which the general reader gave.
        lists = [[record.get(name) for name in schema.names] for record in records]
        if found[0] is not RowError and all(record.keys() == set(schema.names) for record in records):
            rows = draw.choice([rows, rows, rows, records, lists])
        batch.extend(zip(rows, records, strict=True))
        kept = draw.choice([3, 50])
        batch = batch[-kept:]
        assert outcome(schema, [row for row, _ in batch]) == outcome(schema, [each for _, each in batch])
    assert decoded > 40


PLAIN = [NumberField(name="mass"), CategoryField(name="island", levels=["a"])]


@pytest.mark.parametrize(
    "record",
    [
        {"mass": None, "island": None},
        {"island": "a", "mass": 1},
        {"mass": 1, "island": "new"},
        {"id": {"of": ["é"]}, "mass": 1, "island": "a"},
    ],
)
def test_common_oddities_are_not_left_to_the_general_reader(record):
    body = json.dumps({"instances": [record]}, ensure_ascii=False).encode()
    assert len(decode_records(body, served(PLAIN), MAX_DEPTH)) == 1


def test_a_constant_column_may_be_left_out():
    model = served([*PLAIN, NumberField(name="same", ignored=CONSTANT)])
    assert len(decode_records(b'{"instances":[{"mass":1,"island":"a"}]}', model, MAX_DEPTH)) == 1


def test_a_low_limit_on_depth_holds_for_plain_records():
    with pytest.raises(Unreadable, match="more than 2 levels"):
        decode_records(b'{"instances":[{"mass":1,"island":"a"}]}', served(PLAIN), 2)


def test_a_wide_model_is_left_to_the_general_reader():
    fields = [NumberField(name=f"c{index}") for index in range(MAX_FIELDS + 1)]
    body = json.dumps({"instances": [{field.name: 1 for field in fields}]}).encode()
    assert decode_records(body, served(fields), MAX_DEPTH) is None
