"""No process hangs: not after a fork, and not after Ctrl-C while the store is silent."""

import signal
import subprocess
import sys
import threading

import pytest

pytestmark = pytest.mark.slow

FORK = """
import multiprocessing
from polylogit.system.files import files_at

def count():
    print(len(files_at("s3://models/rows")), flush=True)

def in_child():
    child = multiprocessing.get_context("fork").Process(target=count, daemon=True)
    child.start()
    child.join(30)

in_child()
count()
in_child()
"""
READ = """
from polylogit.system.files import files_at
files_at("s3://models/t/")[0].read_bytes()
"""
WRITE = """
from polylogit.buckets import writing
from polylogit.system.files import replacing

writing.PART_BYTES = 1000
with replacing("s3://models/out") as draft:
    try:
        draft.write_bytes(b"x" * 100_000)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        raise
"""


@pytest.fixture
def interrupted(mock):
    """Runs a program until the store holds a request of this method. Gives it, and what lets that go."""
    is_held, is_released = threading.Event(), threading.Event()
    processes = []

    def run(program, held_method):
        def hold(method, key, query):
            if method == held_method and key:
                is_held.set()
                is_released.wait()

        mock.before = hold
        process = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)
        processes.append(process)
        assert is_held.wait(60)
        process.send_signal(signal.SIGINT)
        return process, is_released.set

    yield run
    is_released.set()
    for process in processes:
        process.kill()
        process.communicate()


def test_a_forked_process_reads_unless_its_parent_has(mock):
    mock.objects["rows"] = b"x\n1\n"
    done = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, check=True)
    assert done.stdout == "1\n1\n"
    assert "forked after its parent had used one" in done.stderr


def test_ctrl_c_does_not_wait_for_what_is_read_ahead(mock, interrupted):
    mock.objects.update({f"t/{at:02}": b"x" for at in range(40)})
    process, _ = interrupted(READ, "GET")
    assert process.wait(60) == -signal.SIGINT
    keys = [key for method, key in mock.requests if method == "GET" and key]
    assert len(keys) == len(set(keys))  # none has timed out and been tried again


def test_ctrl_c_in_an_upload_is_heard_and_deletes_the_parts(mock, interrupted):
    mock.objects["out"] = b"old"
    process, release = interrupted(WRITE, "PUT")
    assert process.stdout.readline() == "interrupted\n"
    release()
    assert process.wait(60) == -signal.SIGINT
    assert (mock.objects, mock.uploads) == ({"out": b"old"}, {})


def test_a_second_ctrl_c_does_not_wait_for_a_part(mock, interrupted):
    process, _ = interrupted(WRITE, "PUT")
    assert process.stdout.readline() == "interrupted\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    assert not mock.objects
