"""Made-up input for `bench`, the same on every run."""

from typing import Any

import orjson

POLICY = {"denied_labels": ["restricted"]}

_SENTENCES = (
    "The nightly export now runs after the ledger closes, so totals match by morning.",
    "She prefers short answers with one example, and asks for sources on anything medical.",
    "Retry the payment webhook at most 3 times; after that, open a ticket for finance.",
    "The migration to the new queue is planned for the second week of March.",
    "Use `cache.get_or_set(key, load, ttl=300)` instead of checking and then writing.",
    "会议改到周四下午，议程不变。",
    "Order 48213 was returned because the box arrived damaged.",
)


def nodes(count: int) -> bytes:
    """JSONL: three in ten nodes are restricted, and one in fifty holds an e-mail address."""

    def node(number: int) -> dict[str, Any]:
        text = " ".join(_SENTENCES[number * step % len(_SENTENCES)] for step in range(1, 5))
        return {
            "id": f"n{number}",
            "kind": "fact",
            "text": text + (f" Write to user{number}@example.com." if number % 50 == 3 else ""),
            "score": number % 97 / 100,
            "labels": [f"team-{number % 211}", "restricted" if number % 10 < 3 else "internal"],
            "created_at": "2027-01-01T09:00:00Z",
            "metadata": {"channel": "chat", "turn": number % 40},
        }

    return b"".join(orjson.dumps(node(number)) + b"\n" for number in range(count))


def actions(count: int) -> list[dict[str, Any]]:
    return [
        {
            "kind": "memory.stabilize",
            "graph": "bench",
            "nodes": [f"n{number}"],
            "parameters": {"phase": "stabilized"},
            "source_digests": {f"n{number}": f"{number:064x}"},
        }
        for number in range(count)
    ]
