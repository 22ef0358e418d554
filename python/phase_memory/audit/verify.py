"""Checking a whole log against its checkpoint, in one pass and in constant memory."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from phase_memory.audit.checkpoint import Checkpoint, follow_checkpoint, resume_tree
from phase_memory.audit.keys import Handovers, PublicKey
from phase_memory.audit.query import numbered_lines, opens_source, stray_positions
from phase_memory.audit.tree import HASH_BYTES, LogDamaged, Tree, continues, hash_count, leaf_hash
from phase_memory.model.errors import InvalidInput
from phase_memory.ports import AuditLog, Lines

_LEAVES_PER_READ = 1 << 14
_LOOK_AHEAD = 100_000


class Verified(NamedTuple):
    """What holds for a log that is intact."""

    key: PublicKey
    trusted_own_key: bool
    """The key came with the log, so whoever could rewrite the log could replace it too."""
    checkpoint: bytes
    sealed: int
    """How many events the checkpoint covers, archived ones included."""
    archived: int
    unsealed: int
    """Events after the checkpoint, for which nothing vouches yet."""
    torn_bytes: int
    """The length of a last line that its writer did not finish."""
    kept: int | None
    """The size of the checkpoint that was kept elsewhere, which the log continues."""
    strays: tuple[int, ...] = ()
    """The numbers of the lines that were sealed as strays, and so prove no event."""
    handovers: Handovers = ()
    """The changes of the signing key."""

    def headline(self) -> str:
        count = self.sealed - self.archived - len(self.strays)
        return f"Verified: {count_events(count)} sealed and intact."

    def remarks(self) -> list[str]:
        """What a reader must know beside the headline."""
        some = ", ".join(map(str, self.strays[-10:]))
        kept = count_events(self.kept or 0)
        remarks = [
            (
                self.strays,
                f"Stray lines, left by a crash or added by hand: {len(self.strays):,}, the latest "
                f"at number {some}. No writer vouches for them; `audit log` marks them with ?.",
            ),
            (self.unsealed, f"Not yet sealed, and so not verified: {count_events(self.unsealed)}."),
            (self.torn_bytes, f"The last line is unfinished, at {self.torn_bytes:,} bytes."),
            (
                self.archived,
                f"Archived, and not read without --archive: {count_events(self.archived)}.",
            ),
            (
                self.kept is not None,
                f"The log continues the checkpoint that you kept, of {kept}.",
            ),
            (
                self.trusted_own_key,
                "This trusted the folder's own key. Give --key with a copy that was kept "
                "elsewhere, to rule out a log that was rewritten and re-signed.",
            ),
        ]
        rotations = (
            f"After event {each.size:,}, the key {each.old.id.hex()} handed over to {each.new}."
            for each in self.handovers
        )
        return [*(remark for applies, remark in remarks if applies), *rotations]


def count_events(count: int) -> str:
    return f"{count:,} event{'' if count == 1 else 's'}"


def verify_log(
    log: AuditLog,
    key: PublicKey | None = None,
    kept: bytes | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> Verified:
    """Raise `LogDamaged` unless the log is as `key` signed it and continues checkpoint `kept`.

    To get the `log` of a `jsonl` sink, call `JsonlSink.open_log(path)`, and close it afterwards.
    """
    note, _, archive_note = log.seal()
    if note is None:
        raise LogDamaged("the checkpoint is missing, so nothing vouches for the events")
    trusted = key or _own_key(log)
    signed, handovers = follow_checkpoint(note, trusted)
    first = handovers[0].old if handovers else trusted
    start = Tree()
    if archive_note is not None:
        archived = _verify_earlier(
            archive_note, first, handovers, "the archive note", archived=True
        )
        start = resume_tree(archived, log.hashes)
    unsealed, torn, stray = _verify_lines(log, start, signed, progress)
    for each in handovers:
        if not continues(log.hashes, each.size, each.root, *signed):
            raise LogDamaged(
                f"the log was rewritten: its first {each.size:,} events are not those that the "
                f"key {each.old.id.hex()} handed over"
            )
    kept_size = None if kept is None else _verify_kept(log, signed, kept, first, handovers)
    return Verified(
        key=trusted,
        trusted_own_key=key is None,
        checkpoint=note,
        sealed=signed.size,
        archived=start.size,
        unsealed=unsealed,
        torn_bytes=torn,
        kept=kept_size,
        strays=stray,
        handovers=handovers,
    )


def _own_key(log: AuditLog) -> PublicKey:
    try:
        return PublicKey.parse((log.seal().public_key or b"").decode(errors="replace"))
    except InvalidInput:
        raise LogDamaged("the log's own public key is missing or edited; give --key") from None


def _verify_lines(
    log: AuditLog, tree: Tree, signed: Checkpoint, progress: Callable[[int], None]
) -> tuple[int, int, tuple[int, ...]]:
    """How many lines are unsealed, the length of a torn one, and the numbers of the strays.

    Only the signed root decides. The stored hashes serve to name the place.
    """
    unsealed = torn = 0
    stray: list[int] = []
    suspect: tuple[Tree, Lines] | None = None
    previous: Lines | None = None
    for run in log.lines():
        if torn or (opens_source(run, previous) and run.first != tree.size + unsealed):
            if suspect:
                break
            raise LogDamaged(_describe_gap(previous, tree.size + unsealed, run.first, run, torn))
        stray += (tree.size + at + 1 for at in stray_positions(run.data))
        grown, hashes = tree.extend(run.data)
        if (beyond := grown.size - signed.size) > 0:
            unsealed += beyond
            grown, hashes = tree.extend(run.data.rsplit(b"\n", beyond + 1)[0] + b"\n")
            if tree.size >= signed.size:
                grown, hashes = tree, b""
        if not suspect and hashes != log.hashes(hash_count(tree.size), len(hashes) // HASH_BYTES):
            suspect = tree, run
        tree, previous, torn = grown, run, len(run.data) - run.data.rfind(b"\n") - 1
        progress(len(run.data))
    intact = (tree.size, tree.root) == signed
    if suspect and intact:
        raise LogDamaged(
            f"the events are intact, but the stored hashes of event {suspect[0].size + 1:,} or "
            "later ones are not; restore the hashes from a backup"
        )
    if suspect:
        raise LogDamaged(_describe_change(log, *suspect, signed.size))
    if tree.size < signed.size:
        raise LogDamaged(_describe_gap(previous, tree.size, signed.size, None, torn))
    if not intact:
        raise LogDamaged(
            f"events 1 to {signed.size:,} do not lead to the signed root: "
            "lines were changed, and their stored hashes with them"
        )
    return unsealed, torn, tuple(number for number in stray if number <= signed.size)


def _verify_earlier(
    note: bytes, first: PublicKey, handovers: Handovers, what: str, *, archived: bool = False
) -> Checkpoint:
    """A note that one of the log's keys signed, while it was that key's turn."""
    signed, own = follow_checkpoint(note, first, what, archived=archived)
    if handovers[: len(own)] != own:
        raise LogDamaged(
            f"the log lacks a hand-over that {what} has: "
            "it was rolled back, or continued with a retired key"
        )
    if (later := handovers[len(own) :]) and signed.size > later[0].size:
        raise LogDamaged(
            f"{what} covers {signed.size:,} events, but the key that signed it was retired after "
            f"event {later[0].size:,}"
        )
    return signed


def _verify_kept(
    log: AuditLog, signed: Checkpoint, note: bytes, first: PublicKey, handovers: Handovers
) -> int:
    kept = _verify_earlier(note, first, handovers, "the checkpoint that you kept")
    if kept.size > signed.size:
        raise LogDamaged(
            f"the log was rolled back: the checkpoint that you kept covers {kept.size:,} events, "
            f"and the log's own only {signed.size:,}"
        )
    if not continues(log.hashes, *kept, *signed):
        raise LogDamaged(
            f"the log was rewritten: its first {kept.size:,} events are not those of the "
            "checkpoint that you kept"
        )
    return kept.size


def _describe_gap(last: Lines | None, count: int, wanted: int, run: Lines | None, torn: int) -> str:
    """For `count` events where `wanted` should come before `run`, or before the log's end."""
    if last and torn:
        return f"{last.source}, line {count - last.first + 1:,}: event {count + 1:,} is cut off"
    if run and wanted < count:
        return f"{run.source}: starts at event {wanted + 1:,}, but {count:,} lines come before it"
    after = f"after {last.source}, line {count - last.first:,}" if last else "at the log's start"
    before = f" and before {run.source}" if run else ""
    return f"{after}{before}: {_missing(count, wanted)}; lines were cut off, or a segment is gone"


def _describe_change(log: AuditLog, tree: Tree, run: Lines, size: int) -> str:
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
    for first in range(start, stop, _LEAVES_PER_READ):
        last, base = min(first + _LEAVES_PER_READ, stop), hash_count(first)
        hashes = log.hashes(base, hash_count(last) - base)
        for index in range(first, last):
            at = (hash_count(index) - base) * HASH_BYTES
            if not (leaf := hashes[at : at + HASH_BYTES]):
                return
            yield leaf
