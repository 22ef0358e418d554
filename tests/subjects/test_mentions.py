"""A mention is found however it is written, and nothing else is."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phase_memory import InvalidInput
from phase_memory.digest import Key
from phase_memory.policy.mentions import Mentions, marks_of, prefilter, read_mentions

KEY = Key.fixed()


def matcher(*values):
    return Mentions(KEY, marks_of(KEY, read_mentions(values)))


def wide(text):
    return "".join(chr(ord(each) + 0xFEE0) if each != " " else "\u3000" for each in text)


SPELLINGS = [
    ("Dana Reyes", "DANA   reyes"),
    ("Dana Reyes", "dana_reyes"),
    ("Dana Reyes", "DanaReyes"),
    ("Dana Reyes", "Dana\nReyes"),
    ("Dana Reyes", "D a n a R e y e s"),
    ("Dana Reyes", wide("Dana Reyes")),
    ("Dana Reyes", "Da\u200bna\u00a0Re\u00adyes"),
    ("Dana Reyes", "Dana%20Reyes"),
    ("Ann", "a.n.n"),
    ("Al Li", "AL  LI"),
    ("Zoë Müller", unicodedata.normalize("NFD", "ZOË MÜLLER")),
    ("Zoë Müller", "Zoe Muller"),
    ("Zoë Müller", "Zo\\u00eb M\\u00fcller"),
    ("René", unicodedata.normalize("NFD", "René")),
    ("Strauß", "STRAUSS"),
    ("Işık", "IŞIK"),
    ("Οδυσσεύς", "ΟΔΥΣΣΕΥΣ"),
    ("김민수", unicodedata.normalize("NFD", "김민수")),
    ("ヤマダ", "ﾔﾏﾀﾞ"),
    ("dana@example.com", "dana%40example.com"),
    *(
        (number, layout)
        for number in ("+44 20 7946 0958", "020 7946 0958", "0044 (0)20 79460958")
        for layout in (
            "+442079460958",
            "+44 (0)20 7946 0958",
            "0044 20 7946 0958",
            "(020) 7946-0958",
            "02079460958",
            "20.7946.0958",
            wide("+44 20 7946 0958"),
            "٠٢٠٧٩٤٦٠٩٥٨",
        )
    ),
    ("(415) 555-0132", "+1 415 555 0132"),
    ("(415) 555-0132", "1-415-555-0132"),
    ("1-415-555-0132", "(415) 555 0132"),
    ("+14155550132", "4155550132"),
]


@pytest.mark.parametrize(("value", "written"), SPELLINGS)
def test_every_spelling_is_replaced_and_the_rest_is_kept(value, written):
    text = f"Ask {written}, at 100%."
    assert matcher(value).replace(text) == "Ask [ERASED], at 100%."
    for ascii_only in (True, False):
        batch = [json.dumps(each, ensure_ascii=ascii_only).encode() for each in ("é", text, "")]
        assert prefilter([value])(batch) == {1}


@pytest.mark.parametrize(
    ("value", "text", "left"),
    [
        ("Ann", "Ann's Annual plan for Joann", "[ERASED]'s Annual plan for Joann"),
        ("Ina", "Ina is in a meeting", "[ERASED] is in a meeting"),
        ("Ada", "id:3ada91 is Ada™", "id:3ada91 is [ERASED]™"),
        ("Dana Reyes", "dana.reyes84 and Dana Reyeson", "[ERASED]84 and Dana Reyeson"),
        ("Dana", '{"a":"Hi,\\nDana"}', '{"a":"Hi,\\n[ERASED]"}'),
        ("王伟", "我和王伟吃饭", "我和[ERASED]吃饭"),
        ("김민수", "김민수는 김민숙", "[ERASED]는 김민숙"),
        ("415 555 0132", "room 44, 415 555 0132", "room 44, [ERASED]"),
        ("415 555 0132", "tel4155550132 41555501329", "tel[ERASED] 41555501329"),
    ],
)
def test_only_whole_words_are_mentions(value, text, left):
    assert matcher(value).replace(text) == left


def test_keys_and_numbers_are_searched_at_any_depth():
    mentions = matcher("Dana", "Reyes", "415 555 0132")
    value = {"who": [{"Dana": 4155550132, "Reyes": 1, "age": 41.5, "ok": True}]}
    clean = {"who": [{"[ERASED]": "[ERASED]", "[ERASED]'": 1, "age": 41.5, "ok": True}]}
    assert mentions.are_in(value)
    assert mentions.replace(value) == clean
    assert not mentions.are_in(clean)


def test_renaming_keeps_different_names_apart():
    mentions = matcher("Dana Reyes")
    first, second = map(mentions.rename, ["people/dana-reyes.md", "people/Dana_Reyes.md"])
    assert first != second
    assert first.startswith("people/erased")
    assert first.endswith(".md")
    assert not mentions.are_in([first, second])


@pytest.mark.parametrize("value", ["", "Al", " - ", "1234", "a\u200b\u200bb", "Erased", "王"])
def test_a_value_that_would_match_too_much_is_refused_without_repeating_it(value):
    with pytest.raises(InvalidInput, match="value 2 would match too much"):
        read_mentions(["Dana Reyes", value])


PIECES = ["Dana", "dana", "Reyes", "Ann", "é", "\u0301", "\u200b", "%41", "%20", "\\n", "\\", "%"]
PIECES += ["\\u0061", " ", "-", '"', "\n", "+1", "415", "5550132", "ﬁ", "王", "伟", "x", "nn"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.booleans())
def test_the_prefilter_misses_no_mention_and_none_is_left(text, ascii_only):
    values = ["Dana Reyes", "Ann", "415 555 0132", "王伟"]
    mentions = matcher(*values)
    if mentions.are_in(text):
        assert prefilter(values)([json.dumps([text], ensure_ascii=ascii_only).encode()])
        many = "".join(map(chr, range(0x400, 0x440))).encode()  # which are folded another way
        assert prefilter(values)([many, json.dumps([text], ensure_ascii=False).encode()]) == {1}
        assert not mentions.are_in(mentions.replace(text))
    else:
        assert mentions.replace(text) == text
