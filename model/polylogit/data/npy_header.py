"""The header of NumPy's file format. The service reads it too, so this module must not import Arrow."""

from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def read_npy_header(stream: IO[bytes]) -> ArrayHeader:
    """Read the header at the stream's start, and leave the stream at the first value.

    A damaged header raises ValueError.
    """
    try:
        if npy.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = npy.read_array_header_2_0(stream)
    except OSError:
        raise
    except Exception as error:  # the header is Python source, and fails in as many ways
        raise ValueError("the npy header is damaged") from error
    return ArrayHeader(tuple(map(int, shape)), fortran_order, dtype)
