"""Which numbers of a row are watched for drift, and where their bins are cut."""

import math

import numpy as np

from polylogit.artifact.sections import MOST_EDGES, Signal
from polylogit.features.columns import Categorical, Indexed, Text
from polylogit.features.encoder import Encoder, Features
from polylogit.table import Array
from polylogit.trust.histograms import Binning

# Only the commonest words are watched: training chose the vocabulary, so it overstates the rare ones.
MOST_WORDS, MOST_INDICES = 50, 1_000
FLOAT32_STEP = 2.0**-22


def choose_signals(encoder: Encoder, sample: Features) -> list[Signal]:
    """The signals, with bins that share a sample of the training rows about equally."""
    signals = []
    for place, (column, terms) in enumerate(zip(encoder.columns, encoder.places, strict=True)):
        if column.ignored or not terms:
            continue
        if isinstance(column, Categorical):
            signals.append(Signal(column=place, first=terms[0], terms=len(terms), edges=[]))
        elif isinstance(column, Text):  # whether each is there
            signals += [Signal(column=place, first=term, edges=[0]) for term in terms[:MOST_WORDS]]
        else:
            own = (
                _commonest(sample, len(terms))
                if isinstance(column, Indexed)
                else terms[: len(terms) - column.indicator]
            )
            signals += [Signal(column=place, first=term, edges=[]) for term in own]
    binning = Binning(encoder, signals)
    missing = binning.missing(sample)
    return [
        signal
        if signal.edges
        else signal.model_copy(update={"edges": _edges(values[~missing[:, signal.column]])})
        for signal, values in zip(signals, binning.values(sample).T, strict=True)
    ]


def _commonest(sample: Features, width: int) -> list[int]:
    assert sample.sparse is not None
    counts = np.bincount(sample.sparse.indices, minlength=width)
    return sorted(np.argsort(-counts, kind="stable")[:MOST_INDICES].tolist())


def _edges(values: Array) -> list[float]:
    """Cuts between values and never on one, so that rounding to float32 moves no row to another bin.

    Each bin takes an equal part of the rows that are left, so a value that most rows share costs one bin.
    The outer two cuts set apart what lies far beyond the sample.
    """
    if not len(values):
        return []
    values = np.sort(values)
    least, greatest = values[0], values[-1]
    span = max(greatest - least, 1e-9 * abs(least)) if greatest > least else max(abs(least), 1) / 1000
    # Values that only rounding sets apart, as 0.3 and 0.1 + 0.2, are one. Timestamps still differ.
    apart = np.diff(values) > np.minimum(FLOAT32_STEP * np.abs(values[1:]), span / 10_000)
    ends = np.append(np.flatnonzero(apart) + 1, len(values))  # of each run of one value
    cuts, start = [], 0
    for bins in range(MOST_EDGES - 1, 1, -1):
        done, last = ends[start - 1] if start else 0, start
        if len(ends) - start > bins:
            last = int(ends.searchsorted(done + (len(values) - done) / bins))
        if last > start and ends[last] - ends[last - 1] > ends[last - 1] - done:
            last -= 1  # a common value begins a bin, and does not swallow the rarer ones below it
        if (start := last + 1) == len(ends):
            break
        cuts.append(_between(values[ends[last] - 1], values[ends[last]]))
    return [_between(least - span, least), *cuts, _between(greatest, greatest + span)]


def _between(low: float, high: float) -> float:
    """A number near the middle, with few digits."""
    return round(float(low + high) / 2, 1 - math.floor(math.log10(high - low)))
