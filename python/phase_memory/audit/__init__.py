"""The verifiable log: its tree, signatures and proofs. Nothing here knows how a log is stored.

A sink keeps lines, the hashes that `Tree.extend` gives and the checkpoint that `sign_checkpoint`
gives, and reads them back as a `phase_memory.ports.AuditLog`. See docs/log-format.md.
"""

from phase_memory.audit.checkpoint import (
    Checkpoint,
    resume_tree,
    sign_checkpoint,
    verify_checkpoint,
)
from phase_memory.audit.errors import LogDamaged
from phase_memory.audit.evidence import prove_event, verify_event
from phase_memory.audit.group import GroupCommit
from phase_memory.audit.notes import PublicKey, SigningKey
from phase_memory.audit.optional import OptionalSink
from phase_memory.audit.proofs import (
    continues,
    prove_consistency,
    prove_inclusion,
    verify_consistency,
    verify_inclusion,
)
from phase_memory.audit.tree import HASH_BYTES, Tree, hash_count
from phase_memory.audit.verify import Verified, verify_log

__all__ = [
    "HASH_BYTES",
    "Checkpoint",
    "GroupCommit",
    "LogDamaged",
    "OptionalSink",
    "PublicKey",
    "SigningKey",
    "Tree",
    "Verified",
    "continues",
    "hash_count",
    "prove_consistency",
    "prove_event",
    "prove_inclusion",
    "resume_tree",
    "sign_checkpoint",
    "verify_checkpoint",
    "verify_consistency",
    "verify_event",
    "verify_inclusion",
    "verify_log",
]
