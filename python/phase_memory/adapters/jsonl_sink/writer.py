"""Appending to a log and sealing it, in turns with other processes.

A writer trusts only its key and its memory. Each turn it looks for a newer checkpoint, and
goes on only if that continues the tree that it knows. Later lines need a voucher.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from phase_memory.adapters.descriptors import is_exposed, open_private, write_at
from phase_memory.adapters.jsonl_sink import bookmarks, disk
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.adapters.jsonl_sink.signer import Signer
from phase_memory.audit import LogDamaged, Tree, hash_count, resume_tree, strays, verify_checkpoint
from phase_memory.audit.proofs import continues
from phase_memory.audit.tree import HASH_BYTES, leaf_hash
from phase_memory.formats.output import sync_folder
from phase_memory.model.errors import AuditError

_WORTH_A_THREAD = 256 << 10
"""From this many bytes, a batch is hashed while it goes to the disk."""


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

    def drop_stale_bookmarks(self) -> None:
        """An older log that is put back can find those of a longer one beside it."""
        with self._turn():
            size, _ = bookmarks.read(self._files)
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
            log = open_private(self._files.active, os.O_RDWR | os.O_CREAT, self._files.hashes)
            active.callback(os.close, log)
            try:
                self._head = self._catch_up(hashes, log)
            except LogDamaged as error:
                raise refusal(self._files, error) from None
            yield Turn(hashes, log, lock.close, active.close)

    def _catch_up(self, hashes: int, log: int) -> Head:
        known = head = self._head
        if (note := disk.read(self._files.checkpoint)) is None:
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
            for lines in disk.read_lines(log, head.offset, vouched):
                grown = self._extend(grown, lines, hashes)
            head = grown if self._signer.vouches_for(grown.tree, grown.offset) else head
        if note != known.checkpoint:
            old, new, stored = known.tree, head.tree, partial(disk.read_hashes, hashes)
            same_past = continues(stored, old.size, old.root, new.size, new.root)
            if head.sealed < known.sealed or not same_past:
                raise LogDamaged("it was rolled back or rewritten while this process ran")
        if head.offset < status.st_size:
            head = self._take_in_strays(head, status.st_size, hashes, log)
        return head

    def _take_in_strays(self, head: Head, stop: int, hashes: int, log: int) -> Head:
        """Join what follows `head` into one line, in place: after a crash it is done again."""
        line = strays.join(b"".join(disk.read_lines(log, head.offset, stop))) + strays.ENDING
        write_at(log, head.offset, line)
        head = self._extend(head, line, hashes)
        self._signer.vouch(head.tree, head.offset)
        return head

    def _resume(self, note: bytes, hashes: int, log: int) -> Head:
        """The head at a checkpoint. Of the sealed lines, only the last is read."""
        stored = partial(disk.read_hashes, hashes)
        tree = resume_tree(verify_checkpoint(note, self._signer.key.public), stored)
        self._signer.verify_not_rolled_back(tree, stored)
        first = self._files.before_active()
        if first == tree.size:
            return Head(note, tree.size, tree, first, 0)
        if first < tree.size:
            for offset in self._likely_offsets(log, tree.size, first):
                line = disk.line_before(log, offset)
                if line is not None and leaf_hash(line) == stored(hash_count(tree.size - 1), 1):
                    return Head(note, tree.size, tree, first, offset)
        raise LogDamaged(f"its last sealed event, number {tree.size:,}, is not in its place")

    def _likely_offsets(self, log: int, size: int, first: int) -> Iterator[int]:
        """Where the sealed lines end: as noted, else as counted, for a crash can lose the note."""
        noted = (disk.read(self._files.offset) or b"").split()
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
            disk.overwrite(self._files.offset, hint, self._files.hashes, os.O_TRUNC)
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
        os.close(open_private(self._files.active, os.O_RDWR | os.O_CREAT, self._files.hashes))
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
