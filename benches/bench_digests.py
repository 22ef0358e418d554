"""Action ids on both twins, beside the ways that people hash JSON today."""

import hashlib
import json
import random
from functools import partial

import orjson
import rfc8785

from harness import race, ratio, report
from phase_memory import _kernels
from phase_memory.digest import Key, action_id, action_ids

OURS, ORJSON, RFC8785 = "action_ids, rust", "orjson sorted + SHA-256", "rfc8785 + SHA-256"


def make_action(rng):
    kind, count, parameters = rng.choice(
        [
            ("memory.archive", 1, {"rule": "idle", "idle_days": rng.randrange(400)}),
            ("memory.stabilize", 1, {"to": "stabilized", "from": "fluid", "score": rng.random()}),
            ("memory.refresh", 1, {"content_digest": rng.randbytes(32).hex(), "renew": True}),
            ("memory.delete_request", rng.randint(1, 3), {"cascade": True}),
            ("memory.compact", rng.randint(2, 6), {"content_digest": rng.randbytes(32).hex()}),
        ]
    )
    nodes = [f"note-{rng.randrange(10**7)}" for _ in range(count)]
    return {
        "kind": kind,
        "graph": f"support-{rng.randrange(50)}",
        "nodes": nodes,
        "parameters": parameters,
        "source_digests": {node: rng.randbytes(32).hex() for node in nodes},
    }


def on_python(work, value):
    with _kernels.using("python"):
        return work(value)


def with_orjson(actions):
    dumps, option, sha256 = orjson.dumps, orjson.OPT_SORT_KEYS, hashlib.sha256
    return ["action:" + sha256(dumps(action, option=option)).hexdigest() for action in actions]


def with_rfc8785(actions):
    return ["action:" + hashlib.sha256(rfc8785.dumps(action)).hexdigest() for action in actions]


def one_by_one(actions):
    return [action_id(action) for action in actions]


def compare(count, contenders, rounds, target):
    rng = random.Random(count)
    actions = json.loads(json.dumps([make_action(rng) for _ in range(count)]))
    size = sum(len(orjson.dumps(action)) for action in actions) // count
    seconds = race({name: partial(work, actions) for name, work in contenders.items()}, rounds)
    report(f"{count:,} actions of {size} bytes on average", seconds, count, "ids")
    ratio(seconds, OURS, [ORJSON], target)
    return seconds


def keyed_digests():
    key, text = Key.fixed(), "Prefers a window seat, and flies from Lisbon on Mondays. " * 5
    node = {"id": "n7", "text": text, "labels": ["travel"], "metadata": {"message_id": 2**62}}
    calls = [(key.text_digest, text), (key.content_digest, node), (key.opaque_id, "Lisbon")]
    seconds = race({f.__name__: lambda f=f, x=x: list(map(f, [x] * 10_000)) for f, x in calls})
    report("keyed digests of a 285-byte text, its node and a name", seconds, 10_000, "calls")


if __name__ == "__main__":
    fast = {OURS: action_ids, "action_id in a loop, rust": one_by_one, ORJSON: with_orjson}
    slow = {"action_ids, python": partial(on_python, action_ids), RFC8785: with_rfc8785}
    with _kernels.using("rust"):
        ratio(compare(20_000, fast | slow, 5, 2), OURS, [RFC8785], 15)
        compare(200_000, fast, 5, 2)
        compare(1_000, fast, 50, None)
        compare(20, fast, 500, None)
        keyed_digests()
