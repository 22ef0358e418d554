"""Action ids: unkeyed, so that anyone who holds an action can check its id."""

from collections.abc import Iterable, Mapping

from phase_memory import _kernels
from phase_memory.model.errors import InvalidInput


def canonical_json(value: object) -> bytes:
    """The RFC 8785 form of `value`. What has no exact form raises `InvalidInput`."""
    return _kernels.active.canonical_json(value, False)


def action_id(action: object) -> str:
    """`action:` and the hex BLAKE3 of the canonical form of `action`, a dict, without its `id`."""
    return _kernels.active.action_id(action)


def action_ids(actions: Iterable[object]) -> list[str]:
    """The id of each action, in order. An error names the position of the first bad one."""
    if isinstance(actions, str | bytes | Mapping) or not isinstance(actions, Iterable):
        raise InvalidInput(
            f"expected an iterable of actions, not {type(actions).__name__}; "
            "for a single action call action_id"
        )
    return _kernels.active.action_ids(actions)
