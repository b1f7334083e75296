"""Decompression, apart from any server."""

import gzip
import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit_service.errors import Unreadable
from polylogit_service.http.decompression import MAX_MEMBERS, inflate


def content(seed, noise, repeats):
    """Bytes that do not compress, and then bytes that do. Either may be longer than a step of `inflate`."""
    return random.Random(seed).randbytes(noise) + b"0.5," * repeats


contents = st.builds(content, st.integers(), st.integers(0, 150_000), st.integers(0, 100_000))


@given(st.lists(contents, min_size=1, max_size=3))
def test_members_inflate_as_the_gzip_module_reads_them(members):
    body = b"".join(gzip.compress(member, 1) for member in members)
    expected = gzip.decompress(body)
    assert inflate(body, "gzip", len(expected)) == expected
    if expected:
        assert inflate(body, "gzip", len(expected) - 1) is None


@pytest.mark.parametrize("size", [(128 << 10) + more for more in (-1, 0, 1)])
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_stream_may_end_just_where_a_step_does(compress, size):
    assert inflate(compress(bytes(size)), "deflate", size) == bytes(size)


@given(contents, st.data())
def test_a_stream_that_is_cut_short_or_has_a_tail_is_refused(member, data):
    body = gzip.compress(member, 1)
    for damaged in (body[: data.draw(st.integers(0, len(body) - 1))], body + b"tail"):
        with pytest.raises(Unreadable):
            inflate(damaged, "gzip", 1 << 20)


def test_endless_empty_members_are_refused():
    assert inflate(gzip.compress(b"") * MAX_MEMBERS, "gzip", 1) == b""
    with pytest.raises(Unreadable, match="members"):
        inflate(gzip.compress(b"") * (MAX_MEMBERS + 1), "gzip", 1)
