"""What the built-in rules and other scrubbers find, miss and alter by mistake.

A labelled value counts as found only if no letter or digit of it is left, whatever kind it was
taken for. A finding counts as right if it overlaps a value of one of those kinds, or a date.
"""

import json
import random
import re
from collections import Counter

import scrub_peers as peers
from outside_data import DATA, MEMORIES, has_data
from phase_memory.adapters.patterns import PatternsRedactor
from scrub_samples import cut, library_code, memory_strings, planted_values

KINDS = ("CREDIT_CARD", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS", "PHONE_NUMBER")
KINDS += ("STREET_ADDRESS",)
# Texts with these hold addresses or birth dates, so they are not clean. It is not our own test.
PERSONAL = re.compile(
    r"\w@[\w-]+\.\w|\d+\.\d+\.\d+\.\d+|[0-9a-f]{4}:[0-9a-f]*:"
    r"|(?is:(?:\bdob|birth|\bborn).{0,40}\d{4})"
)


def read(name):
    return [json.loads(line) for line in (DATA / name).read_text("utf-8").splitlines()]


def covers(spans, text, start, end):
    places = (at for at in range(start, end) if text[at].isalnum())
    return all(any(span[0] <= at < span[1] for span in spans) for at in places)


def labelled(find_all):
    if not has_data("pii/presidio-synth.jsonl", otherwise="Recall and precision are skipped"):
        return {}
    records = read("pii/presidio-synth.jsonl")
    texts = [record["full_text"] for record in records]
    found, total, right, findings = Counter(), Counter(), 0, 0
    for record, text, spans in zip(records, texts, find_all(texts), strict=True):
        labels = [
            (label["entity_type"], label["start_position"], label["end_position"])
            for label in record["spans"]
            if label["entity_type"] in (*KINDS, "DATE_TIME")
        ]
        for kind, start, end in labels:
            total[kind] += 1
            found[kind] += covers(spans, text, start, end)
        findings += len(spans)
        right += sum(any(s[0] < end and start < s[1] for _, start, end in labels) for s in spans)
    recall = {f"recall, {kind}": f"{found[kind] / total[kind]:.2f}" for kind in KINDS}
    return recall | {"precision": f"{right / findings:.2f}" if findings else "-"}


def reported_faults(find_all):
    names = "scrub-cases.jsonl", "scrub-cases-2.jsonl"
    if not has_data(*names, otherwise="The reported faults are skipped"):
        return {}
    cases = [case for name in names for case in read(name)]
    results = peers.scrubbing_with(find_all)(["".join(case["text"]) for case in cases])
    passed = sum(
        not any("".join(gone) in result for gone in case["gone"])
        and all(kept in result for kept in case["kept"])
        for case, result in zip(cases, results, strict=True)
    )
    return {"reported faults absent": f"{passed}/{len(cases)}"}


def common_kinds(find_all):
    values = planted_values(random.Random(1)).values()
    texts = [f"Note {before}{value} for later." for before, value in values]
    found = sum(
        any(
            start < text.index(value) + len(value) and text.index(value) < end
            for start, end in spans
        )
        for (_, value), text, spans in zip(values, texts, find_all(texts), strict=True)
    )
    return {"common kinds noticed at all": f"{found}/{len(texts)}"}


def clean_texts():
    groups = {}
    if has_data(*MEMORIES, otherwise="The share of clean memories altered is skipped"):
        groups["memories"] = sorted({text for name in MEMORIES for text in memory_strings(name)})
    groups["code"] = cut(library_code())
    return {name: [t for t in texts if not PERSONAL.search(t)] for name, texts in groups.items()}


def altered(find_all, clean):
    return {
        f"altered, of {len(texts):,} {name}": f"{sum(map(bool, find_all(texts))) / len(texts):.3%}"
        for name, texts in clean.items()
    }


def main():
    ours = PatternsRedactor()
    finders = {
        "phase-memory": lambda texts: [[span[:2] for span in row] for row in ours.find(texts)],
        "Presidio": peers.each(peers.presidio()),
        "datafog-core": peers.each(peers.datafog),
        "detect-secrets": peers.detect_secrets,
    }
    clean = clean_texts()
    columns = [
        labelled(find) | reported_faults(find) | common_kinds(find) | altered(find, clean)
        for find in finders.values()
    ]
    print(f"{'':<32}", *(f"{name:>15}" for name in finders))
    for row in columns[0]:
        print(f"{row:<32}", *(f"{column[row]:>15}" for column in columns))


if __name__ == "__main__":
    main()
