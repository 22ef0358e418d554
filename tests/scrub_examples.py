"""The examples of `rules.toml` and the hard cases, with their random parts filled in."""

import random
import re
import string
from pathlib import Path

from phase_memory.redaction.rulebook import entries

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "A": string.ascii_uppercase + "234567",
    "l": string.ascii_lowercase + string.digits,
    "h": "0123456789abcdef",
    "d": string.digits,
    "b": string.ascii_letters + string.digits + "+/",
}
ENTRIES = list(entries())
MARKED = re.compile("«(.*?)»", re.DOTALL)


def fill(example, seed=0):
    choose = random.Random(f"{seed}{example}").choices
    filled = re.sub(
        r"\{([aAlhdb])(\d+)\}", lambda m: "".join(choose(ALPHABETS[m[1]], k=int(m[2]))), example
    )
    return filled.replace("{}", "")


def unmarked(example):
    return MARKED.sub(r"\1", example)


FOUND = [unmarked(fill(example)) for entry, _ in ENTRIES for example in entry["finds"]]
SPARED = [fill(example) for entry, _ in ENTRIES for example in entry["spares"]]

HARD_CASES = [
    line.replace("⏎", "\n")
    for line in (Path(__file__).parent / "redaction/hard_cases.txt").read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]
