"""What a key's holders tell each other, so that none signs what someone else put in the folder."""

import hmac
import re
from contextlib import suppress
from pathlib import Path

from phase_memory.adapters.jsonl_sink import disk
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.audit import LogDamaged, SigningKey, Tree, sign_checkpoint, verify_checkpoint
from phase_memory.audit.proofs import continues
from phase_memory.audit.tree import ReadHashes

_VOUCHER = re.compile(rb"v1 ([0-9]{1,18}) [0-9a-f]{32}\n")


class Signer:
    """Call it with the log locked.

    The voucher authenticates the lines after the checkpoint. The witness is a copy of the last
    checkpoint beside the key's file, where a rollback of the log's folder does not reach.
    """

    def __init__(self, files: LogFiles, key: SigningKey, key_file: Path | None = None) -> None:
        self.key = key
        self._files = files
        self._secret = key.secret.encode()
        self.witness = key_file and key_file.with_suffix(f".{key.public.id.hex()}.checkpoint")

    def has_signed(self) -> bool:
        return bool(self.witness and self.witness.exists())

    def sign(self, tree: Tree) -> bytes:
        """Make `tree`, whose lines and hashes are durable, the log's checkpoint."""
        note = sign_checkpoint(self.key, tree)
        disk.replace(self._files.checkpoint, note, self._files.hashes)
        if self.witness:
            # A witness that lags does no harm, and keys may be mounted read-only.
            with suppress(OSError):
                write = disk.overwrite if self.has_signed() else disk.replace
                write(self.witness, note, self._files.hashes)
        return note

    def verify_not_rolled_back(self, signed: Tree, hashes: ReadHashes) -> None:
        if self.witness and (note := disk.read(self.witness)):
            last = verify_checkpoint(note, self.key.public, str(self.witness))
            if not continues(hashes, *last, signed.size, signed.root):
                raise LogDamaged(
                    f"it was rolled back or rewritten since its key signed event {last.size:,} "
                    f"(to go on from a backup all the same, move {self.witness} elsewhere)"
                )

    def vouch(self, tree: Tree, offset: int) -> None:
        """Say that the lines up to `offset` are ours. A second sync would halve the speed."""
        disk.overwrite(self._files.voucher, self._voucher(tree, offset), self._files.hashes)

    def vouched_offset(self) -> int:
        """Where the voucher claims that our lines end; `vouches_for` checks the claim."""
        found = _VOUCHER.match(disk.read(self._files.voucher) or b"")
        return int(found[1]) if found else 0

    def vouches_for(self, tree: Tree, offset: int) -> bool:
        voucher = self._voucher(tree, offset)
        return hmac.compare_digest(voucher, (disk.read(self._files.voucher) or b"")[: len(voucher)])

    def _voucher(self, tree: Tree, offset: int) -> bytes:
        code = hmac.digest(self._secret, b"voucher %d %b" % tree, "sha256")
        return b"v1 %d %b\n" % (offset, code[:16].hex().encode())
