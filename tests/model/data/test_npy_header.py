import io

import numpy as np
import pytest

from polylogit.data.npy_header import read_npy_header


@pytest.mark.parametrize("version", [(1, 0), (2, 0)])
def test_the_stream_is_left_at_the_first_value(version):
    array = np.asfortranarray(np.arange(6, dtype=np.int16).reshape(2, 3))
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    stream.seek(0)
    assert read_npy_header(stream) == ((2, 3), True, np.int16)
    assert stream.read() == array.tobytes("F")


@pytest.mark.parametrize("text", [b"", b"{'descr': (", b"{[]: 1}", b"[1, 2]"])
def test_any_damage_is_a_value_error(text):
    header = b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text
    with pytest.raises(ValueError, match="damaged"):
        read_npy_header(io.BytesIO(header))
