"""Checking a whole log against its checkpoint, in one pass and in constant memory."""

from collections.abc import Callable
from typing import NamedTuple

from phase_memory.audit import strays
from phase_memory.audit.checkpoint import Checkpoint, resume_tree, verify_checkpoint
from phase_memory.audit.damage import describe_change, describe_gap
from phase_memory.audit.errors import LogDamaged
from phase_memory.audit.notes import PublicKey
from phase_memory.audit.proofs import continues
from phase_memory.audit.tree import HASH_BYTES, Tree, hash_count
from phase_memory.model.errors import InvalidInput
from phase_memory.ports import AuditLog, Lines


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
        return [remark for applies, remark in remarks if applies]


def count_events(count: int) -> str:
    return f"{count:,} event{'' if count == 1 else 's'}"


def verify_log(
    log: AuditLog,
    key: PublicKey | None = None,
    kept: bytes | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> Verified:
    """Raise `LogDamaged` unless the log is as `key` signed it and continues checkpoint `kept`."""
    note, _, archive_note = log.seal()
    if note is None:
        raise LogDamaged("the checkpoint is missing, so nothing vouches for the events")
    trusted = key or _own_key(log)
    signed = verify_checkpoint(note, trusted)
    start = Tree()
    if archive_note is not None:
        archived = verify_checkpoint(archive_note, trusted, "the archive note", archived=True)
        start = resume_tree(archived, log.hashes)
    unsealed, torn, stray = _verify_lines(log, start, signed, progress)
    kept_size = None if kept is None else _verify_kept(log, signed, kept, trusted)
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
        opens_source = previous is None or previous[1:] != run[1:]
        if torn or (opens_source and run.first != tree.size + unsealed):
            if suspect:
                break
            raise LogDamaged(describe_gap(previous, tree.size + unsealed, run.first, run, torn))
        stray += (tree.size + at + 1 for at in strays.positions(run.data))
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
        raise LogDamaged(describe_change(log, *suspect, signed.size))
    if tree.size < signed.size:
        raise LogDamaged(describe_gap(previous, tree.size, signed.size, None, torn))
    if not intact:
        raise LogDamaged(
            f"events 1 to {signed.size:,} do not lead to the signed root: "
            "lines were changed, and their stored hashes with them"
        )
    return unsealed, torn, tuple(number for number in stray if number <= signed.size)


def _verify_kept(log: AuditLog, signed: Checkpoint, note: bytes, key: PublicKey) -> int:
    kept = verify_checkpoint(note, key, "the checkpoint that you kept")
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
