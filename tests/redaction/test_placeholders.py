import re

import pytest

from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.formats.plain import take_apart
from phase_memory.ports import Span
from phase_memory.redaction import Scrubber, pattern_rule
from phase_memory.redaction.placeholders import HiddenValues, with_originals

CARD = "4539 1488 0343 6467"


class Names:
    def find(self, texts):
        return [[Span(*m.span(), "name") for m in re.finditer("Zoë|Al", text)] for text in texts]


class Neighbours:
    """The second rule needs the start of a word, which the first one's placeholder gives it."""

    def kernel_rules(self):
        return [pattern_rule("first", "aaa"), pattern_rule("second", r"\bbbb")]


def scrubber(*more):
    return Scrubber([PatternsRedactor(), *more], bytes(32))


def written_back(new, original, using):
    def scrub(records):
        return [
            dict(zip(each, using.scrub(*take_apart([each], str)[1:])[0][1::2], strict=True))
            for each in records
        ]

    return with_originals(new, original, scrub, using)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (f"é {CARD} ann@example.com.", [CARD, "ann@example.com"]),
        ("Zoë Al, ann@example.com", ["Zoë", "Al", "ann@example.com"]),
        ("é aaabbb é aaabbb", ["aaa", "bbb", "aaa", "bbb"]),
        ("[REDACTED:email] and nothing", []),
    ],
)
def test_there_is_one_span_for_each_new_placeholder(text, values):
    using = scrubber(Names(), Neighbours())
    assert [text[span.start : span.end] for span in using.spans(text)] == values
    assert sum(using.scrub([text])[1].values()) == len(values)


def test_values_with_only_a_space_between_them_go_back_whole():
    original = {"text": f"Has {CARD} ann@example.com"}
    new = {"text": "Mail: [REDACTED:email]. Card: [REDACTED:card]."}
    restored = written_back(new, original, scrubber())
    assert restored == {"text": f"Mail: ann@example.com. Card: {CARD}."}


def test_a_value_is_looked_for_under_the_key_that_it_was_read_under():
    text = "x9-ann@example.com!Q7"
    original = {"password": text, "note": text}
    (password, note), _ = scrubber().scrub([text, text], list(original))
    restored = written_back({"password": password, "note": "See " + note}, original, scrubber())
    assert restored == {"password": text, "note": "See " + text}


def test_a_value_that_only_a_second_scan_finds_is_hidden_and_restored():
    values = HiddenValues(scrubber(Neighbours()))
    hidden = values.hide("is aaabbb")
    assert "aaa" not in re.sub(r":[a-f]{12}\]", "", hidden)
    assert values.restore(hidden) == "is aaabbb"
