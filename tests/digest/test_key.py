import copy
import pickle

import pytest
import rfc8785
from blake3 import blake3
from hypothesis import given

from digest.values import json_values
from phase_memory import ConfigError, InvalidInput
from phase_memory.digest import Key

SECRET = bytes(range(65, 97))
KEY = Key(SECRET)


def subkey(purpose):
    return blake3(SECRET, derive_key_context=f"phase-memory v1 {purpose}").digest()


def test_digests_follow_the_documented_recipe():
    text = "Zoë".encode()
    assert KEY.text_digest("Zoë") == blake3(text, key=subkey("text digest")).hexdigest()
    assert KEY.opaque_id("Zoë") == "id:" + blake3(text, key=subkey("opaque id")).hexdigest()[:24]
    assert KEY.fingerprint == subkey("key fingerprint").hex()[:32]


def test_the_fixed_key_gives_the_documented_digests():
    key = Key.fixed()
    assert key.fingerprint == "c6ebe7c56108f3b0c1348c18a93b0f6b"
    assert key.opaque_id("Alice") == "id:747617f50c3bec935d3713cf"


@given(json_values)
def test_content_is_digested_in_its_canonical_form(value):
    expected = blake3(rfc8785.dumps(value), key=subkey("content digest"))
    assert KEY.content_digest(value) == expected.hexdigest()


@pytest.mark.parametrize(
    ("value", "form"),
    [
        (
            [2**53, -(2**63), 2**64 - 1],
            b"[0x20000000000000,-0x8000000000000000,0xffffffffffffffff]",
        ),
        ({"b": 1.0, "a": -(2**64)}, b'{"a":-0x10000000000000000,"b":1}'),
        ([float("nan"), float("inf"), float("-inf")], b"[nan,inf,-inf]"),
        ("\ud800", b'"\xed\xa0\x80"'),
    ],
)
def test_content_beyond_rfc_8785_has_the_documented_form(value, form):
    assert KEY.content_digest(value) == blake3(form, key=subkey("content digest")).hexdigest()


def test_values_that_json_would_confuse_have_different_digests():
    big = [2**53, 2**53 + 1, float(2**53), str(2**53), hex(2**53), 10**5000, 10**5000 + 1]
    odd = [float("nan"), float("inf"), float("-inf"), None, "nan", True, 1, "😀", "\ud83d\ude00"]
    assert len({KEY.content_digest(value) for value in big + odd}) == len(big + odd)
    assert len({KEY.text_digest(text) for text in ["\ud800", "\ud801", "?", "\ufffd"]}) == 4


def test_purposes_and_keys_do_not_share_digests():
    digests = [
        digest[:24]
        for key in (Key.fixed(), Key.generate(), Key.generate())
        for digest in (key.text_digest("1"), key.content_digest(1), key.opaque_id("1")[3:])
    ]
    assert len(set(digests)) == 9


@pytest.mark.parametrize("secret", [b"", SECRET[1:], SECRET + b"\n", SECRET.decode(), None, 32])
def test_a_secret_is_32_bytes(secret):
    with pytest.raises(ConfigError, match="must be 32 bytes") as refusal:
        Key(secret)
    assert "BCD" not in str(refusal.value)


def test_a_key_shows_only_its_fingerprint():
    assert repr(KEY) == str(KEY) == f"<Key with fingerprint {KEY.fingerprint}>"


def test_a_key_can_be_sent_to_another_process():
    for twin in (pickle.loads(pickle.dumps(KEY)), copy.deepcopy(KEY)):
        assert twin.secret == SECRET
        assert twin.text_digest("a") == KEY.text_digest("a")
        assert twin in {KEY}
    assert Key.fixed() != KEY


@pytest.mark.parametrize("method", [KEY.text_digest, KEY.opaque_id, KEY.content_digest])
def test_bytes_are_not_taken_for_text(method):
    with pytest.raises(InvalidInput, match="bytes"):
        method(b"a")
