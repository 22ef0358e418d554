"""`profile`, `lifecycle` and `forget`, and how actions are chosen and printed."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from phase_memory.audit.certificate import found_no_one
from phase_memory.changes.proposals import CROSS_STORE
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument, Group, Option
from phase_memory.cli.options import AnyGraph, DryRun, GraphId, Invocation, NodeId
from phase_memory.cli.terminal import note, note_diagnostics, print_table, say
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import Denied, InvalidInput, NotFound, PhaseMemoryError
from phase_memory.model.review import ERASE_SUBJECT
from phase_memory.policy.review import explain, short
from phase_memory.store.ledger import digits_of

profile_app = Group(help="Lifecycle rules, budgets and what needs review.")
lifecycle_app = Group(help="Plan and apply what the profile calls for.")

Marker = Annotated[
    str | None, Option("--marker", help="Approve it yourself; needs [review] allow_marker.")
]


@profile_app.add("import")
def import_profile(
    cli: Invocation,
    file: Annotated[Path, Argument(metavar="FILE", help="A profile, as TOML or JSON.")],
    graph: AnyGraph = None,
    dry_run: DryRun = False,
) -> None:
    """Put a profile in force. One that weakens review is left pending."""
    show_outcome(cli, cli.runtime.import_profile(file, graph, dry_run=dry_run, **cli.caller))


@profile_app.add("plan")
def plan_profile(
    cli: Invocation,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Default: the profile in force.")
    ] = None,
    graph: AnyGraph = None,
) -> None:
    """Say what a profile enforces, and which adapters it still needs."""
    envelope = cli.runtime.plan_profile(file, graph, **cli.caller)

    def for_people(data: dict[str, Any]) -> None:
        profile = data["profile"]
        settings = profile["lifecycle"] | profile["budget"]
        rows = [(k, "no limit" if v is None else str(v).lower()) for k, v in settings.items()]
        rows += [("needs review", ", ".join(data["reviewed"]) or "nothing")]
        rows += [("needs none", ", ".join(data["unreviewed"]) or "nothing")]
        say(f"Profile {profile['id']}:")
        print_table(("SETTING", "VALUE"), rows)
        note_diagnostics(envelope.diagnostics)

    cli.show(envelope, for_people)


@lifecycle_app.add("plan")
def plan_lifecycle(cli: Invocation, graph: GraphId) -> None:
    """List the actions that the profile calls for now.

    No memory is changed. The actions that need a review join the queue, with you as their
    requester. Withheld memories are left out. A memory with no readable time counts from when it
    was stored, and texts with something to scrub are never taken for duplicates.

    On a backend it only plans the deletion of expired items, since those have no phases.
    """
    envelope = cli.runtime.plan_lifecycle(graph, **cli.caller)

    def for_people(data: dict[str, Any]) -> None:
        if data["actions"]:
            print_actions(data)
        else:
            say("The profile calls for nothing in this scope.")
        if data["withheld"]:
            note(f"note: {data['withheld']:,} withheld nodes were left out of the plan")
        note_diagnostics(envelope.diagnostics)

    cli.show(envelope, for_people)


@lifecycle_app.add("apply")
def apply_lifecycle(
    cli: Invocation,
    actions: Annotated[
        list[str] | None,
        Argument(metavar="[ACTION]...", help="Default: all that are approved or need no review."),
    ] = None,
    graph: AnyGraph = None,
    marker: Marker = None,
    dry_run: DryRun = False,
) -> None:
    """Apply actions that are approved or need no review.

    The actions on stored graphs are applied together or not at all. A backend's are applied
    separately for each tenant. Each call that deletes rewrites a SQLite store, so apply deletions
    together.
    """
    if not actions and graph is None:
        raise InvalidInput("name the actions to apply, or their graph (--graph)")
    runtime, caller = cli.runtime, cli.caller
    filed = runtime.list_reviews(graph, settled=bool(actions), **caller).data
    chosen = [_matching(name, filed["actions"]) for name in actions or ()]
    # Actions that need no review are in no ledger, so the plan is made again.
    planned: Mapping[str, Any] = {"actions": [], "status": {}}
    if graph is not None and not (actions and all(chosen)):
        planned = runtime.plan_lifecycle(graph, **caller).data
    known = list({each["id"]: each for each in filed["actions"] + planned["actions"]}.values())
    if actions:
        ready = [_only(name, _matching(name, known)) for name in actions]
    else:
        ready = _applicable(known, filed["status"] | planned["status"], marked=marker is not None)
    apply_all(cli, ready, marker, dry_run)
    if not actions and len(known) > len(ready):
        note(f"note: {len(known) - len(ready):,} more must wait; see `phase-memory review list`")


def forget(
    cli: Invocation, node: NodeId, graph: GraphId, marker: Marker = None, dry_run: DryRun = False
) -> None:
    """Ask to erase a memory and all that derives from it.

    To delete a shared memory from which tenants' memories derive, give --all-tenants. If another
    deletion takes some of this one's memories first, a new action replaces it and needs its own
    approval.
    """
    envelope = cli.runtime.request_delete(
        graph, node, approval_marker=marker, dry_run=dry_run, **cli.caller
    )
    show_outcome(cli, envelope)


def label(
    cli: Invocation,
    graph: GraphId,
    nodes: Annotated[list[str] | None, Argument(metavar="[NODE]...")] = None,
    matching: Annotated[
        str | None, Option(metavar="PATTERN", help="All whose name fits, as in 'hr/*'.")
    ] = None,
    add: Annotated[list[str] | None, Option(metavar="LABEL", help="Counts at once.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="LABEL", help="Waits for a review.")] = None,
    marker: Marker = None,
    dry_run: DryRun = False,
) -> None:
    """Add labels to memories, or remove some.

    A pattern is written as in a shell, and is compared with ids, or with a backend's keys and
    paths. A backend's own data is not changed, so only labels that were added here can be removed.

    An added label counts at once, because it can only restrict. A label that the policy requires
    would let readers in, so adding it waits for a review. A label also waits behind a pending
    deletion or restriction of its memory. It counts meanwhile, and is lost if you reject it.
    """
    envelope = cli.runtime.label(
        graph,
        nodes or (),
        matching=matching,
        add=add or (),
        remove=remove or (),
        approval_marker=marker,
        dry_run=dry_run,
        **cli.caller,
    )
    show_outcome(cli, envelope)
    if not envelope.data["actions"]:
        note(f"note: {'they have those labels already' if add else 'none has those labels'}")


def apply_all(
    cli: Invocation, actions: list[dict[str, Any]], marker: str | None = None, dry_run: bool = False
) -> None:
    """Our store's together; a backend's by tenant, deletions apart. No failure stops the rest."""
    parts: dict[object, list[dict[str, Any]]] = defaultdict(list)
    for each in actions:
        target = each["graph_id"], each["tenant"], each["kind"] == "delete"
        own = each["id"] if each["kind"] in CROSS_STORE else None
        parts[target if "outside" in each["parameters"] else own].append(each)
    apply, failures = cli.runtime.apply_lifecycle, []
    waiting = deque(parts.items() or [(None, [])])
    while waiting:
        backend, part = waiting.popleft()
        try:
            show_outcome(cli, apply(part, approval_marker=marker, dry_run=dry_run, **cli.caller))
        except PhaseMemoryError as error:
            if backend and part[1:] and isinstance(error, Denied):  # so find which one it is
                waiting.extendleft((backend, [each]) for each in reversed(part))
            else:
                failures.append(error)
    for failure in failures[1:]:
        note(f"error: {failure}")
    if failures:
        raise failures[0]


_IDS_SHOWN, _PENDING_SHOWN = 5, 20


def first_ids(ids: Sequence[str], data: Mapping[str, Any]) -> str:
    """`data` is an envelope's, and may have the names of a backend's items."""
    more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(data.get("names", {}).get(id, id) for id in ids[:_IDS_SHOWN]) + more


def summary(action: Mapping[str, Any], data: Mapping[str, Any]) -> str:
    what = action["parameters"].get("profile_id") or first_ids(action["nodes"], data) or "edges"
    if action["kind"] == "undo":
        asked = ((k, v) for k, v in action["parameters"].items() if k != "all_tenants")
        what = "the writes of " + " ".join(f"--{key} {value}" for key, value in asked)
    if action["kind"] == ERASE_SUBJECT:
        asked = action["parameters"]
        what = first_ids([asked["subject"]], data) + (
            f" (case {asked['case']})" if "case" in asked else ""
        )
        what += f" without {', '.join(asked['without'])}" if "without" in asked else ""
    where = f" in {action['graph_id']}" if action["graph_id"] else ""
    whose = f" of tenant {action['tenant']}" if action["tenant"] else ""
    return f"{action['kind']} {what}{where}{whose}"


def print_actions(data: Mapping[str, Any]) -> None:
    rows = ((short(a["id"]), data["status"][a["id"]], summary(a, data)) for a in data["actions"])
    terminal.print_table(("ACTION", "STATUS", "WHAT"), rows)


def show_outcome(cli: Invocation, envelope: Envelope) -> None:
    def for_people(data: dict[str, Any]) -> None:
        verb = "Would apply" if envelope.dry_run else "Applied"
        for action in data["actions"]:
            if action["id"] not in data["pending"]:
                say(f"{verb} {short(action['id'])}: {summary(action, data)}.")
        for receipt in data["receipts"]:
            state = "erased" if receipt["erased"] else "not yet erased from disk; run `doctor`"
            if receipt["kept"]:
                state = f"deleted, with copies left in {' and '.join(receipt['kept'])}"
            approvers = "".join(f", approved by {name}" for name in receipt["reviewers"])
            deleted = first_ids(receipt["deleted"], data)
            say(f"Receipt {receipt['operation_id']}: {deleted} {state}{approvers}.")
        if obligations := envelope.policy_decision.obligations:
            say(f"Obligations: {', '.join(obligations)}.")
        if left := data.get("left"):
            note(f"note: {len(left):,} more such memories were found; ask for the undo again")
        for gap in data.get("unsearched", ()):
            note(f"note: the search afterwards was not complete: {gap}")
        if not data["actions"]:
            say("There is nothing to apply.")
        if "erasure" in data:
            show_erasure(data["erasure"], data["unreached"])
            name = short(data["erasure"]["action_id"])
            say(f"Its certificate: `phase-memory subject certificate {name} -o FILE`.")
        show_pending(cli, envelope)

    cli.show(envelope, for_people)
    is_incomplete = "erasure" in envelope.data and not envelope.data["erasure"]["complete"]
    if envelope.data.get("left") or envelope.data.get("unsearched") or is_incomplete:
        raise SystemExit(1)


def show_erasure(stated: Mapping[str, Any], failures: Sequence[str] = ()) -> None:
    stores = [*stated["stores"], stated["own_records"] | {"name": "(own records)"}]
    counts = ("deleted", "rewritten", "left", "unreadable")
    rows = [(s["name"], *(f"{s[key]:,}" for key in counts), ", ".join(s["kept"])) for s in stores]
    print_table(("STORE", *map(str.upper, counts), "COPIES MAY STAY IN"), rows, whole=True)
    for failure in failures:
        note(f"error: {failure}")
    if stated["unreached"]:
        say(f"Not reached: {', '.join(stated['unreached'])}.")
    if events := stated["events_with_a_mention"]:
        say(f"Earlier events in the audit log that have a mention, as in an id: {events:,}.")
    if not stated["mentions_searched"]:
        say("Other people's memories were not searched, since no --mentions were given.")
    if stated["complete"]:
        if found_no_one(stated):
            say("No store had a memory of this tenant. Check that its name was right.")
        or_mention = " or mention of them" if stated["mentions_searched"] else ""
        say(f"Every store was read back, and no memory of the person{or_mention} is left.")
    elif stated["open"]:
        again = "doctor --accept-store" if stated["replayed"] else None
        again = again or f"lifecycle apply {short(stated['action_id'])} --all-tenants"
        say(f"The erasure is NOT complete. `phase-memory {again}` resumes it.")
    else:
        is_unreadable = any(each["unreadable"] for each in stores)
        finder = "doctor --all-tenants" if is_unreadable else "subject export"
        say(f"The erasure is NOT complete. `phase-memory {finder}` names what is left.")
        say("Mend that, and ask for the erasure again.")


def show_pending(cli: Invocation, envelope: Envelope) -> None:
    actions = {action["id"]: action for action in envelope.data["actions"]}
    waiting = [each for each in envelope.diagnostics if "action_id" in each]
    for each in waiting[:_PENDING_SHOWN]:
        id, why = each["action_id"], explain(each["reasons"])
        state = "Rejected" if each["code"] == "review_rejected" else "Pending"
        state = "Would be pending" if envelope.dry_run else state
        say(f"{state} {short(id)}: {summary(actions[id], envelope.data)}, as {why}.")
    if len(waiting) > _PENDING_SHOWN:
        say(f"And {len(waiting) - _PENDING_SHOWN:,} more; `phase-memory review list` has them all.")
    if waiting and not envelope.dry_run:
        name = (short(waiting[0]["action_id"]) if len(waiting) == 1 else "ACTION") + cli.scope
        say(f"Next: `phase-memory review show {name}`, then `review approve {name} --apply`.")


def _matching(name: str, actions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    prefix = f"action:{digits_of(name)}"
    return [action for action in actions if action["id"].startswith(prefix)]


def _only(name: str, matches: list[dict[str, Any]]) -> dict[str, Any]:
    if not matches:
        raise NotFound(f"no action in scope begins with {name}; check --graph and --tenant")
    if len(matches) > 1:
        raise InvalidInput(f"{len(matches)} actions begin with {name}; give more digits")
    return matches[0]


def _applicable(
    actions: list[dict[str, Any]], status: dict[str, str], *, marked: bool
) -> list[Any]:
    """Approved ones first, leaving out any that another would make stale."""
    order = ["approved", "ready", *(["pending"] if marked else [])]
    due = [action for action in actions if status[action["id"]] in order]
    return without_overlaps(sorted(due, key=lambda action: order.index(status[action["id"]])))


def without_overlaps(actions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The deletions, and the others that touch nothing which an earlier one touches."""
    kept = []
    touched: set[tuple[Any, ...]] = set()
    for action in sorted(actions, key=lambda action: action["kind"] != "delete"):
        claims = {(action["graph_id"], action["tenant"], id) for id in action["nodes"]}
        claims = claims or {(action["id"] if action["kind"] in CROSS_STORE else action["kind"],)}
        if action["kind"] == "delete" or touched.isdisjoint(claims):
            kept.append(action)
            touched |= claims
    return kept
