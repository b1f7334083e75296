"""How much each column and pair moves the answers: its mean absolute contribution over some rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from polylogit.artifact.sections import Importance
from polylogit.fit.chunk import Chunk
from polylogit.transforms.featurizer import Featurizer
from polylogit.values.table import Array


def rank_features(featurizer: Featurizer, rows: Chunk, weights: Array) -> list[Importance]:
    """Return the importance of each column and pair, the largest first."""
    ignored = {field.name for field in featurizer.schema.fields if field.ignored}
    indices: dict[tuple[str, ...], list[int]] = {}
    for index, term in enumerate(featurizer.terms):
        if term.inputs[0] not in ignored:
            indices.setdefault(term.inputs, []).append(index)
    sizes = mean_contributions(indices.values(), rows, weights)
    found = [
        Importance(columns=list(inputs), importance=float(f"{size:.4g}"))
        for inputs, size in zip(indices, sizes, strict=True)
    ]
    return sorted(found, key=lambda each: -each.importance)


def mean_contributions(groups: Iterable[Sequence[int]], rows: Chunk, weights: Array) -> list[float]:
    """Return the mean absolute contribution of each group of terms.

    It is in log-odds for two classes. For more, it is that of a class against the average class.
    """
    if weights.shape[1] == 2:
        weights = weights[:, 1:] - weights[:, :1]
    elif weights.shape[1] > 2:
        weights = weights - weights.mean(axis=1, keepdims=True)
    width = rows.dense.shape[1]
    by_term = None if rows.sparse is None else rows.sparse.tocsc()
    shares = rows.weights / rows.weights.sum()
    # Most groups are one number, and those are done all at once.
    alone = (shares @ np.abs(rows.dense - shares @ rows.dense)) * np.abs(weights[:width]).mean(axis=1)
    sizes = []
    for group in map(np.array, groups):
        if len(group) == 1 and group[0] < width:
            sizes.append(float(alone[group[0]]))
            continue
        dense = group[group < width]
        sparse = group[group >= width]
        logits = rows.dense[:, dense] @ weights[dense]
        if by_term is not None and len(sparse):
            logits += by_term[:, sparse - width] @ weights[sparse]
        sizes.append(float((shares @ np.abs(logits - shares @ logits)).mean()))
    return sizes
