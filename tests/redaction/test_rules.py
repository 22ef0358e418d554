import json
import os
import re
from statistics import mean

import pytest

from phase_memory import scrub, scrub_many
from phase_memory.redaction.program import scanner
from phase_memory.redaction.rulebook import builtin_rules
from scrub_examples import ENTRIES, HARD_CASES, MARKED, fill, unmarked

# Their labels are cut into more parts than our spans are.
LOOSELY_LABELLED = ("STREET_ADDRESS", "DATE_TIME")

each_entry = pytest.mark.parametrize(
    ("entry", "rules"), ENTRIES, ids=[rules[0].kind for _, rules in ENTRIES]
)


@each_entry
def test_a_rule_finds_its_examples_alone_and_among_the_others(entry, rules):
    assert entry["finds"]
    for example in map(fill, entry["finds"]):
        expected = MARKED.sub(f"[REDACTED:{rules[0].kind}]", example)
        assert scanner(tuple(rules)).scrub([unmarked(example)])[0] == [expected]
        assert MARKED.sub("", example) == without_placeholders(scrub(unmarked(example)))


@each_entry
def test_no_rule_changes_what_one_must_spare(entry, rules):
    spared = [fill(example) for example in entry["spares"]]
    assert spared
    assert scrub_many(spared) == spared


@pytest.mark.parametrize("case", HARD_CASES, ids=range(len(HARD_CASES)))
def test_exactly_the_value_is_replaced(case):
    case = fill(case)
    assert without_placeholders(scrub(unmarked(case))) == without_placeholders(MARKED.sub("", case))


def without_placeholders(text):
    return re.sub(r"\[REDACTED:\w+\]", "", text)


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [
        ("password", 'any "words"\nat all', "password"),
        ("dbPassword", "opensesame", "password"),
        ("client_secret", "opensesame", "secret"),
        ("api_keys", "{h32}", "secret"),
        ("X-Api-Key", "{l12}", "secret"),
        ("token", "{h40}", "secret"),
        ("Authorization", "{h40}", "authorization"),
        ("Cookie", "sid={a20}", "cookie"),
        ("pin", "4821", "password"),
        ("cvv", "123", "card"),
        ("card_number", "4222222222222", "card"),
        ("ssn", "529473816", "ssn"),
        ("home_phone", "4155550123", "phone"),
        ("passport_number", "X12345678", "national_id"),
        *(("secret", word, None) for word in ("true", "False", "yes", "no", "1", "[REDACTED]")),
        ("reauthorization", "manager-approval", None),
        ("max_tokens", "4096", None),
        ("password_changed_at", "1761398455", None),
        ("key", "user-42", None),
        ("key", "{h8}-{h4}-{h4}-{h4}-{h12}", None),
        ("key", "id:{h32}", None),
        ("token_type", "Bearer", None),
        ("planned_action_id", "action:{h64}", None),
        ("created_at", "1761322104230938", None),
        ("ann@example.com", "plain words", None),
        ("deepgram", "7a{h38}", "secret"),
        ("shopKey", "7a{h30}", "secret"),
        ("note", "aB3dE6gH{a32}", "secret"),
        ("file_id", "aB3dE6gH{a32}", None),
        ("signature", "aB3dE6gH{a32}", None),
        ("key", "7a{h30}", None),
        ("cardNumber", "4222222222222", "card"),
        ("dob", "1985-03-14", "birth_date"),
        ("street", "Am Markt 3", "address"),
    ],
)
def test_a_key_is_context_for_its_value(key, value, kind):
    value = fill(value)
    [scrubbed], _ = scanner(builtin_rules()).scrub([value], [key])
    assert scrubbed == (f"[REDACTED:{kind}]" if kind else value)


def test_the_rules_that_run_are_those_whose_examples_are_tested():
    assert list(builtin_rules()) == [rule for _, rules in ENTRIES for rule in rules]


def test_tokens_of_a_hundred_services_are_known():
    assert len({rules[0].kind for _, rules in ENTRIES if rules[0].kind.endswith("_token")}) >= 100


@pytest.mark.parametrize("name", ["scrub-cases.jsonl", "scrub-cases-2.jsonl"])
def test_reported_faults_are_absent(outside_data, name):
    if not (cases := outside_data / name).exists() and not os.environ.get("CI"):
        pytest.skip(f"{name} has no public source")
    for line in cases.read_text().splitlines():
        case = json.loads(line)
        scrubbed = scrub("".join(case["text"]))
        assert not any("".join(parts) in scrubbed for parts in case["gone"]), case["id"]
        assert all(kept in scrubbed for kept in case["kept"]), case["id"]


def test_labelled_personal_data_is_found_and_little_else(outside_data):
    wanted = {"PHONE_NUMBER": 0.85} | dict.fromkeys(
        ["CREDIT_CARD", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS"], 0.98
    )
    kernel, found, right = scanner(builtin_rules()), {kind: [] for kind in wanted}, []
    loose = []
    for line in (outside_data / "pii/presidio-synth.jsonl").read_text("utf-8").splitlines():
        record = json.loads(line)
        everything = kernel.find(record["full_text"])
        spans = [span[:2] for span in everything if span[2] not in ("address", "birth_date")]
        labels = [each for each in record["spans"] if each["entity_type"] in wanted]
        places = [(each["start_position"], each["end_position"]) for each in labels]
        for label, place in zip(labels, places, strict=True):
            found[label["entity_type"]].append(place in spans)
        right += [span in places for span in spans]
        homes = [each for each in record["spans"] if each["entity_type"] in LOOSELY_LABELLED]
        loose += [
            any(each["start_position"] < end and start < each["end_position"] for each in homes)
            for start, end, kind, _ in everything
            if kind in ("address", "birth_date")
        ]
    assert all(mean(found[kind]) >= recall for kind, recall in wanted.items())
    assert mean(right) >= 0.98
    assert len(loose) > 50
    assert mean(loose) >= 0.98
