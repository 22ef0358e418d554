"""Printing actions, and what came of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from phase_memory.cli import terminal
from phase_memory.cli.asking import Asking
from phase_memory.cli.terminal import say
from phase_memory.model.envelope import Envelope
from phase_memory.policy import review as approval

_IDS_SHOWN, _PENDING_SHOWN = 5, 20


def short(id: str) -> str:
    return approval.short(id)


def some(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(ids[:_IDS_SHOWN]) + more


def summary(action: Mapping[str, Any]) -> str:
    what = action["parameters"].get("profile_id") or some(action["nodes"]) or "edges"
    where = f" in {action['graph_id']}" if action["graph_id"] else ""
    whose = f" of tenant {action['tenant']}" if action["tenant"] else ""
    return f"{action['kind']} {what}{where}{whose}"


def print_actions(actions: Sequence[Mapping[str, Any]], status: Mapping[str, str]) -> None:
    rows = ((short(each["id"]), status[each["id"]], summary(each)) for each in actions)
    terminal.print_table(("ACTION", "STATUS", "WHAT"), rows)


def show_outcome(ask: Asking, envelope: Envelope) -> None:
    def for_people(data: dict[str, Any]) -> None:
        verb = "Would apply" if envelope.dry_run else "Applied"
        for action in data["actions"]:
            if action["id"] not in data["pending"]:
                say(f"{verb} {short(action['id'])}: {summary(action)}.")
        for receipt in data["receipts"]:
            state = "erased" if receipt["erased"] else "not yet erased from disk; run `doctor`"
            if receipt["kept"]:
                state = f"deleted, with copies left in {' and '.join(receipt['kept'])}"
            approvers = "".join(f", approved by {name}" for name in receipt["reviewers"])
            say(
                f"Receipt {receipt['operation_id']}: {some(receipt['deleted'])} {state}{approvers}."
            )
        if obligations := envelope.policy_decision.obligations:
            say(f"Obligations: {', '.join(obligations)}.")
        if not data["actions"]:
            say("There is nothing to apply.")
        show_pending(ask, envelope)

    ask.show(envelope, for_people)


def show_pending(ask: Asking, envelope: Envelope) -> None:
    actions = {action["id"]: action for action in envelope.data["actions"]}
    waiting = [each for each in envelope.diagnostics if "action_id" in each]
    for each in waiting[:_PENDING_SHOWN]:
        id, why = each["action_id"], approval.explain(each["reasons"])
        state = "Rejected" if each["code"] == "review_rejected" else "Pending"
        state = "Would be pending" if envelope.dry_run else state
        say(f"{state} {short(id)}: {summary(actions[id])}, as {why}.")
    if len(waiting) > _PENDING_SHOWN:
        say(f"And {len(waiting) - _PENDING_SHOWN:,} more; `phase-memory review list` has them all.")
    if waiting and not envelope.dry_run:
        name = (short(waiting[0]["action_id"]) if len(waiting) == 1 else "ACTION") + ask.scope
        say(f"Next: `phase-memory review show {name}`, then `review approve {name} --apply`.")
