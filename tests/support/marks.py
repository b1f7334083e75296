"""For tests that take long over each of many cases."""

import pytest


def first_quick(cases):
    """The cases for `parametrize`, with all but the first marked slow."""
    first, *others = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*first), *(pytest.param(*case, marks=pytest.mark.slow) for case in others)]
