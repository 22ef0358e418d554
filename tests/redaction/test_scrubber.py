import itertools
import os
import re
import signal

import pytest

from phase_memory import InvalidInput, RedactorError
from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.model.scan import Rule
from phase_memory.ports import Span
from phase_memory.redaction import Scrubber, term_rule
from twins import assert_twins_agree

KEY = bytes(range(32))
TOKEN = "gh" + "p_" + "a1B2c3D4e" * 4
CARD = "4539 1488 0343 6467"


class Finder:
    def __init__(self, pattern, kind="name", credential=False):
        self.pattern, self.kind, self.credential = pattern, kind, credential

    def find(self, texts):
        return [
            [Span(*m.span(), self.kind, self.credential) for m in re.finditer(self.pattern, text)]
            for text in texts
        ]


class Answer:
    def __init__(self, answer):
        self.find = answer


class Rules(Finder):
    def __init__(self, *rules):
        self.kernel_rules = lambda: rules


def test_values_are_replaced_and_counted_by_kind():
    texts = [f"{TOKEN} for ann@example.com", "nothing here", f"{CARD}, bo@example.org"]
    scrubbed, counts = Scrubber([PatternsRedactor()], KEY).scrub(texts)
    assert scrubbed == [
        "[REDACTED:github_token] for [REDACTED:email]",
        "nothing here",
        "[REDACTED:card], [REDACTED:email]",
    ]
    assert list(counts.items()) == [("card", 1), ("email", 2), ("github_token", 1)]


@pytest.mark.parametrize("redactors", [[], [PatternsRedactor()], [Finder("Zed")]])
def test_an_unchanged_text_is_the_same_object(redactors):
    text = "".join(["plain\\n", "ｔext"])
    assert Scrubber(redactors, KEY).scrub([text])[0][0] is text


def test_the_kernel_is_offered_only_if_it_does_the_whole_job():
    assert Scrubber([PatternsRedactor()], KEY).scanner is not None
    assert Scrubber([PatternsRedactor(), Finder("x")], KEY).scanner is None
    assert Scrubber([], KEY).scanner is None


def test_keeping_credentials_still_scrubs_personal_data():
    redactors = [PatternsRedactor(), Finder("Ann"), Finder("sesame", "word", credential=True)]
    scrubber = Scrubber(redactors, KEY, keep_credentials=True)
    [scrubbed], _ = scrubber.scrub([f"Ann sesame {TOKEN} {CARD}"])
    assert scrubbed == f"[REDACTED:name] sesame {TOKEN} [REDACTED:card]"


def test_spans_of_several_redactors_merge_and_leave_no_tail():
    scrubber = Scrubber([PatternsRedactor(), Finder("Ann ann"), Finder("com Ltd", "firm")], KEY)
    scrubbed = scrubber.scrub(["🎉 Ａ Ann ann@example.com Ltd, é"])
    assert scrubbed == (["🎉 Ａ [REDACTED:name], é"], {"name": 1})


def test_a_plugin_cuts_no_escape_and_no_placeholder():
    scrubber = Scrubber([Finder("nAnn|ACT")], KEY)
    assert scrubber.scrub([r'"a\nAnn" [REDACTED:name]'])[0] == [
        '"a[REDACTED:name]" [REDACTED:name]'
    ]


@pytest.mark.parametrize(
    "find",
    [
        lambda texts: int(texts[0]),
        lambda texts: None,
        lambda texts: [],
        lambda texts: [texts],
        lambda texts: [[Span(0, 99, "name")]],
        lambda texts: [[Span(-1, 2, "name")]],
        lambda texts: [[Span(2, 2, "name")]],
        lambda texts: [[Span(0.5, 2, "name")]],
        lambda texts: [[Span(0, 2, texts[0])]],
    ],
)
def test_a_plugin_that_fails_or_talks_nonsense_stops_the_work_and_shows_no_text(find):
    with pytest.raises(RedactorError, match="redactor Answer") as caught:
        Scrubber([Answer(find)], KEY).scrub(["private words"])
    assert "private" not in str(caught.value)
    assert caught.value.__cause__ is caught.value.__context__ is None


def test_a_plugin_may_give_rules_of_its_own_and_pass_others_on():
    plugin = Rules(term_rule("name", "Zed"), *PatternsRedactor().kernel_rules())
    assert Scrubber([plugin], KEY).scrub([f"Zed {CARD}"])[0] == ["[REDACTED:name] [REDACTED:card]"]


@pytest.mark.parametrize(
    "rule",
    ["Zed", Rule("name", (b"z",), "("), term_rule("name", "Zed")._replace(pattern="(?=Z)Zed")],
)
def test_a_rule_that_was_not_checked_is_refused_at_start_up(rule):
    with pytest.raises(RedactorError, match="redactor Rules gave a rule that is not as"):
        Scrubber([Rules(rule)], KEY)


@pytest.mark.parametrize("more", [[], [Finder("a")]])
@pytest.mark.parametrize(
    ("texts", "keys"), [(["a\ud800"], None), (["a"], ["\udfff"]), ([b"a"], None), (["a"], [])]
)
def test_what_is_not_text_is_refused_alike_by_both_twins(texts, keys, more):
    error, _ = assert_twins_agree(
        lambda: Scrubber([PatternsRedactor(), *more], KEY).scrub(texts, keys)
    )
    assert error is InvalidInput


def test_a_batch_split_over_threads_keeps_its_order():
    texts = [f"{n} {'words ' * 40}" + ("ann@example.com" * (n % 7 == 0)) for n in range(2000)]
    scrubbed, counts = Scrubber([PatternsRedactor()], KEY).scrub(texts)
    assert scrubbed == [text.replace("ann@example.com", "[REDACTED:email]") for text in texts]
    assert counts == {"email": 286}


def test_a_forked_child_can_scrub_on_several_threads():
    scrubber, texts = Scrubber([PatternsRedactor()], KEY), ["ann@example.com " + "x" * 999] * 500
    expected = scrubber.scrub(texts)
    if (child := os.fork()) == 0:
        os._exit(scrubber.scrub(texts) != expected)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(os.name != "posix", reason="needs timers")
@pytest.mark.parametrize(("more", "count"), [([], 1), ([Finder("x")], 1), ([], 10_000)])
def test_ctrl_c_stops_the_scrubbing_of_one_huge_text_or_of_many(more, count):
    scrubber, signals = Scrubber([PatternsRedactor(), *more], KEY), itertools.count(1)
    texts = ["a@" * ((10 << 20) // count)] * count

    def handler(*_):
        # Signals that have to wait for the end of a call arrive as one.
        if next(signals) == 3:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(KeyboardInterrupt) as stop:
            signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
            scrubber.scrub(texts)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert "spans_of" not in [frame.name for frame in stop.traceback]
    assert scrubber.scrub([CARD])[0] == ["[REDACTED:card]"]


def test_a_short_word_is_judged_anew_under_each_key():
    scrubber = Scrubber([PatternsRedactor()], KEY)
    scrubbed, _ = scrubber.scrub(["opensesame"] * 3, ["note", "password", "note"])
    assert scrubbed == ["opensesame", "[REDACTED:password]", "opensesame"]
