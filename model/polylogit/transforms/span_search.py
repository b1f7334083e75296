"""Which span of an axis a number lies in: `searchsorted` for many axes at once, at a fraction of its cost.

Each axis is cut into buckets, and a table gives the span in which each bucket begins. A binary search, seldom
of more than two steps, then passes the spans that start within the bucket.

A number's bucket is the leading bits of its float32 distance from an origin, which lies as far before the
axis as the middle span lies within it. So buckets widen along a long tail, as the spans do. Rounding never
reverses the order of two numbers, and the spans' starts get their buckets alike, so the result is exact.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from polylogit.values.table import Array

MAX_BUCKET_BITS = 12  # an axis has at most about 4,096 buckets
UNCHECKED: Final = "wrap"  # the quickest mode of `take`, for indices that are known to be valid


class SpanSearch:
    def __init__(self, starts: Sequence[Array], ends: Array) -> None:
        """Take each axis's span starts, in ascending order, and its greatest number. All are float32."""
        origins = []
        shifts = []
        offsets = []
        tables = []
        first_bucket = 0
        first_span = 0
        max_passed = 0
        for axis_starts, end in zip(starts, ends, strict=True):
            edges = np.append(axis_starts, max(end, axis_starts[-1]))
            origin = edges[0] - (edges[len(edges) // 2] - edges[0])
            bits = (edges - origin).view(np.int32)
            shift = _shift(bits)
            buckets = (bits >> shift) - (bits[0] >> shift)
            passed = np.bincount(buckets[1:-1], minlength=buckets[-1] + 1)  # the starts in each bucket
            origins.append([origin])
            shifts.append([shift])
            offsets.append([first_bucket - int(bits[0] >> shift)])
            tables.append(first_span + passed.cumsum() - passed)
            first_bucket += len(passed)
            first_span += len(axis_starts)
            max_passed = max(max_passed, int(passed.max()))
        self._origins = np.array(origins, np.float32)
        self._shifts = np.array(shifts, np.int32)
        self._offsets = np.array(offsets, np.int32)
        self._first_spans = np.concatenate(tables)
        self._steps: list[tuple[int, Array]] = []  # of the binary search, from the longest down
        for power in reversed(range(max_passed.bit_length())):
            step = 1 << power
            starts_ahead = np.concatenate([_ahead(axis_starts, step) for axis_starts in starts])
            self._steps.append((step, starts_ahead))

    def __call__(self, values: Array) -> Array:
        """Find the span of each float32 value, [axes, N]. No value may lie off its axis.

        The spans are numbered through all the axes.
        """
        bits = (values - self._origins).view(np.int32)
        spans: Array = self._first_spans.take((bits >> self._shifts) + self._offsets)
        for step, starts_ahead in self._steps:
            passed = (values >= starts_ahead.take(spans, mode=UNCHECKED)).astype(np.intp)
            spans += passed if step == 1 else passed * step
        return spans


def _shift(bits: Array) -> int:
    """Choose how many bits a bucket ignores. Each span starts in its own, unless that takes too many."""
    whole = int(bits[-1] - bits[0])
    narrowest = int(np.diff(bits[:-1]).min(initial=whole))
    return max(0, narrowest.bit_length() - 1, whole.bit_length() - MAX_BUCKET_BITS)


def _ahead(starts: Array, step: int) -> Array:
    """For each span, return the start of the one `step` further on, or infinity past the last."""
    ahead = np.full_like(starts, np.inf)
    ahead[:-step] = starts[step:]
    return ahead
