"""Nodes of about 480 bytes, 30% of them denied by `POLICY`, in some 2,000 classes."""

import random
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import orjson

POLICY = {
    "required_labels": ["project-local"],
    "denied_labels": ["restricted"],
    "trust_zone": "local",
    "secrets_allowed": False,
    "approved_reauthorizations": [],
}

# Python's own manual: prose with quotes, newlines and code, which any machine has.
PROSE = "\n".join(
    " ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n")
)

_DENIALS = [
    {"labels": ["project-local", "restricted"]},
    {"labels": ["personal"]},
    {"trust_zone": "web"},
    {"secret": True},
    {"reauthorization": "manager"},
]


def make_nodes(count: int, prose: str = PROSE, teams: int = 333) -> Iterator[dict]:
    chance = random.Random(7)
    for number in range(count):
        start = chance.randrange(len(prose) - 400)
        node = {
            "id": f"n{number}",
            "kind": chance.choice(["fact", "note", "event", "preference"]),
            "text": prose[start : start + chance.randrange(140, 380)],
            "score": round(chance.random(), 4),
            "labels": ["project-local"],
            "trust_zone": "local",
            "secret": False,
            "created_at": f"2026-{chance.randrange(1, 13):02}-14T09:30:00Z",
            "metadata": {"channel": "chat", "turn": chance.randrange(200)},
        }
        if chance.random() < 0.3:
            node |= chance.choice(_DENIALS)
        node["labels"] = [*node["labels"], f"team-{chance.randrange(teams)}"]
        yield node


def with_addresses(nodes: Iterator[dict]) -> Iterator[dict]:
    """One text in fifty gets an e-mail address."""
    for number, node in enumerate(nodes):
        yield node if number % 50 else node | {"text": f"Ask u{number}@example.com. {node['text']}"}


def write_nodes(path: Path, nodes: Iterator[dict]) -> None:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(node) + b"\n" for node in nodes)
