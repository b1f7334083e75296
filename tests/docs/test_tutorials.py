"""The tutorials, run as they are written. Copies in PUBLIC_DATA stand in for the data that they download."""

import shutil
from zipfile import ZipFile

import pytest

from tests.docs.terminal import read_steps
from tests.support.image_encoders import write_dinov2
from tests.support.paths import DOCS
from tests.support.text_encoders import downloaded_minilm

TUTORIALS = DOCS / "tutorials"


@pytest.mark.slow
def test_the_table_tutorial(terminal):
    terminal.follow(read_steps(TUTORIALS / "table.md"))


@pytest.mark.slow
def test_the_text_tutorial(terminal, public_data):
    def copy_banking77():
        for name in ("train.csv", "test.csv"):
            shutil.copyfile(public_data / "banking77" / name, terminal.folder / name)

    *with_words, with_encoder = read_steps(TUTORIALS / "text.md")
    terminal.follow(with_words, {"curl -fO": copy_banking77})
    downloaded_minilm()
    terminal.follow([with_encoder])


@pytest.mark.slow
def test_the_digits_of_the_picture_tutorial(terminal):
    terminal.follow(read_steps(TUTORIALS / "pictures.md", "Digits"))


@pytest.mark.slow
def test_the_photographs_of_the_picture_tutorial(terminal, public_data):
    def zip_five_of_each_class():
        with ZipFile(terminal.folder / "dataset-resized.zip", "w") as archive:
            for folder in (public_data / "trashnet").iterdir():
                for path in sorted(folder.glob("*.jpg"))[:5]:
                    archive.write(path, f"dataset-resized/{folder.name}/{path.name}")

    stand_ins = {
        "converter/bin/optimum-cli": lambda: write_dinov2(terminal.folder / "dinov2-small"),
        "curl -fLO": zip_five_of_each_class,
    }
    terminal.follow(read_steps(TUTORIALS / "pictures.md", "Photographs"), stand_ins)
