"""The `ner` redactor: the persons that it finds, the technical prose that it alters, its speed.

Options were chosen on the first half of each set, and the second half is held out. The pipeline of
transformers is timed if that package and PyTorch are installed.
"""

import hashlib
import json
import re
import sys
from collections import Counter
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from harness import race, ratio, report
from outside_data import DATA, has_data
from phase_memory import ConfigError
from phase_memory_ner import NerRedactor
from phase_memory_ner.redactor import DEFAULT_MODEL, DEFAULT_REVISION

PERSONS = "pii/presidio-synth.jsonl"
PER_PACKAGE = 4


def digest(text):
    return hashlib.sha256(text.encode()).digest()


def readmes():
    for package in distributions():
        if not package.name.startswith("phase-memory"):
            yield package.name, package.metadata.get("Description") or ""
    for path in Path.home().glob(".cargo/registry/src/*/*/README.md"):
        yield path.parent.name.rpartition("-")[0], path.read_text("utf-8")


def prose(readme):
    for block in re.split(r"\n\s*\n", re.sub(r"(?s)```.*?```", "", readme)):
        text = " ".join(block.split())
        lower_case_words = len(re.findall(r" [a-z]+\b", text))
        if block[:1].isalpha() and 100 <= len(text) <= 1000 and lower_case_words >= 12:
            yield text


def technical_paragraphs():
    """Two halves, from the installed packages and crates. No package is in both."""
    owners = {text: name for name, readme in sorted(readmes()) for text in prose(readme)}
    halves, taken = ([], []), Counter()
    for text in sorted(owners, key=digest):
        taken[owners[text]] += 1
        if taken[owners[text]] <= PER_PACKAGE:
            halves[digest(owners[text])[0] % 2].append(text)
    return halves


def persons_found(redactor, records):
    """A person counts as found only if no letter of the name is left."""
    texts = [record["full_text"] for record in records]
    found = []
    for record, text, spans in zip(records, texts, redactor.find(texts), strict=True):
        gone = {at for span in spans for at in range(span.start, span.end)}
        for label in record["spans"]:
            if label["entity_type"] == "PERSON":
                places = range(label["start_position"], label["end_position"])
                found.append(all(at in gone for at in places if text[at].isalnum()))
    return found


def share(flags):
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.1%})"


def bench_accuracy(redactors, paragraphs):
    records = []
    if has_data(PERSONS, otherwise="The persons found are skipped"):
        records = [json.loads(line) for line in (DATA / PERSONS).read_text("utf-8").splitlines()]
    print("\nTargets: 90% of persons found, and under 8% of technical paragraphs altered")
    print("A paragraph that really names a person counts as altered too")
    for name, redactor in redactors.items():
        for half, title in enumerate(("first half", "held out")):
            persons = share(persons_found(redactor, records[half::2])) if records else "-"
            altered = share([bool(spans) for spans in redactor.find(paragraphs[half])])
            print(f"  {name:<24}{title:<12}persons {persons:<22}altered {altered}", flush=True)


def bench_speed(redactors, texts):
    contenders = {name: lambda each=each: each.find(texts) for name, each in redactors.items()}
    if find_spec("transformers") and find_spec("torch"):
        import torch
        from transformers import pipeline

        torch.set_num_threads(1)
        stock = pipeline(
            "ner", DEFAULT_MODEL, revision=DEFAULT_REVISION, aggregation_strategy="first"
        )
        contenders |= {
            "pipeline": lambda: stock(texts),
            "pipeline, sorted batches of 8": lambda: stock(sorted(texts, key=len), batch_size=8),
        }
    else:
        print("\nThe pipeline is skipped: transformers and torch are not both installed")
    seconds = race(contenders, rounds=3)
    length = sum(map(len, texts)) // len(texts)
    report(f"{len(texts)} texts of about {length} characters", seconds, len(texts), "texts")
    if peers := [name for name in seconds if name not in redactors]:
        for name in redactors:
            ratio(seconds, name, peers, None)


def main():
    try:
        ours = {
            "ner": NerRedactor(threads=1),
            "ner, quantize = false": NerRedactor(threads=1, quantize=False),
        }
    except ConfigError as error:
        print(f"\nThe `ner` redactor is skipped: {error}")
        return
    paragraphs = technical_paragraphs()
    if "--speed" not in sys.argv:
        peers = {}
        if find_spec("en_core_web_sm"):
            from phase_memory_presidio import PresidioRedactor

            peers["presidio, persons only"] = PresidioRedactor(kinds=["person"])
        bench_accuracy(ours | peers, paragraphs)
    bench_speed(ours, paragraphs[0][:100])


if __name__ == "__main__":
    main()
