"""Which of the known actions a command applies."""

from typing import Any

from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.store import ledger


def matching(name: str, actions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    prefix = f"action:{ledger.digits_of(name)}"
    return [action for action in actions if action["id"].startswith(prefix)]


def only(name: str, matches: list[dict[str, Any]]) -> dict[str, Any]:
    if not matches:
        raise NotFound(f"no action in scope begins with {name}; check --graph and --tenant")
    if len(matches) > 1:
        raise InvalidInput(f"{len(matches)} actions begin with {name}; give more digits")
    return matches[0]


def applicable(actions: list[dict[str, Any]], status: dict[str, str], *, marked: bool) -> list[Any]:
    """Approved ones first, leaving out any that another would make stale."""
    order = ["approved", "ready", *(["pending"] if marked else [])]
    ours = [a for a in actions if status[a["id"]] in order and "outside" not in a["parameters"]]
    return apart(sorted(ours, key=lambda action: order.index(status[action["id"]])))


def apart(actions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The deletions, and the others that touch nothing which an earlier one touches."""
    kept = []
    touched: set[tuple[Any, ...]] = set()
    for action in sorted(actions, key=lambda action: action["kind"] != "delete"):
        claims = {(action["graph_id"], action["tenant"], id) for id in action["nodes"]}
        claims = claims or {(action["kind"],)}
        if action["kind"] == "delete" or touched.isdisjoint(claims):
            kept.append(action)
            touched |= claims
    return kept
