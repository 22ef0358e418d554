"""`redact` with scrubbing, on dumps of LangGraph, mem0 and the MCP memory server.

Usage: bench_dumps.py [RECORDS]. The peer is msgspec with Hyperscan, written for each dump's exact
layout, and must write the same bytes. A tenth of the records are restricted, where the layout has
a place for that, and one text in fifty holds an e-mail address.
"""

import hashlib
import random
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from uuid import UUID

import msgspec
import orjson

from bench_redact import MIDDLE, synced
from harness import race, ratio, report
from nodes import PROSE, write_nodes
from phase_memory import Runtime
from phase_memory.digest import Key
from scrub_peers import hyperscan_bytes

CONTEXT = {"denied_labels": ["restricted"], "all_tenants": True}
DENIED = f'{MIDDLE}"denied_label"]}}\n'.encode()
KEY = Key.generate()
USERS = 1000


class Maker(random.Random):
    def uuid(self) -> str:
        return str(UUID(int=self.getrandbits(128), version=4))

    def time(self) -> str:
        since = timedelta(microseconds=self.randrange(365 * 86_400 * 10**6))
        return (datetime(2026, 1, 1, tzinfo=UTC) + since).isoformat()

    def text(self, shortest: int = 60, longest: int = 260, share: float = 0.02) -> str:
        start = self.randrange(len(PROSE) - longest)
        text = PROSE[start : start + self.randrange(shortest, longest)]
        return f"Ask u{start}@example.com. {text}" if self.random() < share else text

    def labels(self) -> dict:
        return {"labels": ["restricted"]} if self.random() < 0.1 else {}


def langgraph_items(count: int) -> Iterator[dict]:
    """`Item.dict()` of what langmem stores."""
    make = Maker(1)
    users = [make.uuid() for _ in range(USERS)]
    for _ in range(count):
        yield {
            "namespace": ["memories", make.choice(users)],
            "key": make.uuid(),
            "value": {"kind": "Memory", "content": {"content": make.text()}, **make.labels()},
            "created_at": make.time(),
            "updated_at": make.time(),
        }


def mem0_memories(count: int) -> Iterator[dict]:
    """The results of `Memory.get_all`."""
    make = Maker(2)
    users = [make.uuid() for _ in range(USERS)]
    for _ in range(count):
        yield {
            "id": make.uuid(),
            "memory": (text := make.text()),
            "hash": hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(),
            "metadata": make.labels() or None,
            "created_at": make.time(),
            "updated_at": make.time(),
            "user_id": make.choice(users),
        }


def mcp_graph(count: int) -> Iterator[dict]:
    """As the reference server saves it: the entities, and then as many relations."""
    make = Maker(3)
    words = sorted({word for word in PROSE.split() if word.isascii() and word.isalpha()})
    pairs = (
        f"{make.choice(words).title()} {make.choice(words).title()}" for _ in range(count // 2)
    )
    names = list(dict.fromkeys(pairs))
    for name in names:
        yield {
            "type": "entity",
            "name": name,
            "entityType": make.choice(["person", "project", "organization", "event"]),
            "observations": [make.text(30, 120) for _ in range(make.randrange(1, 7))],
        }
    for _ in names:
        ends = {"from": make.choice(names), "to": make.choice(names)}
        yield {"type": "relation", **ends, "relationType": make.choice(["works_on", "knows"])}


class Labelled(msgspec.Struct, gc=False):
    labels: tuple[str, ...] = ()


class Item(msgspec.Struct, gc=False):
    namespace: tuple[str, ...]
    key: str
    value: Labelled


class Memory(msgspec.Struct, gc=False):
    id: str
    hash: str
    metadata: Labelled | None = None


class Line(Labelled):
    name: str | None = None
    kind: str = msgspec.field(default="", name="entityType")
    source: str = msgspec.field(default="", name="from")
    target: str = msgspec.field(default="", name="to")


def withheld(id: str, kind: str = "note") -> bytes:
    return f'{{"id":"{id}","kind":"{kind}'.encode() + DENIED


def langgraph_peer(lines, write, scrub) -> None:
    decode = msgspec.json.Decoder(Item).decode
    for line in lines:
        item = decode(line)
        if "restricted" in item.value.labels:
            write(withheld(KEY.opaque_id(orjson.dumps([*item.namespace, item.key]).decode())))
        else:
            write(scrub(line))


def mem0_peer(lines, write, scrub) -> None:
    decode = msgspec.json.Decoder(Memory).decode
    for line in lines:
        memory = decode(line)
        if memory.metadata and "restricted" in memory.metadata.labels:
            write(withheld(memory.id))
        elif (clean := scrub(line)) is line:
            write(line)
        else:
            write(clean.replace(memory.hash.encode(), b"[REDACTED]"))


def mcp_peer(lines, write, scrub) -> None:
    """One pass, since it counts on the entities coming first."""
    decode, hidden = msgspec.json.Decoder(Line).decode, set()
    for line in lines:
        each = decode(line)
        if "restricted" in each.labels:
            hidden.add(each.name)
            write(withheld(KEY.opaque_id(each.name), each.kind))
        elif each.name or not (each.source in hidden or each.target in hidden):
            write(scrub(line))


DUMPS = {
    "LangGraph": (langgraph_items, langgraph_peer),
    "mem0": (mem0_memories, mem0_peer),
    "MCP": (mcp_graph, mcp_peer),
}


def by_hand(peer, scrub, source: Path, target: Path) -> None:
    with source.open("rb", 1 << 20) as lines, target.open("wb", 1 << 20) as out:
        peer(lines, out.write, scrub)


def main(count: int, folder: Path) -> None:
    source, runtime, peer_name = folder / "dump.jsonl", Runtime(key=KEY), "msgspec + Hyperscan"
    for name, (records, peer) in DUMPS.items():
        write_nodes(source, records(count))
        glued = partial(by_hand, peer, hyperscan_bytes())
        contenders = {
            "ours": partial(runtime.redact, source, folder / "ours", policy_context=CONTEXT),
            peer_name: partial(synced, glued, source, folder / peer_name),
        }
        seconds = race(contenders, prepare=lambda each: (folder / each).unlink(missing_ok=True))
        outputs = [(folder / each).read_bytes().splitlines() for each in contenders]
        # Two sets of patterns cannot agree on every run of digits.
        differing = sum(ours != theirs for ours, theirs in zip(*outputs, strict=True))
        if differing > count / 1000:
            sys.exit(f"{name}: the peer wrote {differing:,} lines differently")
        in_python = contenders["ours"]().data["read_in_python"]
        title = f"{name}: {in_python:,} lines read in Python, {differing:,} scrubbed differently"
        report(title, seconds, source.stat().st_size / 1e6, "MB")
        ratio(seconds, "ours", [peer_name], 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 300_000, Path(scratch))
