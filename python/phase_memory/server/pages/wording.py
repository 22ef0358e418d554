"""The runtime's codes, in words for someone who has not read the manual."""

import re
from collections.abc import Mapping
from typing import Any

from phase_memory.audit.certificate import found_no_one
from phase_memory.policy.review import explain
from phase_memory.scan.wording import counted
from phase_memory.server.errors import as_http_error

KINDS = {
    "add": "Add",
    "refresh": "Edit",
    "delete": "Delete",
    "label": "Relabel",
    "archive": "Archive",
    "compact": "Merge",
    "stabilize": "Make more permanent",
    "profile": "Change the review rules",
    "undo": "Undo",
    "erase_subject": "Erase a person",
}
STATUSES = {
    "pending": "Waiting",
    "approved": "Approved, not applied",
    "stale": "Out of date",
    "rejected": "Rejected",
    "applied": "Applied",
    "withdrawn": "Withdrawn",
}
EVENTS = {
    "import": "Imported",
    "add": "Added",
    "refresh": "Edited",
    "delete": "Deleted",
    "label": "Labels changed",
    "archive": "Archived",
    "compact": "Merged",
    "stabilize": "Made more permanent",
    "undo": "Undone",
}
UNDO_EFFECTS = {
    "restore": "Goes back to its earlier version",
    "remove": "Is deleted",
    "relabel": "Gets its earlier labels back",
    "remove_edge": "This link is deleted",
}
WITHHELD = {
    "missing_required_label": "it lacks a required label",
    "denied_label": "it has a restricted label",
    "trust_zone": "it is in a trust zone that is closed here",
    "secret": "it is marked secret",
    "reauthorization_required": "reading it takes a further approval",
    "gateway": "the policy does not let you read it",
    "denied_source": "its source is withheld, or a change to who may read it is waiting",
    "unresolved_source": "a memory that it was made from is missing",
    "erasure_pending": "its owner is waiting to be erased",
    "invalid": "its restrictions cannot be read",
}
INACTIVE = {
    "archived": "Archived",
    "expired": "Expired",
    "deletion_requested": "Waiting to be deleted or undone",
}
REASONS = {
    "untrusted": "The agent had read something untrusted",
    "classifier": "A content check flagged it",
    "delete": "It deletes a memory",
    "undo": "It undoes earlier writes",
    "erase_subject": "It erases a person from every collection",
    "deleted_content": "It brings back something that was deleted",
    "policy_fields": "It changes who may read a memory",
    "stable_node": "It changes a long-standing memory",
    "withheld_node": "The requester may not read the memory",
    "stabilize": "It makes a memory more permanent",
    "phase": "It changes how permanent a memory is",
    "compact": "It merges memories",
    "refresh": "It edits a memory",
    "archive": "It archives a memory, or brings one back",
    "lineage": "It changes what a memory was made from",
    "expiry": "It changes when a memory expires",
    "deletion_pending": "The memory is waiting to be deleted",
    "restriction_pending": "A change to who may read the memory is waiting",
    "untrusted_source": "It was made from an untrusted memory",
    "weaker_profile": "It lets more changes through without a review",
    "gateway": "The policy asks for a review",
    "requester": "The requester asked for a review",
}
SIGNED_ONLY = "Only signed reviews count here, and a browser cannot sign them."
NEEDS_ALL_TENANTS = "This needs a sign-in for all tenants, with no policy of its own."
_REFUSALS = {
    "review_by_requester": "You asked for this change, so someone else must approve it.",
    "review_stale": "The memory has changed since this was requested. Reject the request.",
    "review_used": "It has been applied already.",
    "review_unsigned": SIGNED_ONLY,
    "context_fixed": NEEDS_ALL_TENANTS,
    "deletion_pending": "A deletion of this memory is waiting. Decide on that first.",
}


def title(action: Mapping[str, Any]) -> str:
    kind, count = action["kind"], len(action["nodes"])
    verb = KINDS.get(kind, kind.capitalize())
    what = "a memory" if count == 1 else counted(count, "memory", "memories") if count else "links"
    if kind == "undo":
        return f"Undo {undone(action['parameters'])}"
    if kind == "stabilize":
        return f"Make {what} more permanent"
    return verb if kind in ("profile", "erase_subject") else f"{verb} {what}"


def undone(asked: Mapping[str, Any]) -> str:
    if asked.get("run"):
        return f"what was written in conversation {asked['run']}"
    if asked.get("source"):
        return f"what was written after reading {asked['source']}"
    return f"what {asked['by']} wrote since {minute(asked['since'])}"


def reason(name: str) -> str:
    return REASONS.get(name) or explain([name]).capitalize()


def withheld(reasons: list[str]) -> str:
    return f"Withheld, because {' and '.join(WITHHELD.get(each, each) for each in reasons)}."


def failure(error: Exception) -> str:
    told = as_http_error(error)
    return _REFUSALS.get(told.code) or sentence(told.detail)


def sentence(message: str) -> str:
    message = re.sub("`([^`]*)`", r"“\1”", message)
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."


def receipt(deletion: Mapping[str, Any]) -> str:
    if deletion["kept"]:
        return f"Deleted. Copies may remain in {' and '.join(deletion['kept'])}."
    if deletion["erased"]:
        return "Erased."
    return "Deleted, but not yet erased from the disk. Ask an engineer to run phase-memory doctor."


def erasure(stated: Mapping[str, Any]) -> str:
    if stated["unreached"]:
        return f"These collections were not reached: {', '.join(stated['unreached'])}."
    if not stated["complete"]:
        return "Something is left, or could not be checked."
    if found_no_one(stated):
        return "No collection had a memory of this person. Check that their name was right."
    kept = any(each["kept"] for each in (*stated["stores"], stated["own_records"]))
    copies = " Copies may remain in the places that the certificate names." if kept else ""
    return f"Every collection was checked, and none of the person's memories is left.{copies}"


def minute(time: str) -> str:
    return f"{time[:16].replace('T', ' ')} UTC"
