"""What the certificate of an erasure states. It holds counts and names of stores, and no value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from phase_memory.audit import RotatingSink
from phase_memory.audit.certificate import sign_certificate
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import NotFound
from phase_memory.model.review import Case, short
from phase_memory.ports import AuditSink
from phase_memory.store import erasures
from phase_memory.store.erasures import Erasure
from phase_memory.store.rows import EVERY_GRAPH, UNERASED
from phase_memory.store.transaction import Transaction
from phase_memory.subjects.search import Subject

_NOT_COVERED = [
    "The audit log keeps the tenant's name, ids, actors and keyed digests, and no memory's text.",
    "Backups, exports, and prompts that were already sent are outside these stores.",
]
_UNSIGNED = {
    "code": "unsigned",
    "message": 'no sink has a signing key, so there is no certificate; add one with use = "jsonl"',
}
_UNPURGED = "free pages, until `phase-memory doctor` has purged them"


class Ending(NamedTuple):
    unreached: Sequence[str]
    is_open: bool
    in_the_log: int | None
    """How many events have a mention, as in an id. None if that was not looked at."""


def of(
    tx: Transaction, subject: Subject, case: Case, erasure: Erasure, ending: Ending
) -> dict[str, Any]:
    stores = erasure.totals()
    ours, counts = stores.pop(EVERY_GRAPH), erasure.stores.values()
    names = sorted(stores)
    is_clean = all(each["read_back"] and not each["left"] + each["unreadable"] for each in counts)
    return {
        "action_id": case.id,
        "case": case.action["parameters"].get("case"),
        "subject": subject.id,
        "requested_at": case.requested_at,
        "requesters": subject.mentions.rename(case.requesters),
        "reviewers": erasure.reviewers,
        "issued_at": write_time(tx.now),
        "operation_id": tx.operation_id,
        "replayed": erasure.replay is not None,
        "mentions_searched": bool(subject.mentions),
        "complete": is_clean and not ending.unreached,
        "open": ending.is_open,
        "stores": [
            {"name": shown, **stores[name]}
            for name, shown in zip(names, tx.pseudonymize(names), strict=True)
        ],
        "own_records": ours,
        "unreached": tx.pseudonymize(ending.unreached),
        "events_with_a_mention": ending.in_the_log,
        "not_covered": _NOT_COVERED,
    }


def certify(
    tx: Transaction, sinks: Sequence[AuditSink], action_id: str
) -> tuple[dict[str, Any], list[Diagnostic]]:
    """The certificate is signed on request, since the purge may fail after the action closes."""
    erasure = erasures.load(tx.writes, action_id)
    if not (stated := erasure and erasure.statement):
        raise NotFound(f"action {short(action_id)} is not an erasure, or has not been applied yet")
    if tx.store.read([UNERASED], ids=[stated["operation_id"]]):
        stated["own_records"]["kept"].append(_UNPURGED)
        stated["complete"] = False
    signer = next((each for each in sinks if isinstance(each, RotatingSink)), None)
    signed = signer and sign_certificate(signer.current_key(), stated)
    return {"erasure": stated, "certificate": signed}, [] if signed else [dict(_UNSIGNED)]
