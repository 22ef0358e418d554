import enum
import json
import struct
from collections import OrderedDict, defaultdict, namedtuple
from datetime import date
from decimal import Decimal

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from digest.values import Twin, awkward_values, json_values, nested
from phase_memory import InvalidInput, _kernels
from phase_memory._kernels.pure import canonical
from phase_memory.digest import Key, action_id, action_ids, canonical_json
from phase_memory.model.limits import MAX_DEPTH
from twins import assert_twins_agree

Phase = enum.StrEnum("Phase", ["FLUID"])
Level = enum.IntEnum("Level", ["LOW"])
Zone = enum.Enum("Zone", {"EDGE": "edge"}, type=str)
Weight = enum.Enum("Weight", {"HALF": 0.5}, type=float)
Point = namedtuple("Point", "x y")


class Lazy(dict):
    def items(self):
        return [("loaded", True)]


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_published_documents(outside_data, name):
    folder = outside_data / "rfc8785"
    value = json.loads((folder / "input" / f"{name}.json").read_bytes())
    assert canonical_json(value) == (folder / "output" / f"{name}.json").read_bytes()


def test_the_published_numbers(outside_data):
    rows = [row.split(",") for row in (outside_data / "rfc8785/numbers.csv").read_text().split()]
    numbers = [struct.unpack(">d", int(bits, 16).to_bytes(8))[0] for bits, _ in rows]
    assert rows
    assert [canonical_json(number).decode() for number in numbers] == [text for _, text in rows]


@settings(max_examples=200)
@given(json_values)
def test_another_implementation_writes_the_same_bytes(value):
    assert canonical_json(value) == rfc8785.dumps(value)


def test_floats_of_every_magnitude():
    digits = ["1", "-1.5", "1.2345678901234567", "4.35"]
    numbers = [float(f"{start}e{exponent}") for start in digits for exponent in range(-324, 308)]
    assert canonical_json(numbers) == rfc8785.dumps(numbers)


@settings(max_examples=300)
@given(awkward_values, st.sampled_from([canonical_json, Key.fixed().content_digest]))
def test_twins_give_the_same_bytes_or_the_same_error(value, write):
    assert_twins_agree(lambda: write(value))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, (True, None), False), "[1,[true,null],false]"),
        ([1.0, -0.0, 1e16, 1e21, 1e-6, 1e-7], "[1,0,10000000000000000,1e+21,0.000001,1e-7]"),
        ([2**53 - 1, 1 - 2**53], "[9007199254740991,-9007199254740991]"),
        ({"～": 1, "😀": 2, "a": 3, "": 4}, '{"":4,"a":3,"😀":2,"～":1}'),
        ({"\n": 1, "A": 2, "A!": 3}, '{"\\n":1,"A":2,"A!":3}'),
        ('\x00\x1f\b"\\/\x7f\u2028', '"\\u0000\\u001f\\b\\"\\\\/\x7f\u2028"'),
        ([Phase.FLUID, Level.LOW, Zone.EDGE, Weight.HALF], '["fluid",1,"edge",0.5]'),
        ({Phase.FLUID: 1, Zone.EDGE: 2}, '{"edge":2,"fluid":1}'),
        (OrderedDict(b=Point(1, 2), a=defaultdict(list)), '{"a":{},"b":[1,2]}'),
        (Lazy(), '{"loaded":true}'),
        (nested(MAX_DEPTH), "[" * MAX_DEPTH + "]" * MAX_DEPTH),
    ],
)
def test_python_values_are_written_as_the_json_they_stand_for(value, expected):
    assert canonical_json(value) == expected.encode()


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (2**53, "beyond 2"),
        (-(2**53), "beyond 2"),
        ([10**5000], "beyond 2"),
        (float("nan"), "NaN or infinite"),
        (float("-inf"), "NaN or infinite"),
        ("private \ud800", "lone surrogate"),
        ({"private \ud83d\ude00": 1}, "lone surrogate"),
        ({7: 1}, "key is of type int"),
        ({Twin("private"): 1, Twin("private"): 2}, "same text"),
        (b"private", "type bytes"),
        ({"private"}, "type set"),
        (date(2020, 1, 1), "type date"),
        (Decimal(1), "type Decimal"),
        (nested(MAX_DEPTH), "over 100 levels"),
    ],
)
def test_what_has_no_exact_form_is_refused_without_being_quoted(value, problem):
    with pytest.raises(InvalidInput, match=problem) as refusal:
        canonical_json({"private": value})
    assert "private" not in repr(refusal.value)
    assert refusal.value.__context__ is None


def test_a_cycle_is_refused():
    cycle = {}
    cycle["left"] = cycle["right"] = [cycle, cycle]
    with pytest.raises(InvalidInput, match="contains itself"):
        canonical_json(cycle)


def test_the_error_does_not_depend_on_the_order_of_insertion():
    for value in [{"a": b"", "b": 2**60}, {"b": 2**60, "a": b""}]:
        with pytest.raises(InvalidInput, match="type bytes"):
            canonical_json(value)


@given(json_values)
def test_rust_writes_ordinary_values_without_its_twin(value):
    action = {"kind": (value, Phase.FLUID, Level.LOW, Zone.EDGE, Weight.HALF)}
    with _kernels.using("rust"), pytest.MonkeyPatch.context() as patch:
        patch.delattr(canonical, "_write")
        assert canonical_json(value) == rfc8785.dumps(value)
        assert action_ids([action]) == [action_id(action)]
        assert len(Key.fixed().content_digest([value, 2**64 - 1, -(2**63)])) == 64
