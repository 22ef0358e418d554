"""C2SP checkpoints, which sign a tree's size and root, and `tlog-proof` files of one event."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from phase_memory.audit.keys import Handovers, PublicKey, SigningKey, decode, encode
from phase_memory.audit.query import STRAY_SEPARATOR
from phase_memory.audit.tree import (
    LogDamaged,
    ReadHashes,
    Tree,
    leaf_hash,
    prove_inclusion,
    verify_inclusion,
)
from phase_memory.model.errors import AuditError
from phase_memory.ports import AuditLog

# Ends the first line of an archive note, so that neither kind of note can pass for the other.
_ARCHIVED = " archived v1"
_TEXT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n")
_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    re.escape(_HEADER) + r"\nextra (\S+)\nindex (0|[1-9][0-9]{0,17})\n((?:\S+\n)*)\n(.+)", re.DOTALL
)


class Checkpoint(NamedTuple):
    """How many events a log had when it was signed, and the root of their tree."""

    size: int
    root: bytes


class KeyRetired(LogDamaged):
    """The log is sound, but a key that this writer lacks has taken it over."""

    code = "key_retired"


@runtime_checkable
class RotatingSink(Protocol):
    """A sink whose log `phase-memory keys rotate` can hand over to a new key."""

    @property
    def key_file(self) -> Path | None:
        """The file of its key, if it has one. Only then can it keep a new key itself."""

    def current_key(self) -> SigningKey:
        """The key that signs the log now, with its hand-overs.

        Sign other notes with this one, so that the log's first public key verifies them too.
        """

    def hand_over(self, successor: SigningKey, *, keep: bool) -> None:
        """Seal the log, and go on with `successor`. Without `keep`, the caller has saved it."""


def sign_checkpoint(key: SigningKey, tree: Tree, *, archived: bool = False) -> bytes:
    """`tree` must be new, or extend what `resume_tree` gave for the last checkpoint.

    With `archived`, the note says that this tree's events were moved away on purpose.
    """
    return key.sign(f"{_origin(key.public, archived)}\n{tree.size}\n{encode(tree.root)}\n")


def verify_checkpoint(
    note: bytes, key: PublicKey, what: str = "the checkpoint", *, archived: bool = False
) -> Checkpoint:
    """Read a signed checkpoint. Raises `LogDamaged` unless `key`, or a successor, signed it."""
    return follow_checkpoint(note, key, what, archived=archived)[0]


def follow_checkpoint(
    note: bytes, key: PublicKey, what: str = "the checkpoint", *, archived: bool = False
) -> tuple[Checkpoint, Handovers]:
    """As `verify_checkpoint`, with the hand-overs that lead to the key which signed it."""
    text, handovers = key.follow(note, what)
    fields = _TEXT.fullmatch(text)
    if not fields or fields[1] != _origin(key, archived):
        raise LogDamaged(f"{what} is a note of another kind")
    signed = Checkpoint(int(fields[2]), decode(fields[3]))
    if handovers and not archived and signed.size < handovers[-1].size:
        raise LogDamaged(f"{what} ends before the hand-over to the key that signed it")
    return signed, handovers


def resume_signing(
    note: bytes, key: SigningKey, spares: Sequence[SigningKey] = ()
) -> tuple[SigningKey, Checkpoint]:
    """For a writer that last signed with `key`: the key that goes on from a checkpoint.

    That is `key`, or the one of `spares` that has taken over. Raises `KeyRetired` if it is neither.
    """
    failure: LogDamaged | None = None
    for each in (key, *spares):
        try:
            signed, handovers = follow_checkpoint(note, each.public)
        except LogDamaged as damage:
            failure = failure or damage
            continue
        if handovers[: len(key.handovers)] != key.handovers:
            raise LogDamaged("it was put back to a key that has been retired")
        if not handovers or handovers[-1].new == each.public:
            return each.after(handovers), signed
        failure = KeyRetired(
            f"its signing key was rotated after event {handovers[-1].size:,}. Give this process "
            f"the private key of {handovers[-1].new}, which `phase-memory keys rotate` saved"
        )
    assert failure
    raise failure


def resume_tree(checkpoint: Checkpoint, hashes: ReadHashes) -> Tree:
    """The tree that was signed, from a few stored hashes. Whatever extends it is consistent."""
    tree = Tree.stored(hashes, checkpoint.size)
    if tree.root != checkpoint.root:
        raise LogDamaged("the stored hashes do not lead to the signed root")
    return tree


def stated_size(note: bytes | None) -> int:
    """The size that a note claims, unverified; 0 if it has none."""
    fields = _TEXT.match((note or b"").decode(errors="replace"))
    return int(fields[2]) if fields else 0


def _origin(key: PublicKey, archived: bool) -> str:
    return key.name + _ARCHIVED if archived else key.name


def prove_event(log: AuditLog, index: int, line: bytes) -> bytes:
    """A proof that `line` is the log's event at `index`, counted from 0."""
    note = log.seal().checkpoint or b""
    if index >= (size := stated_size(note)):
        raise AuditError(
            f"event {index + 1:,} is not sealed yet; try again after the next checkpoint"
        )
    path = map(encode, prove_inclusion(log.hashes, index, size))
    return (
        "\n".join([_HEADER, f"extra {encode(line)}", f"index {index}", *path, "\n"]).encode() + note
    )


def verify_event(proof: bytes, key: PublicKey) -> tuple[int, bytes]:
    """The index and the line that a proof is about. Raises `LogDamaged` unless it holds."""
    if not (fields := _PROOF.fullmatch(proof.decode(errors="replace"))):
        raise LogDamaged("the proof is not as `audit prove` wrote it: it was edited or cut off")
    line, index = decode(fields[1]), int(fields[2])
    size, root = verify_checkpoint(fields[4].encode(), key, "the proof's checkpoint")
    verify_inclusion(leaf_hash(line), index, size, root, [*map(decode, fields[3].split())])
    if STRAY_SEPARATOR in line:
        raise LogDamaged("the proof is of a stray line, for which no writer vouches")
    return index, line
