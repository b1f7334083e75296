"""The choice of a reply's type, apart from any server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit_service.codecs.media import CSV, JSON, NPY, by_accept
from polylogit_service.errors import NotAcceptable


@given(st.permutations([JSON, CSV, NPY]), st.lists(st.integers(0, 1000), min_size=3, max_size=3, unique=True))
def test_the_type_of_the_highest_quality_is_chosen_in_any_order(types, qualities):
    accept = ", ".join(f"{each};q={quality / 1000}" for each, quality in zip(types, qualities, strict=True))
    assert by_accept(accept, [JSON, CSV, NPY]) == types[qualities.index(max(qualities))]


def test_the_most_specific_item_decides_for_a_type():
    assert by_accept(f"*/*, {JSON};q=0", [JSON, NPY]) == NPY
    assert by_accept("*/*;q=0, text/*", [JSON, CSV]) == CSV
    with pytest.raises(NotAcceptable):
        by_accept("*/*, application/*;q=0", [JSON, NPY])
