"""The verifiable log: its tree, signatures and proofs. Nothing here knows how a log is stored.

A sink keeps lines, the hashes that `Tree.extend` gives and the checkpoint that `sign_checkpoint`
gives, and reads them back as a `phase_memory.ports.AuditLog`. See docs/reference/formats.md.
"""

from phase_memory.audit.certificate import verify_certificate
from phase_memory.audit.checkpoint import (
    Checkpoint,
    KeyRetired,
    RotatingSink,
    prove_event,
    resume_signing,
    resume_tree,
    sign_checkpoint,
    verify_checkpoint,
    verify_event,
)
from phase_memory.audit.keys import Handover, PublicKey, SigningKey
from phase_memory.audit.sinks import GroupCommit, OptionalSink
from phase_memory.audit.tree import (
    HASH_BYTES,
    LogDamaged,
    Tree,
    continues,
    hash_count,
    prove_consistency,
    prove_inclusion,
    verify_consistency,
    verify_inclusion,
)
from phase_memory.audit.verify import Verified, verify_log

__all__ = [
    "HASH_BYTES",
    "Checkpoint",
    "GroupCommit",
    "Handover",
    "KeyRetired",
    "LogDamaged",
    "OptionalSink",
    "PublicKey",
    "RotatingSink",
    "SigningKey",
    "Tree",
    "Verified",
    "continues",
    "hash_count",
    "prove_consistency",
    "prove_event",
    "prove_inclusion",
    "resume_signing",
    "resume_tree",
    "sign_checkpoint",
    "verify_certificate",
    "verify_checkpoint",
    "verify_consistency",
    "verify_event",
    "verify_inclusion",
    "verify_log",
]
