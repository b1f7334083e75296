"""The general reader of JSON bodies, apart from any server."""

import pytest

from polylogit_service.codecs.json_body import read_json
from polylogit_service.errors import Unreadable


def test_a_png_file_that_curl_has_damaged_gets_a_hint():
    without_line_breaks = b"\x89PNG\x1a"
    with pytest.raises(Unreadable, match="--data-binary"):
        read_json(without_line_breaks, max_depth=8)
