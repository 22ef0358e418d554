"""`scrub_many` beside other scrubbers, and its time on texts made to be slow.

Give `peers`, `ids`, `shapes`, `slowest` or `growth` to run one part.
"""

import sys
from functools import partial

import scrub_peers as peers
from harness import race, ratio, report
from outside_data import has_data
from phase_memory import _kernels, scrub, scrub_many
from scrub_samples import chat_with_ids, memory_strings, mixed

ONE_CORE, ALL_CORES, PURE = "scrub_many, one core", "scrub_many, all cores", "scrub_many, Python"
HYPERSCAN = ["Hyperscan, one pass", "Hyperscan, two passes"]
SLOW_UNITS = ["abc:1", "a@", "+0", "-fax", "pswd", "password=a ", "1.1.1.", "00 "]
SLOW_UNITS += [
    "api_keys=1",
    "AGE-SECRET-",
    "10:20:30 key=7a4b9c1e5d8f3a6b2c9e\n",
    "10:20:30 token 7.",
]
# Each replacement exposes the next value, so these are scanned 32 times and then withheld.
SLOW_UNITS += ["+14155550123", "-fax00B00nric00000000_keysapitokeneyJA"]


def on_one_core(texts):
    """In batches of about 100 kB, which are too small to be given a second thread."""
    step = max(1, 100_000 * 20 // len("".join(texts[:20]).encode()))
    return [scrub_many(texts[at : at + step]) for at in range(0, len(texts), step)]


def in_python(texts):
    with _kernels.using("python"):
        return scrub_many(texts)


def compare(title, texts, contenders, rounds=25):
    seconds = race({name: partial(work, texts) for name, work in contenders.items()}, rounds)
    report(title, seconds, sum(len(text.encode()) for text in texts) / 1000, "kB")
    return seconds


def fast_contenders():
    hyperscans = {name: peers.hyperscan(two_passes="two" in name) for name in HYPERSCAN}
    return {ALL_CORES: scrub_many, ONE_CORE: on_one_core} | hyperscans


def beside_peers():
    texts = mixed(40_000)
    others = {
        "scrub in a loop": peers.each(scrub),
        "datafog-core": peers.scrubbing_with(peers.each(peers.datafog)),
    }
    seconds = compare("40,000 mixed texts, 2% with a value", texts, fast_contenders() | others)
    ratio(seconds, ONE_CORE, HYPERSCAN, 2)
    ratio(seconds, ONE_CORE, ["datafog-core"], 10)
    ratio(seconds, ALL_CORES, HYPERSCAN, 4)
    ratio(seconds, ALL_CORES, [ONE_CORE], None)

    slow = {
        PURE: in_python,
        "scrubadub": peers.scrubbing_with(peers.each(peers.scrubadub())),
        "Presidio's patterns": peers.scrubbing_with(peers.each(peers.presidio())),
        "detect-secrets": peers.scrubbing_with(peers.detect_secrets),
    }
    ratio(compare("The first 2,000", texts[:2000], slow, rounds=2), PURE, ["scrubadub"], 1)


def among_ids():
    texts = chat_with_ids(40_000)
    seconds = compare("Chat with UUIDs, commit ids and numbers", texts, fast_contenders())
    ratio(seconds, ONE_CORE, HYPERSCAN, None)
    ratio(seconds, ALL_CORES, HYPERSCAN, 4)


def other_shapes():
    texts = mixed(20_000)
    shapes = {
        "Texts of 100 kB": [" ".join(texts[at : at + 330]) for at in range(0, len(texts), 330)],
        "A value in every text": mixed(20_000, share=1),
    }
    if has_data("memory/memorybank-zh.json", otherwise="Chinese chat is skipped"):
        chinese = [text for text in memory_strings("memory/memorybank-zh.json") if len(text) > 40]
        shapes["Chinese chat"] = [text.encode().decode() for text in chinese * 30]
    contenders = fast_contenders()
    for title, batch in shapes.items():
        seconds = compare(title, batch, contenders)
        ratio(seconds, ONE_CORE, HYPERSCAN, None)
        ratio(seconds, ALL_CORES, HYPERSCAN, None)


def slowest():
    texts = {repr(unit): unit * (100_000 // len(unit)) for unit in SLOW_UNITS}
    seconds = race({name: partial(scrub, text) for name, text in texts.items()}, 3)
    report("100 kB of each of the slowest texts known (target: 2,000 kB/s)", seconds, 100, "kB")


def growth():
    print("\nOne text of 1 MB, and of 10 MB")
    for backend in ("rust", "python"):
        for unit in ("7", "a@", "a"):
            with _kernels.using(backend):
                scrub(unit * 99)  # compiles the patterns
                texts = {size: unit * (size * 10**6 // len(unit)) for size in (1, 10)}
                seconds = race({size: partial(scrub, text) for size, text in texts.items()}, 1)
            small, large = seconds.values()
            print(f"  {backend:<8}{unit!r:<6}{small:8.3f} s{large:8.3f} s{large / small:6.1f}x")


if __name__ == "__main__":
    parts = {
        "peers": beside_peers,
        "ids": among_ids,
        "shapes": other_shapes,
        "slowest": slowest,
        "growth": growth,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
