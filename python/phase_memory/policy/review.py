"""The review rule: when a change waits, and which approval lets it through.

Every change to a memory that exists, ours or a backend's, is an action. It is applied at once if
`reasons` finds none and nobody has rejected it. Otherwise it waits in the ledger until `verify`
accepts an approval. A new memory is an action only if a check in `write.py` flags it, the gateway
asks for a review, or it has the id of a stored node's missing source, which changes that node's
lineage. An action's id is a digest of its content and of all that it replaces, and the action is
built again when it is applied, so an approval fits only what was reviewed.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from phase_memory.formats.values import read_time
from phase_memory.model.errors import Refusal
from phase_memory.model.node import PHASES, Node
from phase_memory.model.review import OPEN, REJECTED, Case, ReviewRecord, is_undo
from phase_memory.model.review import short as short

TRIGGERS = {
    "stabilize": "it moves a node up a phase",
    "compact": "it merges nodes",
    "refresh": "it renews or edits a node",
    "archive": "it archives a node, or brings one back",
    "delete": "it deletes memory",
    "stable_node": "it changes a stabilized or rigid node",
    "policy_fields": "it changes who may read a node",
    "phase": "it changes a node's phase",
    "lineage": "it changes what a node derives from",
    "expiry": "it changes when a node expires",
}
"""What a profile can put under review. The built-in one has all but `refresh` and `archive`."""

ALWAYS_REVIEWED = {
    "untrusted": "it comes from a run that has read something untrusted",
    "untrusted_source": "it derives from an untrusted memory",
    "classifier": "a classifier asks for a review",
    "undo": "it undoes earlier writes",
    "erase_subject": "it erases a person from every store",
    "deleted_content": "it brings back what was deleted",
    "deletion_pending": "a deletion of that node waits",
    "restriction_pending": "a change of who may read that node waits",
    "weaker_profile": "it takes something out from under review",
    "withheld_node": "it changes a node that the requester may not read",
    "gateway": "the gateway asks for a review",
    "requester": "its requester asks for a review",
}
_EXPLANATIONS = TRIGGERS | ALWAYS_REVIEWED
_CLOCK_SKEW = timedelta(minutes=5)


class ReviewRules(NamedTuple):
    """Which reviews count."""

    allow_marker: bool = False
    """Whether `approval_marker=` and `--marker` count as a review. It is true for a `Runtime()`
    that is given no `gateway` and no `review`.
    """
    allow_self_review: bool = False
    """Whether a requester may approve their own action."""
    expires_after: timedelta | None = timedelta(days=7)
    """How long an approval lasts, such as `"12h"`, or `"never"`."""
    reviewers: Mapping[str, list[Any]] | None = None
    """A table from each reviewer's name to one or more `ssh-ed25519 ...` lines. Once there is such
    a table, only the reviews that they sign count.
    """


class Change(NamedTuple):
    kind: str
    before: Sequence[Node]
    after: Sequence[Node]
    flags: Collection[str]
    """The triggers that were found elsewhere, as by the checks of a write."""
    touches_withheld: bool
    gateway_asks: bool
    deletions_ahead: Collection[str]
    """Other actors' waiting deletions, of a node that it changes or derives from."""
    restrictions_ahead: Collection[str]
    """Other waiting changes of who may read a node that it changes."""
    is_untrusted: bool = False
    replaces_untrusted: bool = False
    """A trusted write may take the place of what nobody has approved, as if that were not there."""


class ReviewContext(NamedTuple):
    rules: ReviewRules
    now: datetime
    applier: str
    operation_id: str


def effects(kind: str, before: Sequence[Node], after: Sequence[Node]) -> set[str]:
    """The triggers that follow from what an action does."""
    found = {kind, "archive"} if kind == "compact" else {kind}
    if kind != "label" and any(node.phase in ("stabilized", "rigid") for node in before):
        found.add("stable_node")
    if kind in ("refresh", "label"):
        (old,), (new,) = before, after
        # A new tag can only deny, so it needs no review.
        old_tags_only = new.node_class._replace(tags=new.node_class.tags & old.node_class.tags)
        changed = {
            "policy_fields": old_tags_only != old.node_class,
            "phase": new.phase != old.phase,
            "stabilize": PHASES.index(new.phase) > PHASES.index(old.phase),
            "lineage": new.sources != old.sources,
            "expiry": new.expires_at != old.expires_at,
            "archive": new.archived != old.archived,
        }
        found.update(name for name, holds in changed.items() if holds)
    return found


def reasons(change: Change, reviewed: Collection[str], known: Case | None) -> list[str]:
    """Why a change needs a review, if it does. `reviewed` is what the profile asks for."""
    triggers = set(change.flags)
    if not change.replaces_untrusted:
        triggers |= effects(change.kind, change.before, change.after)
    found = {name for name in triggers if name in reviewed or name in ALWAYS_REVIEWED}
    only_denies = change.kind == "label" and "policy_fields" not in triggers
    facts = {
        "withheld_node": change.touches_withheld and not (only_denies or change.replaces_untrusted),
        "untrusted": change.is_untrusted,
        "gateway": change.gateway_asks,
        "deletion_pending": change.deletions_ahead,
        "restriction_pending": change.restrictions_ahead,
    }
    found.update(name for name, holds in facts.items() if holds)
    # What held for the requester is not waived because someone else applies the action.
    if known and known.state in (OPEN, REJECTED) and not known.planned:
        found.update(set(known.reasons) - {"untrusted"})  # that one follows the origin
    return [name for name in _EXPLANATIONS if name in found]


def counts_while_waiting(case: Case) -> bool:
    """Whether a deletion or a restriction takes its memory out of recall before the review.

    One that may be an attack does not, or asking would be enough to hide a good memory.
    """
    return {"untrusted", "untrusted_source", "classifier"}.isdisjoint(case.reasons)


def verify(
    case: Case,
    context: ReviewContext,
    carried: Sequence[ReviewRecord] = (),
    deletions_ahead: Collection[str] = (),
) -> list[ReviewRecord]:
    """The approvals that let the action through. `carried` are records that the ledger lacks."""
    name = short(case.id)
    if is_rejected(case, context.rules, carried):
        problem = f"action {name} was rejected; only a later approval lifts that"
        raise Refusal("review_rejected", problem)
    if deletions_ahead:
        kind = "undo" if is_undo(first := min(deletions_ahead)) else "deletion"
        problem = f"action {name} waits behind the {kind} {short(first)}"
        raise Refusal("deletion_pending", f"{problem}; apply or reject that first")
    counted = _in_order(case, context.rules, carried)
    since = max((at + 1 for at, review in enumerate(counted) if not review.approved), default=0)
    unsigned = (each for each in (*case.records, *carried) if not _counts(each, context.rules))
    refusal = Refusal(
        "review_required",
        f"action {name} needs a review, as {explain(case.reasons) or 'it was put under review'}; "
        f"{how_to_approve(case)}",
    )
    approvals = []
    for review in counted[since:] or unsigned:
        try:
            verify_review(review, case, context)
            approvals.append(review)
        except Refusal as latest:
            refusal = latest
    if not approvals:
        raise refusal
    return approvals


def verify_review(review: ReviewRecord, case: Case, context: ReviewContext) -> None:
    rules, name = context.rules, short(case.id)
    if not _counts(review, rules):
        remedy = "sign it (--key) with a key that [review.reviewers] lists for the reviewer"
        raise Refusal("review_unsigned", f"the review of action {name} does not count; {remedy}")
    if not review.approved:
        return
    if review.review_id in case.used:
        raise Refusal("review_used", f"the approval of action {name} was used; get a new one")
    if review.source_digests and review.source_digests != case.action["source_digests"]:
        raise stale(case.id)
    age = context.now - _time(review)
    if age < -_CLOCK_SKEW or (rules.expires_after is not None and age > rules.expires_after):
        problem = "is older than [review] expires_after, or is dated in the future"
        raise Refusal("review_expired", f"the approval of action {name} {problem}; get a new one")
    is_own = review.reviewer in (case.requesters or [context.applier])
    is_marker = review.review_id == marker_id(context.operation_id, case.id)
    if is_own and not rules.allow_self_review and not is_marker:
        raise Refusal(
            "review_by_requester",
            f"whoever asked for action {name} cannot approve it; have someone else do so, or if "
            "you work alone, set allow_self_review = true under [review] in the config",
        )


def is_rejected(case: Case, rules: ReviewRules, carried: Sequence[ReviewRecord] = ()) -> bool:
    counted = _in_order(case, rules, carried)
    return bool(counted) and not counted[-1].approved


def status(case: Case, context: ReviewContext) -> str:
    """`approved`, `rejected`, or `pending` for want of an approval that counts."""
    try:
        verify(case, context)
    except Refusal as refusal:
        return "rejected" if refusal.code == "review_rejected" else "pending"
    return "approved"


def marker_id(operation_id: str, action_id: str) -> str:
    """A marker is a caller's own approval, where `allow_marker` accepts that. Its id is made from
    the operation's, which no caller knows beforehand, so none can forge it."""
    return f"marker:{operation_id.removeprefix('op:')}:{short(action_id)}"


def stale(action_id: str) -> Refusal:
    problem = "is for content that has since changed; ask for it again, and review that"
    return Refusal("review_stale", f"action {short(action_id)} {problem}")


def explain(names: Iterable[str]) -> str:
    return ", and ".join(_EXPLANATIONS[name] for name in names)


def _time(review: ReviewRecord) -> datetime:
    time = read_time(review.timestamp)
    assert time is not None
    return time


def _counts(review: ReviewRecord, rules: ReviewRules) -> bool:
    if rules.reviewers is None:
        return True
    from phase_memory.policy.review_records import is_signed

    return is_signed(review, rules.reviewers.get(review.reviewer, ()))


def _in_order(
    case: Case, rules: ReviewRules, carried: Sequence[ReviewRecord]
) -> list[ReviewRecord]:
    """The ledger's reviews in order, with `carried` merged in by time. A rejection wins a tie."""
    # A rejection in the ledger counted when it was made, and stays when its reviewer's key goes.
    ordered = [each for each in case.records if not each.approved or _counts(each, rules)]
    for review in (each for each in carried if _counts(each, rules)):
        rank = (_time(review), not review.approved)
        later = [at for at, each in enumerate(ordered) if (_time(each), not each.approved) > rank]
        ordered.insert(later[0] if later else len(ordered), review)
    return ordered


def how_to_approve(case: Case) -> str:
    """The tenant is not spelled out, since it may be a person's name and a model may read this."""
    scope = " --tenant TENANT" if case.action["tenant"] else ""
    if case.action["parameters"].get("all_tenants"):
        scope = " --all-tenants"
    return f"have someone run `phase-memory review approve {short(case.id)}{scope}`"
