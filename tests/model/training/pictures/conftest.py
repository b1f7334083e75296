import pytest

from polylogit import train
from tests.support.image_encoders import write_encoder
from tests.support.pictures import digits, write_digits, write_photographs


@pytest.fixture(scope="session")
def digit_folder(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("digits"), range(1000))


@pytest.fixture(scope="session")
def new_digits(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("new-digits"), range(1000, 1200))


@pytest.fixture(scope="session")
def photographs(tmp_path_factory):
    return write_photographs(tmp_path_factory.mktemp("photographs"), 50)


@pytest.fixture(scope="session")
def image_encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoders") / "tiny")


@pytest.fixture(scope="session")
def from_folder(digit_folder):
    return train(digit_folder)


@pytest.fixture(scope="session")
def from_array():
    """Of the same digits as `from_folder`."""
    pixels, labels = digits()
    return train(pixels[:1000], labels[:1000])


@pytest.fixture(scope="session")
def with_encoder(photographs, image_encoder):
    return train(photographs, encoder=image_encoder)


@pytest.fixture(params=["from_folder", "from_array"])
def digit_model(request):
    return request.getfixturevalue(request.param)
