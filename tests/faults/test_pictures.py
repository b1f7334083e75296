"""A few bytes of a picture may stand for gigabytes of pixels, and seconds of work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from polylogit import train
from tests.faults.watching import cpu_seconds, healthy, needs_proc
from tests.support.pictures import black_png, broken_files, digits, encoded, write_digits
from tests.support.servers import peak_mebibytes

pytestmark = needs_proc

DIGIT = encoded(digits()[0][3])


@pytest.fixture(scope="module")
def digits_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    train(write_digits(folder / "pictures", range(300))).save(folder / "digits.onnx")
    return folder / "digits.onnx"


def send(server, content):
    return server.http.post("/predict", content=content, headers={"Content-Type": "image/png"})


def test_broken_and_huge_files_cost_next_to_nothing(serve, digits_file):
    server = serve(digits_file)
    bodies = [body for content, _ in broken_files().values() for body in (content, DIGIT)] * 20
    memory = peak_mebibytes(server)
    seconds = cpu_seconds(server)
    with healthy(server), ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda body: send(server, body), bodies))
    assert {reply.status_code for reply in replies[::2]} == {422}
    assert {reply.json()["labels"][0] for reply in replies[1::2]} == {3}
    assert peak_mebibytes(server) - memory < 30
    assert cpu_seconds(server) - seconds < 3


def test_the_largest_pictures_hold_up_no_small_one(serve, digits_file):
    server = serve(digits_file)
    large = [("image", black_png(8000))] * 4
    memory = peak_mebibytes(server)
    answered = 0
    with healthy(server), ThreadPoolExecutor(4) as threads:
        slow = [threads.submit(server.http.post, "/predict", files=large) for _ in range(4)]
        while not all(each.done() for each in slow):
            answered += send(server, DIGIT).json()["labels"] == [3]
    assert [each.result().status_code for each in slow] == [200] * 4
    assert answered > 50  # behind them in one queue, it would be 4
    assert peak_mebibytes(server) - memory < 500  # one picture at a time
