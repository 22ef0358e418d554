import random
import re
from ipaddress import ip_network

import pytest

from phase_memory import InvalidInput, scrub_many
from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.redaction import Scrubber, pattern_rule
from phase_memory.redaction.program import scanner
from twins import assert_twins_agree


def scrubbed(text, key=bytes(32), **options):
    redactor = PatternsRedactor(**options)
    return assert_twins_agree(lambda: Scrubber([redactor], key).scrub([text]))[0][0]


def test_a_kind_can_be_turned_off():
    assert scrubbed("10.1.2.3 a@example.com", off=["ip"]) == "10.1.2.3 [REDACTED:email]"


def test_allowed_values_stay():
    text = "Help@example.com, a@ours.example, 10.1.2.3 | a@ours.example.net"
    allow = ["help@example.com", "*@ours.example", "10.*"]
    assert scrubbed(text, allow=allow) == text.split("|")[0] + "| [REDACTED:email]"


def test_terms_match_in_any_case_and_spelling_but_not_inside_words():
    terms = {"project": ["Blue Falcon", "青鷹"], "name": ["Émile", "C++"]}
    text = "BLUE\n falcon, blue falconry, 是青鷹计划, ÉMILE e\u0301mile, ｃ＋＋"
    p, n = "[REDACTED:project]", "[REDACTED:name]"
    assert scrubbed(text, terms=terms) == f"{p}, blue falconry, 是{p}计划, {n} {n}, {n}"
    assert scrubbed("a term", terms=["term", "redacted"]) == "a [REDACTED:term]"


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"EMP-\d+", "EMP-１２３４５ emp-1", "§ emp-1"),
        (r"\b[A-Z]{3}-\d{4}\b", "ABC-1234 XABC-1234 ABC-12345", "§ XABC-1234 ABC-12345"),
        (r"(?i)badge (?P<value>\w+)", "Badge x7, ok", "Badge §, ok"),
        (r"\d{3}-(a|b)", "12345-b.", "§."),
        (r"n[°º].{2}", "nº 記x", "§x"),
    ],
)
def test_a_pattern_adds_a_kind(pattern, text, expected):
    assert scrubbed(text, patterns={"own": pattern}) == expected.replace("§", "[REDACTED:own]")


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a+)+b", "run away"),
        (r"[a-z]+@x", "run away"),
        (r"(?:a|aa){1,40}b", "run away"),
        (r"\w{1,30}\w{1,30}\w{1,30}!", "run away"),
        (r"a{1,99999}b", "too large"),
        (r"a*", "empty text"),
        (r"x(?:a?|b){1,3}", "empty text"),
        (r"^a", "anchor"),
        (r"a(?!b)", "looks ahead"),
        (r"(a)\1", "refers back"),
        (r"a++b", "possessive"),
        (r"[à-ü]", "outside ASCII"),
        (r"[[:alpha:]]", "not a regular expression"),
        (r"(", "not a regular expression"),
    ],
)
def test_a_pattern_that_could_differ_or_run_away_is_refused_with_the_reason(pattern, reason):
    with pytest.raises(ValueError, match=f"pattern for 'own' .*{reason}"):
        PatternsRedactor(patterns={"own": pattern})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"off": ["emails"]}, "did you mean 'email'"),
        ({"off": "ip"}, "take lists"),
        ({"allow": ["*"]}, "each value in allow"),
        ({"terms": [" "]}, "each term"),
        ({"patterns": {"two words": "a"}}, "must be a word"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        PatternsRedactor(**options)


def test_an_accepted_pattern_leaves_nothing_that_re_would_find():
    rng = random.Random(0)
    atoms = ["a", "B", "-", "1", r"\d", "[ab]", r"[ 1-2]", "(?:a|b1)", "(?:1-?)", r"\s", r"\w"]
    repeats = ["", "", "", "?", "{2}", "{1,3}", "{0,2}?", "+"]
    accepted = 0
    for _ in range(400):
        pattern = "".join(rng.choice(atoms) + rng.choice(repeats) for _ in range(rng.randint(1, 4)))
        try:
            rules = (pattern_rule("own", pattern),)
        except ValueError:
            continue
        accepted += 1
        texts = ["".join(rng.choices("aabB12- ", k=12)) for _ in range(20)]
        results, _ = assert_twins_agree(lambda: scanner(rules).scrub(texts))  # noqa: B023
        for text, result in zip(texts, results, strict=True):
            assert (result != text) == bool(re.search(pattern, text)), pattern
            assert not any(re.search(pattern, rest) for rest in re.split(r"\[.*?\]", result))
    assert accepted > 150


def test_pseudonyms_tell_values_apart_and_depend_on_the_key():
    text = "ann@example.com ANN@example.com bo@example.com 4111111111111111 4111-1111-1111-1111"
    ann, same, bo, card, spaced = (result := scrubbed(text, pseudonyms=True)).split()
    assert re.fullmatch(r"\[REDACTED:email:[0-9a-f]{12}\]", ann)
    assert ann == same != bo
    assert card == spaced
    assert scrubbed(result, pseudonyms=True) == result
    assert ann not in scrubbed(text, key=b"k" * 32, pseudonyms=True)


def test_scrub_many_takes_any_iterable_but_a_string():
    assert scrub_many(text for text in ["a@example.com"]) == ["[REDACTED:email]"]
    with pytest.raises(InvalidInput, match="call scrub"):
        scrub_many("a@example.com")


@pytest.mark.parametrize("number", ["+1 415 555 0123", "+1 (415) 555-0123", "+442079460958"])
def test_an_allowed_phone_number_stays_whole(number):
    texts = [f"dial {number}", "+1 415 555 0124"]
    assert list(map(len, PatternsRedactor(allow=[number]).find(texts))) == [0, 1]


@pytest.mark.parametrize(
    "network",
    [
        "10.0.0.0/8",
        "172.16.0.0/12",
        "203.0.113.64/27",
        "2001:db8::/32",
        "fe80::/10",
        "2a02:0:0:40::/59",
    ],
)
def test_an_allowed_network_spares_its_addresses_and_no_others(network):
    network, rng = ip_network(network), random.Random(0)
    redactor = PatternsRedactor(allow=[str(network)])
    size = network.num_addresses
    for offset in [-1, 1, size - 1, size + 1, *(rng.randrange(-size, 2 * size) for _ in range(40))]:
        address = network[0] + offset
        spellings = [f"from {address}.", f"from {address.exploded.upper()}"]
        assert [not spans for spans in redactor.find(spellings)] == [address in network] * 2


@pytest.mark.parametrize("network", ["10.1.2.3/8", "10.0.0.0/33", "10.1/16", "10.*/8"])
def test_a_bad_network_in_allow_is_refused(network):
    with pytest.raises(ValueError, match="allow has a bad network"):
        PatternsRedactor(allow=[network])
