"""Making what the guard shows of a session into a transcript that the API accepts."""

from collections.abc import Sequence
from typing import Any

from phase_memory.guard import RESTRICTIONS
from phase_memory.ports import Item

_OUR_KEYS = {*RESTRICTIONS, "expires_at", "archived"}
_CALLS = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call")
_WHOLE_WITHOUT_ID = {"message", *_CALLS, *(f"{call}_output" for call in _CALLS)}
_OPAQUE_KEYS = {"id", "encrypted_content", "provider_data"}


def replay(shown: Sequence[Item], *, popping: bool = False) -> list[Item]:
    """A call goes with its results. Popping takes them one by one, so there it may stand alone.

    Encrypted reasoning, and whatever an id stands for at the API, may repeat all that came before.
    So they go out only up to the first turn in which anything is withheld or scrubbed.
    """
    stored: list[Item] = shown[0].native if shown else []
    values = {item.ref.key: item.value for item in shown}
    for call, results in _exchanges(stored).items():
        keys = [item.ref.key for item in results]
        if call not in values or not (popping or all(key in values for key in keys)):
            for key in keys:
                values.pop(key, None)
        elif any(values.get(i.ref.key, i.value).get("call_id") != _link(i.value) for i in results):
            for key in values.keys() & keys:  # the scrubber has taken what joins them
                if "call_id" in values[key]:
                    values[key] = values[key] | {"call_id": f"call_{call}"[:64]}
    intact, items = _intact(stored, values), []
    for position, item in enumerate(stored):
        if (value := values.get(item.ref.key)) is None:
            continue
        is_whole = value.get("type", "message" if "role" in value else None) in _WHOLE_WITHOUT_ID
        if position < intact or is_whole or popping:
            left_out = _OUR_KEYS if position < intact else _OUR_KEYS | _OPAQUE_KEYS
            items.append(Item(item.ref, {k: v for k, v in value.items() if k not in left_out}))
    return items


def _link(message: dict[str, Any]) -> Any:
    if message.get("type") == "mcp_approval_request":
        return message.get("id")
    return message.get("call_id") or message.get("approval_request_id")


def _exchanges(stored: Sequence[Item]) -> dict[str | None, list[Item]]:
    """Each call and its results, by the call's key. Under None are the results that have none."""
    exchanges: dict[str | None, list[Item]] = {}
    latest: dict[str, str] = {}  # some providers use a call's id again
    for item in stored:
        if link := _link(item.value):
            is_output = str(item.value.get("type")).endswith("_output")
            if not is_output and "approval_request_id" not in item.value:
                latest[str(link)] = item.ref.key
            exchanges.setdefault(latest.get(str(link)), []).append(item)
    return exchanges


def _intact(stored: Sequence[Item], values: dict[str, dict[str, Any]]) -> int:
    """How many messages come before the first turn that does not go out as it was said."""
    turn = 0
    for position, item in enumerate(stored):
        if item.value.get("role") == "user":
            turn = position
        # A placeholder may also have been stored, by `[writes] scrub`.
        if values.get(item.ref.key) != item.value or "[REDACTED" in str(item.value):
            return turn
    return len(stored)
