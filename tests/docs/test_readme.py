"""The README's commands, run as they are written on files of the kind that it describes."""

import re
import shutil
import tomllib

import pytest

from tests.docs.terminal import read_steps
from tests.support.paths import ROOT
from tests.support.pictures import write_digits
from tests.support.text_encoders import downloaded_minilm
from tests.support.tickets import tickets

README = ROOT / "README.md"
MAKE, INSTALL, TABLE, TEXTS, PICTURES, PYTHON = read_steps(README)


def test_its_make_targets_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(re.findall(r"^make (\S+)", MAKE.code, re.MULTILINE)) <= set(targets)


def test_it_names_every_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = set(project["optional-dependencies"]) - {"dev", "bench"}
    assert set(re.search(r"\[(.*)\]", INSTALL.code)[1].split(",")) <= extras
    assert extras <= set(re.findall(r"`(\w+)`", README.read_text(encoding="utf-8")))


@pytest.mark.slow
def test_a_table(terminal, penguins):
    shutil.copyfile(penguins, terminal.folder / "penguins.csv")
    terminal.follow([TABLE, PYTHON])


@pytest.mark.slow
def test_texts(terminal):
    downloaded_minilm()
    tickets(60)[["text", "team"]].to_csv(terminal.folder / "tickets.csv", index=False)
    terminal.follow([TEXTS])


@pytest.mark.slow
def test_pictures(terminal):
    folder = write_digits(terminal.folder / "pictures", range(100))
    (folder / "3/0003.png").rename(folder / "3/a.png")
    terminal.follow([PICTURES])
