"""`train`, its command and `TableClassifier` all take their options from one declaration."""

import inspect
import subprocess
import sys

import pytest
import typer

from polylogit import PolylogitError, TableClassifier, train
from polylogit.cli import app
from polylogit.data.read_options import ReadOptions
from tests.support.paths import ROOT

KEYWORDS = inspect.signature(train).parameters
COMMANDS = typer.main.get_command(app).commands


def test_only_the_data_and_the_label_are_positional():
    positional = [name for name, each in KEYWORDS.items() if each.kind is not each.KEYWORD_ONLY]
    assert positional == ["data", "label"]


def test_train_has_every_option_for_reading_files():
    assert set(ReadOptions.flags()) <= set(KEYWORDS)


def test_the_command_has_a_flag_with_the_same_default_for_each_keyword():
    defaults = {each.name: each.default for each in COMMANDS["train"].params}
    assert defaults.keys() ^ KEYWORDS.keys() == {"out", "as_json", "progress"}
    for name in KEYWORDS.keys() - {"data", "progress"}:
        assert defaults[name] == KEYWORDS[name].default


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_help(command):
    assert COMMANDS[command].help
    assert all(each.help.endswith(".") for each in COMMANDS[command].params)


@pytest.mark.parametrize("documented", [train, TableClassifier])
def test_the_docstring_describes_every_keyword_and_names_no_flag(documented):
    headings = {line.partition(" :")[0] for line in documented.__doc__.splitlines()}
    assert set(inspect.signature(documented).parameters) <= headings
    assert " --" not in documented.__doc__


def test_a_misspelt_keyword_gets_the_nearest_one():
    with pytest.raises(PolylogitError, match=r"train has no option 'l1_ration'\. The nearest is 'l1_ratio'"):
        train("absent.csv", "y", l1_ration=0.5)


def test_building_the_commands_loads_no_numerical_library():
    code = "import sys, polylogit.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "onnx", "onnxruntime", "pyarrow", "pydantic", "scipy", "sklearn"} & set(loaded)


@pytest.mark.slow
def test_a_type_checker_sees_the_keywords(tmp_path):
    code = """
from polylogit import TableClassifier, train
train("a.csv", "y", alpha=0.1, drop=["id"]).save("m.onnx")
train("a.csv", "y", seed="one")
TableClassifier(alpha=0.1, folds="five")
"""
    (tmp_path / "program.py").write_text(code)
    line = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=ROOT)
    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert [line.split('"')[1] for line in errors] == ["seed", "folds"]
