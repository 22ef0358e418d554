"""What a model is told of a write that was not simply made, so that its run can go on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import Denied, InvalidInput, PhaseMemoryError
from phase_memory.results import Changed

_collected: ContextVar[list[str]] = ContextVar("notices")
ZONED = "stored_untrusted"
_STORED_APART = "This is stored apart, as untrusted, and cannot be read here. Do not ask again."
_REFUSALS = {
    "review_rejected": "a reviewer has rejected this change; do not ask for it again",
    "out_of_scope": "that memory is not yours to change; use a place of your own",
}


def for_model(result: Envelope[Changed] | PhaseMemoryError) -> str | None:
    """A tool result for a change that waits, was refused or failed. None if all of it was made
    and can be read back.

    A gateway's reasons, a store's troubles and the reasons for a review are for people alone.
    """
    if isinstance(result, InvalidInput):
        return f"The memory was not changed: {result}. Correct that and try again."
    if isinstance(result, Denied):
        reason = _REFUSALS.get(result.code, "the policy does not allow it; do not try again")
        return f"The memory was not changed: {reason}."
    if isinstance(result, PhaseMemoryError):
        return f"The memory failed ({result.code}), so the change may not be made. Tell the user."
    waiting = [each for each in result.data["actions"] if each["id"] in result.data["pending"]]
    if not waiting:
        return _STORED_APART if any(n["code"] == ZONED for n in result.diagnostics) else None
    if any(each["code"] == "review_rejected" for each in result.diagnostics):
        return f"Not all of the memory was changed: {_REFUSALS['review_rejected']}."
    what = "deletion" if waiting[0]["kind"] == "delete" else "change"
    is_part = result.data["applied"] or result.data["created"]
    part = f"For {len(waiting):,} of these memories, the" if is_part else "The"
    return f"{part} {what} is not made yet: it waits for a person's review. Do not ask again."


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Collect what to tell the model about each change that waits within the `with` block.

    Put it around each tool call if you call tools in a loop of your own.
    """
    notices: list[str] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def announce(result: Envelope[Changed]) -> None:
    if notice := for_model(result):
        _collected.get([]).append(notice)
