"""The examples of `rules.toml` and the hard cases, with their random parts filled in."""

import random
import re
import string
import tomllib
from pathlib import Path

from phase_memory.redaction.rulebook import BOOK, entries

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "A": string.ascii_uppercase + "234567",
    "l": string.ascii_lowercase + string.digits,
    "h": "0123456789abcdef",
    "H": "0123456789ABCDEF",
    "d": string.digits,
    "b": string.ascii_letters + string.digits + "+/",
}
MARKED = re.compile("«(.*?)»", re.DOTALL)


def with_examples(entry):
    """A row of `[tokens]` has one example for all its prefixes."""
    if "example" not in entry:
        return entry
    starts, example = entry["triggers"], entry["example"]
    found = "{}{}" if "«" in example else "«{}{}»"
    return entry | {
        "finds": [found.format(start, example) for start in starts],
        "spares": [start + rest for start in starts for rest in ("...", "example", "x" * 48)],
    }


def fill(example, seed=0):
    choose = random.Random(f"{seed}{example}").choices
    filled = re.sub(
        r"\{([aAlhHdb])(\d+)\}", lambda m: "".join(choose(ALPHABETS[m[1]], k=int(m[2]))), example
    )
    return filled.replace("{}", "")


def unmarked(example):
    return MARKED.sub(r"\1", example)


ENTRIES = [
    (with_examples(entry), rules)
    for entry, rules in entries(tomllib.loads(BOOK.read_text("utf-8")))
]
FOUND = [unmarked(fill(example)) for entry, _ in ENTRIES for example in entry["finds"]]
SPARED = [fill(example) for entry, _ in ENTRIES for example in entry["spares"]]


def cases(name):
    lines = (Path(__file__).parent / "redaction" / name).read_text("utf-8").splitlines()
    return [
        line.replace("⏎", "\n").replace("⇥", "\t").replace("{u}", "{h8}-{h4}-{h4}-{h4}-{h12}")
        for line in lines
        if line and not line.startswith("# ")
    ]


HARD_CASES = cases("hard_cases.txt") + cases("log_lines.txt")
