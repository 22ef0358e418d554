"""What holds for any text: the twins agree, once is enough, and JSON stays JSON."""

import json
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phase_memory import scrub, scrub_many
from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.redaction import Scrubber, stream
from phase_memory.redaction.rulebook import builtin_rules
from scrub_examples import FOUND, HARD_CASES, SPARED, fill, unmarked
from twins import assert_twins_agree

EXAMPLES = FOUND + SPARED + [unmarked(fill(case)) for case in HARD_CASES]
TRIGGERS = sorted({t.decode(errors="ignore") for rule in builtin_rules() for t in rule.triggers})
AWKWARD = [
    *" \n\t\r\v\0\x1a\x1d\x1e\x1f\"'`\\/@:=,;.-_+()[]{}%019aZé記🙂４＠\u200b\xa0",
    *(r"\n", r"\"", r"\\\"", r"\u0041", r"\ud83d", r"\u0022", r"\uff14", "%40", '": ', "1234"),
    *("[REDACTED]", "[REDACTED:email]", "[REDACTED:ip:0123456789ab]", "[REDACTED:other]"),
]
KEYS = [
    "",
    "text",
    "password",
    "api_key",
    "token",
    "key",
    "phone",
    "card",
    "é\\n",
    "a@b.co",
    "id",
    "groq",
]
REDACTOR = PatternsRedactor(pseudonyms=True)


def mutated(rng):
    """Pieces of the examples, spliced with what tends to break scanners."""
    pieces = []
    for _ in range(rng.randint(1, 4)):
        text = rng.choice(EXAMPLES)
        for _ in range(rng.randint(0, 3)):
            at = rng.randint(0, len(text))
            extra = rng.choice(rng.choice([AWKWARD, AWKWARD, TRIGGERS]))
            text = text[:at] + extra + text[at + rng.choice([0, 0, 1, 9]) :]
        pieces += [text, rng.choice(["", " ", "\n", *AWKWARD])]
    return "".join(pieces)


def many_mutated(count):
    rng = random.Random(count)
    return [mutated(rng) for _ in range(count)]


def everything_about(texts, keys):
    return Scrubber([REDACTOR], bytes(32)).scrub(texts, keys), REDACTOR.find(texts)


def test_twins_agree_on_damaged_examples():
    texts = many_mutated(2000)
    keys = random.Random(0).choices(KEYS, k=len(texts))
    (_, counts), _ = assert_twins_agree(lambda: everything_about(texts, keys))
    assert len(counts) > 100


@settings(max_examples=200)
@given(st.lists(st.sampled_from(AWKWARD + TRIGGERS) | st.text(max_size=4)), st.sampled_from(KEYS))
def test_twins_agree_on_any_text(pieces, key):
    assert_twins_agree(lambda: everything_about(["".join(pieces)], [key]))


def test_twins_agree_where_a_replacement_exposes_more():
    """Rust repeats only the tries that read what changed, and Python repeats them all."""
    pieces = ["+14155550123", "4111111111111111", "a@b.co", " key ", "ab12" * 10, "Ab9/" * 50, "\\"]
    pieces += [fill("shop,token\n" + "north,7a{h30}\n" * 3), fill("aB3dE6gH{a16}"), "[REDACTED:"]
    rng = random.Random(0)
    texts = ["".join(rng.choices([*pieces, mutated(rng)[:80]], k=8)) for _ in range(400)]
    keys = rng.choices(KEYS, k=len(texts))
    assert_twins_agree(lambda: everything_about(texts, keys))


@pytest.mark.parametrize("padding", range(4084, 4089))
def test_a_line_is_a_log_only_within_sight_of_its_start(padding):
    text = fill("first\n10:20:30 " + "." * padding + " aB3dE6gH9jK2{a24}")
    assert (assert_twins_agree(lambda: scrub(text)) == text) == (padding < 4085)


def test_twins_agree_where_a_replacement_changes_what_a_line_is():
    text = fill('10:20:30 password="not my word" ' + "and so on " * 60 + "aB3dE6gH9jK2{a24}")
    joined = fill('password="a\\n10:20:30" ' + "and so on " * 60 + "aB3dE6gH9jK2{a24}")
    for each in (text, joined):
        assert assert_twins_agree(lambda each=each: scrub(each)).endswith("[REDACTED:secret]")


def test_a_key_that_looks_like_a_log_line_does_not_make_one_of_its_text():
    key, text = 'INFO: "POST /token HTTP/1.1" 2', fill("heroku 00 OK aB3dE6gH9jK2{a24}")
    scrubbed, _ = assert_twins_agree(
        lambda: Scrubber([PatternsRedactor()], bytes(32)).scrub([text], [key])
    )
    assert scrubbed == ["heroku 00 OK [REDACTED:secret]"]


def test_a_value_is_found_at_every_offset_and_at_the_end():
    texts = [" " * at + "pin: 4821" + end for at in range(300) for end in ("", " " * 20)]
    assert scrub_many(texts) == [text.replace("4821", "[REDACTED:password]") for text in texts]


@pytest.mark.parametrize(
    ("harmless", "sensitive"),
    [
        ("ann%41example.com", "ann%40example.com"),
        ("4111111111111112", "4111111111111111"),
        (r"ann\u0041example.com", r"ann\u0040example.com"),
    ],
)
def test_a_text_is_not_spared_for_one_that_differs_in_its_digits(harmless, sensitive):
    assert scrub(harmless) == harmless
    assert scrub(sensitive) != sensitive


def test_twins_agree_on_ids_under_any_key_and_after_any_word():
    ids = [fill(id) for id in ("{h32}", "{h31}g", "{h128}", "{h129}", "{h8}-{h4}-{h4}-{h4}-{h12}")]
    ids += [ids[-1][:at] + "-" + ids[-1][at + 1 :] for at in (0, 20, 35)]
    words = ["", "Key ", "OpenAI ", "ключ ", "subscriptionKey ", "x" * 14 + "Token ", "ID "]
    words += [letter * count + "token: " for letter in "aA" for count in (10, 11, 12, 130)]
    texts = [word + id for word in words for id in ids]
    for key in KEYS:
        assert_twins_agree(lambda key=key: everything_about(texts, [key] * len(texts)))


def test_scrubbing_twice_changes_nothing():
    once = scrub_many(many_mutated(1000))
    assert scrub_many(once) == once


def test_a_chain_of_values_that_expose_each_other_is_withheld_whole():
    assert scrub("+14155550123" * 3) == "[REDACTED:phone]" * 3
    assert scrub("+14155550123" * 50) == "[REDACTED]"


def test_time_is_linear_in_a_list_that_never_goes_on():
    def seconds(count):
        started = time.process_time()
        scrub("api_keys=1" * count)
        return time.process_time() - started

    seconds(100)
    assert seconds(8000) < 30 * max(seconds(1000), 0.002)


@pytest.mark.parametrize("gap", [",", ", ", "\n", "\t", ";", "|", "/", "、", '","'])
@pytest.mark.parametrize(
    "value",
    ["4111 1111 1111 1111", "ann@example.com", "203.0.113.9", "+14155550123", "07700900123"],
)
def test_a_dense_list_is_scrubbed_value_by_value(value, gap):
    # In a long row of numbers, which could be JSON, placeholders are quoted.
    scrubbed = scrub(gap.join([value] * 50)).replace('"', "")
    assert scrubbed == gap.replace('"', "").join([scrub(value)] * 50)


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_json_stays_valid_at_every_level(layout, ensure_ascii):
    rng = random.Random(0)
    scalars = [4111111111111111, 4155550123, 1234, -1234, 1.5e30, 12345.678, True, None]

    def value(depth):
        if depth == 0 or rng.random() < 0.4:
            return rng.choice([rng.choice(scalars), rng.choice(EXAMPLES), mutated(rng)[:60]])
        if rng.random() < 0.4:
            return [value(depth - 1) for _ in range(rng.randint(0, 4))]
        return {rng.choice([*KEYS, "pin"]): value(depth - 1) for _ in range(rng.randint(0, 4))}

    for _ in range(150):
        inner = json.dumps({"value": value(3)}, ensure_ascii=ensure_ascii, **layout)
        json.loads(scrub(inner))
        json.loads(json.loads(scrub(json.dumps({"arguments": inner})))["arguments"])


@pytest.mark.parametrize(
    "value",
    [
        {"row": ",4111111111111111,paid"},
        {"a": "<password>", "b": [1], "c": "</password>"},
        {"a": "password = `", "b": [1], "c": "`"},
        {"a:": ["b@tcp(db)"]},
        {"a": ["api_keys:\n", 1.5e30, "b"]},
    ],
)
def test_json_stays_valid_where_a_string_looks_like_its_surroundings(value):
    inner = json.dumps(value, separators=(",", ":"))
    assert json.loads(scrub(inner)).keys() == value.keys()
    assert json.loads(json.loads(scrub(json.dumps(inner)))).keys() == value.keys()


def test_a_number_in_json_becomes_a_string():
    text = '{"cards": [4111111111111111, 7], "pin": 4821, "note": "see [4111111111111111]"}'
    assert json.loads(scrub(text)) == {
        "cards": ["[REDACTED:card]", 7],
        "pin": "[REDACTED:password]",
        "note": "see [[REDACTED:card]]",
    }


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(EXAMPLES * 6),
        " ".join(EXAMPLES * 6).replace("\n", " "),
        fill("a\n-----BEGIN {}PRIVATE KEY-----\n" + "{b64}\n" * 3000 + "\nThe end.\n" * 2000),
        fill('a password="{a200000} ann@example.com" and more' + "." * 90_000),
        "ann@example.com," * 12_000,
        "password:\n  Zx9qw77\n" * 9000,
    ],
    ids=["lines", "one line", "long key", "long value", "no gaps", "name on the line before"],
)
def test_a_stream_gives_what_the_whole_text_gives(text, monkeypatch):
    monkeypatch.setattr(stream, "_BATCH", 70_001)
    pieces = [text[at : at + 9973] for at in range(0, len(text), 9973)]
    assert "".join(stream.scrub_stream(pieces, scrub)) == scrub(text) != text


def test_a_stream_is_written_as_it_is_read():
    pieces = iter(["words and ann@example.com\n" * 4000] * 10)
    assert next(stream.scrub_stream(pieces, scrub)).startswith("words and [REDACTED:email]\n")
    assert len(list(pieces)) > 5
