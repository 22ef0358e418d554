"""Appending to a log and sealing it, in turns with other processes.

A writer trusts only its key and its memory. Each turn it looks for a newer checkpoint, and
goes on only if that continues the tree that it knows. Later lines need a tail MAC.
"""

import hmac
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from phase_memory.adapters.jsonl_files import (
    LogFiles,
    line_before,
    read_file,
    read_hashes,
    read_lines,
)
from phase_memory.adapters.private_files import is_exposed, write_at
from phase_memory.audit import (
    Checkpoint,
    KeyRetired,
    LogDamaged,
    SigningKey,
    Tree,
    hash_count,
    resume_signing,
    resume_tree,
    sign_checkpoint,
    verify_checkpoint,
)
from phase_memory.audit.keys import read_signing_key
from phase_memory.audit.query import STRAY_ENDING, join_strays
from phase_memory.audit.tree import HASH_BYTES, ReadHashes, continues, leaf_hash
from phase_memory.formats.output import create_file, sync_folder
from phase_memory.model.errors import AuditError

_TAIL_MAC = re.compile(rb"v1 ([0-9]{1,18}) [0-9a-f]{32}\n")
_WORTH_A_THREAD = 256 << 10
"""From this many bytes, a batch is hashed while it goes to the disk."""


class Signer:
    """Keeps a key's holders from signing what someone else put in the folder. Lock the log first.

    The tail MAC authenticates the lines after the checkpoint. A copy of the last checkpoint lies
    beside the key's file, where a rollback of the log's folder does not reach.
    """

    def __init__(
        self, files: LogFiles, keys: Sequence[SigningKey], key_file: Path | None = None
    ) -> None:
        self.key, self._spares = keys[0], [*keys]
        self.key_file = key_file
        self._files = files

    @property
    def _last_checkpoint(self) -> Path | None:
        id = self.key.public.id.hex()
        return self.key_file and self.key_file.with_suffix(f".{id}.checkpoint")

    def resume(self, note: bytes) -> Checkpoint:
        """Verify the log's checkpoint, and take up the key that it was handed over to."""
        try:
            self.key, signed = resume_signing(note, self.key, self._spares)
        except KeyRetired:
            if not self.key_file:
                raise
            paths = filter(Path.exists, (self.key_file, _next_file(self.key_file)))
            self.key, signed = resume_signing(note, self.key, [*map(read_signing_key, paths)])
            with suppress(OSError):  # the key is found where it is, too
                self._replace_key_file()
        return signed

    def hand_over(self, successor: SigningKey, tree: Tree, *, keep: bool) -> None:
        """The new checkpoint decides. Until it is written, the new key lies beside the old."""
        successor = self.key.hand_over(successor, tree)
        if keep and self.key_file:
            self._replace_key_file()
            _next_file(self.key_file).unlink(missing_ok=True)  # it never came to sign
            create_file(_next_file(self.key_file), f"{successor.secret}\n".encode())
        self._spares.append(successor)
        self._files.replace(self._files.checkpoint, note := sign_checkpoint(successor, tree))
        self.resume(note)
        self._copy_checkpoint(note)
        self._replace_key_file()

    def _replace_key_file(self) -> None:
        """The last step of a hand-over, which the next writer takes if a crash came first."""
        if not self.key_file or not (waiting := _next_file(self.key_file)).exists():
            return
        if read_signing_key(waiting).public == self.key.public:
            waiting.replace(self.key_file.resolve())
            sync_folder(waiting.parent)

    def has_signed(self) -> bool:
        return bool(self._last_checkpoint and self._last_checkpoint.exists())

    def sign(self, tree: Tree) -> bytes:
        """Make `tree`, whose lines and hashes are durable, the log's checkpoint."""
        note = sign_checkpoint(self.key, tree)
        self._files.replace(self._files.checkpoint, note)
        self._copy_checkpoint(note)
        return note

    def _copy_checkpoint(self, note: bytes) -> None:
        if self._last_checkpoint:
            # A copy that lags does no harm, and keys may be mounted read-only.
            with suppress(OSError):
                write = self._files.overwrite if self.has_signed() else self._files.replace
                write(self._last_checkpoint, note)

    def verify_not_rolled_back(self, signed: Tree, hashes: ReadHashes) -> None:
        if self._last_checkpoint and (note := read_file(self._last_checkpoint)):
            last = verify_checkpoint(note, self.key.public, str(self._last_checkpoint))
            if not continues(hashes, *last, signed.size, signed.root):
                raise LogDamaged(
                    f"it was rolled back or rewritten since its key signed event {last.size:,} "
                    f"(to go on from a backup all the same, move {self._last_checkpoint} elsewhere)"
                )

    def vouch(self, tree: Tree, offset: int) -> None:
        """Say that the lines up to `offset` are ours. A second sync would halve the speed."""
        self._files.overwrite(self._files.tail_mac, self._tail_mac(tree, offset))

    def vouched_offset(self) -> int:
        """Where the tail MAC claims that our lines end; `vouches_for` checks the claim."""
        found = _TAIL_MAC.match(read_file(self._files.tail_mac) or b"")
        return int(found[1]) if found else 0

    def vouches_for(self, tree: Tree, offset: int) -> bool:
        expected = self._tail_mac(tree, offset)
        stored = read_file(self._files.tail_mac) or b""
        return hmac.compare_digest(expected, stored[: len(expected)])

    def _tail_mac(self, tree: Tree, offset: int) -> bytes:
        code = hmac.digest(self.key.secret.encode(), b"voucher %d %b" % tree, "sha256")
        return b"v1 %d %b\n" % (offset, code[:16].hex().encode())


def _next_file(key_file: Path) -> Path:
    return Path(f"{key_file.resolve()}.next")


class Head(NamedTuple):
    """The log's end, as one writer knows it."""

    checkpoint: bytes = b""
    sealed: int = 0
    tree: Tree = Tree()
    first: int = 0
    """How many events come before the active file."""
    offset: int = 0
    """Where the tree's last line ends in the active file."""


class Turn(NamedTuple):
    """The open files of a writer that holds the lock. It may let go of either early."""

    hashes: int
    log: int
    unlock: Callable[[], None]
    close_log: Callable[[], None]


class Writer:
    """For one thread at a time."""

    def __init__(self, files: LogFiles, signer: Signer, max_bytes: int) -> None:
        self._files = files
        self._signer = signer
        self._max_bytes = max_bytes
        self._head = Head()
        self._failure: OSError | None = None

    @property
    def size(self) -> int:
        """How many events the log had at this writer's last turn."""
        return self._head.tree.size

    def append(self, lines: bytes) -> None:
        """Return once the lines are durable. If they do not fit, none of them stays."""
        is_large = len(lines) >= _WORTH_A_THREAD
        with self._turn() as turn:
            head = self._head
            try:
                if is_large:
                    grown = self._write_and_sync(head, lines, turn)
                else:
                    write_at(turn.log, head.offset, lines)
                    grown = self._extend(head, lines, turn.hashes)
                self._signer.vouch(grown.tree, grown.offset)
            except OSError:
                os.ftruncate(turn.log, head.offset)
                raise
            self._head = grown
            is_full = grown.offset >= self._max_bytes
            if not is_full:
                turn.unlock()  # other processes append meanwhile, and the kernel merges our syncs
            if not is_large:
                self._sync(turn.log)
            if is_full:
                with suppress(OSError):  # the events are kept, and the next append tries again
                    self._rotate(turn)

    def seal(self) -> None:
        """Sign a checkpoint, if there is anything new."""
        with self._turn() as turn:
            self._seal(turn)

    def hand_over(self, successor: SigningKey, *, keep: bool) -> None:
        with self._turn() as turn:
            self._seal(turn)
            self._head = self._head._replace(checkpoint=b"")  # the next turn reads it anew
            self._signer.hand_over(successor, self._head.tree, keep=keep)

    def drop_stale_bookmarks(self) -> None:
        """An older log that is put back can find those of a longer one beside it."""
        with self._turn():
            size, _ = self._files.read_bookmarks()
            if size > self.size:
                self._files.bookmarks.unlink()

    def _write_and_sync(self, head: Head, lines: bytes, turn: Turn) -> Head:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as beside:
            extended = beside.submit(self._extend, head, lines, turn.hashes)
            write_at(turn.log, head.offset, lines)
            self._sync(turn.log)
        return extended.result()

    @contextmanager
    def _turn(self) -> Iterator[Turn]:
        """Lock the log and catch up with it."""
        if self._failure:
            raise AuditError(
                f"the disk failed to sync the log ({self._failure.strerror}) and may have lost "
                "data; run `phase-memory audit verify`, then restart"
            )
        with ExitStack() as lock, ExitStack() as active:
            hashes = lock.enter_context(self._files.locked())
            log = self._files.open_active()
            active.callback(os.close, log)
            try:
                self._head = self._catch_up(hashes, log)
            except KeyRetired as error:
                raise KeyRetired(f"{self._files.active} cannot be continued: {error}") from None
            except LogDamaged as error:
                raise refusal(self._files, error) from None
            yield Turn(hashes, log, lock.close, active.close)

    def _catch_up(self, hashes: int, log: int) -> Head:
        known = head = self._head
        if (note := read_file(self._files.checkpoint)) is None:
            raise LogDamaged("the checkpoint is missing")
        status = os.fstat(log)
        if is_exposed(status):
            self._files.active.chmod(0o600)
        if note != known.checkpoint:
            head = self._resume(note, hashes, log)
        if status.st_size < head.offset:
            raise LogDamaged("lines were cut off")
        if os.fstat(hashes).st_size < hash_count(head.tree.size) * HASH_BYTES:
            raise LogDamaged("its stored hashes were cut off")
        if status.st_size == 0:
            sync_folder(self._files.folder)
        if head.offset < status.st_size:
            grown, vouched = head, min(self._signer.vouched_offset(), status.st_size)
            for lines in read_lines(log, head.offset, vouched):
                grown = self._extend(grown, lines, hashes)
            head = grown if self._signer.vouches_for(grown.tree, grown.offset) else head
        if note != known.checkpoint:
            old, new, stored = known.tree, head.tree, partial(read_hashes, hashes)
            same_past = continues(stored, old.size, old.root, new.size, new.root)
            if head.sealed < known.sealed or not same_past:
                raise LogDamaged("it was rolled back or rewritten while this process ran")
        if head.offset < status.st_size:
            head = self._join_unauthenticated(head, status.st_size, hashes, log)
        return head

    def _join_unauthenticated(self, head: Head, stop: int, hashes: int, log: int) -> Head:
        """Join what follows `head` into one line, in place: after a crash it is done again."""
        line = join_strays(b"".join(read_lines(log, head.offset, stop))) + STRAY_ENDING
        write_at(log, head.offset, line)
        head = self._extend(head, line, hashes)
        self._signer.vouch(head.tree, head.offset)
        return head

    def _resume(self, note: bytes, hashes: int, log: int) -> Head:
        """The head at a checkpoint. Of the sealed lines, only the last is read."""
        stored = partial(read_hashes, hashes)
        tree = resume_tree(self._signer.resume(note), stored)
        self._signer.verify_not_rolled_back(tree, stored)
        first = self._files.before_active()
        if first == tree.size:
            return Head(note, tree.size, tree, first, 0)
        if first < tree.size:
            for offset in self._likely_offsets(log, tree.size, first):
                line = line_before(log, offset)
                if line is not None and leaf_hash(line) == stored(hash_count(tree.size - 1), 1):
                    return Head(note, tree.size, tree, first, offset)
        raise LogDamaged(f"its last sealed event, number {tree.size:,}, is not in its place")

    def _likely_offsets(self, log: int, size: int, first: int) -> Iterator[int]:
        """Where the sealed lines end: as noted, else as counted, for a crash can lose the note."""
        noted = (read_file(self._files.offset) or b"").split()
        if noted[:2] == [b"v1", b"%d" % size] and noted[-1].isdigit() and len(noted[-1]) < 19:
            yield int(noted[-1])
        with open(log, "rb", closefd=False) as file:
            file.seek(0)
            if next(islice(file, size - first - 1, None), None):
                yield file.tell()

    def _extend(self, head: Head, lines: bytes, hashes: int) -> Head:
        tree, new = head.tree.extend(lines)
        write_at(hashes, hash_count(head.tree.size) * HASH_BYTES, new)
        return Head(head.checkpoint, head.sealed, tree, head.first, head.offset + len(lines))

    def _seal(self, turn: Turn) -> None:
        head = self._head
        if head.tree.size > head.sealed:
            self._sync(turn.log)
            self._sync(turn.hashes)
            hint = b"v1 %d %d\n" % (head.tree.size, head.offset)
            self._files.overwrite(self._files.offset, hint, os.O_TRUNC)
            note = self._signer.sign(head.tree)
            self._head = head._replace(checkpoint=note, sealed=head.tree.size)

    def _rotate(self, turn: Turn) -> None:
        """Always follows an append, so that others learn of it from the new checkpoint.

        Windows renames no file that is open, so there it fails for as long as a reader has it.
        """
        self._seal(turn)
        turn.close_log()
        head = self._head
        self._head = head._replace(checkpoint=b"")  # the next turn finds its place anew
        self._files.active.rename(self._files.segment(head.first, head.sealed))
        os.close(self._files.open_active())
        sync_folder(self._files.folder)

    def _sync(self, descriptor: int) -> None:
        try:
            os.fsync(descriptor)
        except OSError as error:
            # The kernel may have dropped the data, and would report a retry as a success.
            self._failure = error
            raise AuditError(f"the disk failed to sync the log ({error.strerror})") from None


def refusal(files: LogFiles, problem: object) -> LogDamaged:
    return LogDamaged(
        f"{files.active} cannot be continued: {problem}. Check it with `phase-memory audit "
        "verify`, and restore it; or move its files and its key aside to start a new one"
    )
