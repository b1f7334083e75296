import csv
import io

import numpy as np
import pandas as pd
import pytest

from polylogit.data.writer import write_tables
from polylogit.errors import PolylogitError
from polylogit.values.table import Strings, Table


def table(*texts):
    return Table(
        {"label": Strings(list(texts), np.arange(len(texts))), "p": np.full(len(texts), 0.1, np.float32)}
    )


def test_csv_goes_to_standard_output_with_quotes_only_where_needed(capsys):
    missing = Table({"label": Strings([], np.array([-1])), "p": np.array([np.nan])})
    write_tables([table(), table("é", 'a,"b"\n'), missing], None)
    assert capsys.readouterr().out == 'label,p\né,0.1\n"a,""b""\n",0.1\n,\n'


def test_no_cell_becomes_a_formula_and_numbers_stay_numbers(capsys):
    formulas, numbers = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1"], ["-1", "+1", "-1.5e3"]
    write_tables([table(*formulas, *numbers)], None)
    cells = [row["label"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    assert cells == ["'" + text for text in formulas] + numbers


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("out.CSV", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.tsv", pd.read_table),
        ("out.parquet", pd.read_parquet),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True)),
    ],
)
def test_the_extension_chooses_the_format(tmp_path, name, load):
    write_tables([table("a"), table("b", "c")], tmp_path / name)
    assert load(tmp_path / name).to_dict("list") == {"label": ["a", "b", "c"], "p": pytest.approx([0.1] * 3)}


def test_a_failure_leaves_the_old_file(tmp_path):
    def failing():
        yield table("a")
        raise PolylogitError("a bad row")

    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(PolylogitError, match="a bad row"):
        write_tables(failing(), path)
    with pytest.raises(PolylogitError, match=r"\.xlsx"):
        write_tables([table("a")], tmp_path / "out.xlsx")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
