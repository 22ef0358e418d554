"""Saying where a log that failed verification differs from what was signed, and how."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import dropwhile, islice

from phase_memory.audit.query import numbered_lines
from phase_memory.audit.tree import HASH_BYTES, Tree, hash_count, leaf_hash
from phase_memory.ports import AuditLog, Lines

_BATCH = 1 << 14
_LOOK_AHEAD = 100_000


def describe_gap(last: Lines | None, count: int, wanted: int, run: Lines | None, torn: int) -> str:
    """For `count` events where `wanted` should come before `run`, or before the log's end."""
    if last and torn:
        return f"{last.source}, line {count - last.first + 1:,}: event {count + 1:,} is cut off"
    if run and wanted < count:
        return f"{run.source}: starts at event {wanted + 1:,}, but {count:,} lines come before it"
    after = f"after {last.source}, line {count - last.first:,}" if last else "at the log's start"
    before = f" and before {run.source}" if run else ""
    return f"{after}{before}: {_missing(count, wanted)}; lines were cut off, or a segment is gone"


def describe_change(log: AuditLog, tree: Tree, run: Lines, size: int) -> str:
    """For the first line of `run` that is not the one stored. `tree` has all before the run."""
    lines = run.data.split(b"\n")[: size - tree.size]
    compared = zip(lines, _stored_leaves(log, tree.size, size), strict=False)
    for index, (line, stored) in enumerate(compared, tree.size):
        if leaf_hash(line) != stored:
            how = _how(log, index, line, stored, size)
            return f"{run.source}, line {index - run.first + 1:,}: {how}"
    return (
        f"{run.source}, line {tree.size - run.first + 1:,} or later: the events do not lead to "
        "the signed root, and the stored hashes are damaged too"
    )


def _how(log: AuditLog, index: int, line: bytes, stored: bytes, size: int) -> str:
    if leaf_hash(line.removeprefix(BOM_UTF8).removesuffix(b"\r")) == stored:
        return "it was saved with CRLF line ends or a byte order mark; copy the log as binary"
    found = leaf_hash(line)
    later = enumerate(_stored_leaves(log, index, size), index)
    belongs_at = next((at for at, leaf in later if leaf == found), None)
    following = islice(dropwhile(lambda each: each[0] < index, numbered_lines(log)), _LOOK_AHEAD)
    comes_later = any(leaf_hash(other) == stored for _, other in following)
    if belongs_at is None:
        if comes_later:
            return f"a line was inserted before event {index + 1:,}"
        return f"event {index + 1:,} was edited or replaced"
    if comes_later:
        return f"lines were reordered: event {belongs_at + 1:,} stands in place of {index + 1:,}"
    return f"{_missing(index, belongs_at)} before it; lines or a segment were removed"


def _missing(start: int, stop: int) -> str:
    if stop - start == 1:
        return f"event {stop:,} is missing"
    return f"events {start + 1:,} to {stop:,} are missing"


def _stored_leaves(log: AuditLog, start: int, stop: int) -> Iterator[bytes]:
    for first in range(start, stop, _BATCH):
        last, base = min(first + _BATCH, stop), hash_count(first)
        hashes = log.hashes(base, hash_count(last) - base)
        for index in range(first, last):
            at = (hash_count(index) - base) * HASH_BYTES
            if not (leaf := hashes[at : at + HASH_BYTES]):
                return
            yield leaf
