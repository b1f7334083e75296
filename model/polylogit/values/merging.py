"""How the results of two chunks of rows become one."""

from typing import Any


def merge(left: Any, right: Any) -> Any:
    """Join two chunks' results: tuples item by item, dicts key by key, and anything else by `+`.

    None stands for no result. `left` is the running total, and a dict on that side is updated in place.
    """
    if left is None:
        return right
    if right is None:
        return left
    if isinstance(left, tuple):
        return tuple(map(merge, left, right))
    if isinstance(left, dict):
        for key, value in right.items():
            left[key] = merge(left.get(key), value)
        return left
    return left + right
