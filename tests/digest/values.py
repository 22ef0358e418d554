"""Values to digest."""

from collections import OrderedDict

from hypothesis import strategies as st


class Twin(str):
    """A string that a dict can hold twice."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


_EDGES = 'ab"\\\n\x00\x1f\x7fé\ud7ff\ue000\uffff😀'
_texts = st.text() | st.text(_EDGES, max_size=3) | st.text("abcdefgh\n", min_size=14, max_size=70)
_scalars = (
    st.none()
    | st.booleans()
    | st.integers(1 - 2**53, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | _texts
)
json_values = st.recursive(
    _scalars, lambda inner: st.lists(inner) | st.dictionaries(_texts, inner), max_leaves=20
)

_odd_texts = st.sampled_from(["\ud800", "a\udfff", "id"]) | st.sampled_from(["a", "id"]).map(Twin)
_odd_numbers = st.sampled_from([2**53, -(2**53), -(2**63), 2**63, 2**64 - 1, 2**64, -(2**70)])
awkward_keys = _texts | _odd_texts | st.sampled_from([1, None, b"a"])
awkward_values = st.recursive(
    json_values | _odd_texts | _odd_numbers | st.floats() | st.sampled_from([b"a", 1j]),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(awkward_keys, inner)
        | st.dictionaries(_texts, inner).map(OrderedDict)
    ),
    max_leaves=6,
)
