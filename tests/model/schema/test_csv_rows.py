"""The lines of a CSV body: which is a header, and what the cells mean."""

import csv

import pytest

from polylogit import PolylogitError
from polylogit.schema.csv_rows import read_lines
from polylogit.schema.fields import CategoryField, VectorField
from polylogit.schema.indexed import IndexedField, IndexedSchema
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema, TrainingFile


def validated(schema, text):
    return schema.validate(read_lines(schema, list(csv.reader(text.splitlines()))))


def trained(columns, label):
    return TrainingFile(list(columns), label, classes=["a", "b"])


def numbers(names, layout=(), label=None, **options):
    return Schema([NumberField(name=name, **options) for name in names], trained(layout, label))


@pytest.mark.parametrize(
    "text", ["kind,1,2\na,7,8", "2,kind,1\n8,b,7", "id,2,1\nx,8,7", "1,2\n7,8", "7,8", "b,7,8"]
)
def test_names_that_are_numbers(text):
    assert validated(numbers("12", ["kind", "1", "2"], "kind"), text).numbers.tolist() == [[7, 8]]


def test_a_row_that_holds_the_names_by_chance_is_a_row():
    assert validated(numbers("12", ["kind", "1", "2"], "kind"), "a,1,2\nb,2,1").numbers.tolist() == [
        [1, 2],
        [2, 1],
    ]


def test_lines_may_be_laid_out_as_the_training_file_was():
    fields = [NumberField(name="c1"), CategoryField(name="c2", levels=["x", "y"])]
    found = validated(Schema(fields, trained(["c1", "c2", "c3"], "c3")), "1, y, a\n2, x, b")
    assert (found.numbers.tolist(), found.codes.tolist()) == ([[1], [2]], [[1], [0]])


@pytest.mark.parametrize(
    ("layout", "text"),
    [("xyk", "1,2,3"), ("xyk", "1,2,a\n1,2,3"), ("xyk", "1,2,a\n1,2"), ("ixyk", "1,2,a")],
)
def test_one_value_too_many_is_refused_unless_it_is_plainly_the_label(layout, text):
    with pytest.raises(PolylogitError, match=r"3 columns|expected 3 values") as caught:
        validated(numbers("xy", layout, "k"), text)
    assert caught.value.code == "wrong_width"


@pytest.mark.parametrize(
    ("decimal", "text", "expected"),
    [
        (",", '"1,125",2', [1.125, 2]),
        (None, '"1,125",2', [1125, 2]),
        (None, '"1,125","2,5"', [1.125, 2.5]),
        (",", "1.125,2", [1.125, 2]),
        (",", '1.125,"2,5"', [1125, 2.5]),
        (None, '"$1,200.50",−3', [1200.5, -3]),
    ],
)
def test_a_decimal_separator_is_settled_as_in_a_file(decimal, text, expected):
    assert validated(numbers("xy", decimal=decimal or "", grouped=False), text).numbers.tolist() == [expected]


def test_beside_both_separators_only_a_number_with_one_meaning_is_read():
    assert validated(numbers("x"), '"1,5"\n3.5').numbers.tolist() == [[1.5], [3.5]]
    with pytest.raises(PolylogitError, match=r"row 2, column 'x': '1.250' could have a decimal separator"):
        validated(numbers("x"), '"1,5"\n3.5\n1.250')


@pytest.mark.parametrize("text", ['"[1, -2.5]"', "[1.  -2.5]", "[ 1e0 -2.5 ]"])
def test_a_vector_as_json_or_as_numpy_prints_it(text):
    assert validated(Schema([VectorField(name="e", size=2)]), f"e\n{text}").numbers.tolist() == [[1, -2.5]]


@pytest.mark.parametrize("text", ["0,5,0", "label,3,2\na,0,5"])
def test_libsvm_rows_in_full_or_by_index(text):
    field = IndexedField(name="features", size=3, example={"1": 1.0})
    row = validated(IndexedSchema(field, trained(["label", "features"], "label")), text).sparse(0)
    assert row.indices[row.values != 0].tolist() == [2]


@pytest.mark.parametrize("line", ["0.9,1,0.2,", "u1,0.9,1,0.2", "u1,1,0,1", "0.9,1,0.2,NA", "1,2,3,", "u1,2"])
def test_a_libsvm_row_of_the_wrong_width_is_not_taken_for_a_header(line):
    field = IndexedField(name="features", size=3, example={"1": 1.0})
    with pytest.raises(PolylogitError, match="row 0: expected 3 values"):
        validated(IndexedSchema(field, trained(["label", "features"], "label")), f"{line}\n{line}")
