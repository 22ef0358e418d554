import json
import re

import pytest

from phase_memory import scrub, scrub_many
from phase_memory.redaction.program import scanner
from scrub_examples import ENTRIES, MARKED, fill, unmarked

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


def without_placeholders(text):
    return re.sub(r"\[REDACTED:\w+\]", "", text)


def test_tokens_of_a_hundred_services_are_known():
    assert len({rules[0].kind for _, rules in ENTRIES if rules[0].kind.endswith("_token")}) >= 100


def test_faults_reported_against_other_scrubbers_are_absent(outside_data):
    for line in (outside_data / "scrub-cases.jsonl").read_text().splitlines():
        case = json.loads(line)
        scrubbed = scrub("".join(case["text"]))
        assert not any("".join(parts) in scrubbed for parts in case["gone"]), case["id"]
        assert all(kept in scrubbed for kept in case["kept"]), case["id"]
