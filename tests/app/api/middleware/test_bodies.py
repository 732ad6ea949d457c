import json
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from masksdm.app.api.middleware import bodies

STRINGS = st.text('[]{}"\\a', max_size=4)
JSON_VALUES = st.recursive(
    STRINGS, lambda values: st.lists(values) | st.dictionaries(STRINGS, values), max_leaves=12
)


def compute_depth(value):
    if isinstance(value, str):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(compute_depth, children), default=0)


@given(JSON_VALUES)
def test_nesting_depth_ignores_brackets_in_strings(value):
    with mock.patch.object(bodies, "SCAN_CHUNK_SIZE", 3):
        chunks = [*bodies.scan_json_structure(json.dumps(value).encode())]
    assert max((depths.max(initial=0) for _, depths in chunks), default=0) == compute_depth(value)
