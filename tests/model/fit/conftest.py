import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import fit_rows
from polylogit.fit.functions import softmax
from polylogit.fit.settings import FitSettings
from polylogit.rows.local import LocalRows


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """The peers' BLAS and OpenMP threads spin, which on a busy machine makes them many times slower."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def problem():
    """Seeded X with correlated columns, and labels drawn from a softmax model of it."""

    def make(rows=200, columns=6, classes=3, seed=0, density=None):
        random = np.random.default_rng(seed)
        x = random.standard_normal((rows, columns)) + 0.7 * random.standard_normal((rows, 1)) + 0.5
        if density:
            x *= random.random(x.shape) < density
        p = softmax(x @ random.normal(scale=2 / columns**0.5, size=(columns, classes)))
        y = (p.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
        y[:classes] = range(classes)
        return sparse.csr_array(x) if density else x, y

    return make


@pytest.fixture(scope="session")
def as_rows():
    """X and y as chunks that start at the rows `cuts`. `extra` is sparse terms beside a dense X."""

    def make(x, y, cuts=(), extra=None, **columns):
        dense, extra = (np.empty((len(y), 0)), x) if sparse.issparse(x) else (x, extra)
        whole = {"dense": dense, "sparse": extra, "y": np.asarray(y), **columns}
        parts = map(slice, [0, *cuts], [*cuts, None])
        return LocalRows.of(
            [
                Chunk(**{name: None if v is None else v[part] for name, v in whole.items()}, key=(0, index))
                for index, part in enumerate(parts)
            ]
        )

    return make


@pytest.fixture(scope="session")
def fit(as_rows):
    """`fit_rows` on arrays. Keywords are the chunks' other columns, or settings."""

    def run(x, y, names=None, **options):
        own = {
            name: options.pop(name)
            for name in ("cuts", "extra", "weight", "group", "time")
            if name in options
        }
        classes = np.max(y) + 1 if np.ndim(y) == 1 else np.shape(y)[1]
        scaled = np.ones(0 if sparse.issparse(x) else x.shape[1], bool)
        return fit_rows(as_rows(x, y, **own), int(classes), scaled, FitSettings(**options), names=names)

    return run
