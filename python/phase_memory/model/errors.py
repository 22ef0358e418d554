"""The exceptions we raise. Their messages end up in logs, so none holds memory text."""

from collections.abc import Iterable
from typing import Any

from phase_memory.model.envelope import PolicyDecision


class PhaseMemoryError(Exception):
    """The base of every error that phase-memory raises on purpose. Test its `code`, not its
    message."""

    code = "failed"


class InvalidInput(PhaseMemoryError, ValueError):
    """A record, file or argument cannot be used as it is.

    `problem` says what is wrong, and `place` and `field` say where.
    """

    code = "invalid_input"

    def __init__(self, problem: str, place: str | None = None, field: str | None = None) -> None:
        super().__init__(problem, place, field)
        self.problem = problem
        self.place = place
        self.field = field

    def at(self, place: str) -> "InvalidInput":
        """The same error, for a caller that knows where the value came from."""
        return InvalidInput(self.problem, self.place or place, self.field)

    def __str__(self) -> str:
        field = self.field and f"field '{self.field}'"
        return ": ".join(part for part in (self.place, field, self.problem) if part)


class NotFound(InvalidInput):
    """There is no such node or action in the caller's scope. Another tenant may have one."""

    code = "not_found"


class Refusal(Exception):
    """Raised by an operation's work. The pipeline audits it, and raises `Denied` in its place.

    `by` gives the decision's `gateway` and `decision_id`, where they are not the operation's own.
    """

    def __init__(self, code: str, reason: str, **by: Any) -> None:
        super().__init__(reason)
        self.by = by
        self.code = code
        self.reason = reason


class Denied(PhaseMemoryError):
    """The operation was refused. The refusal is in the audit log.

    `decision` says who refused and why. `code` names the kind of refusal, such as `gateway_denied`,
    `gateway_error`, `tenant_fixed` or `review_required`.
    """

    def __init__(self, code: str, decision: PolicyDecision) -> None:
        super().__init__(code, decision)
        self.code = code
        self.decision = decision

    def __str__(self) -> str:
        return f"refused ({self.code}): {self.decision.reason}"


class ConfigError(PhaseMemoryError):
    """The config, or a plugin that it names, stops start-up."""

    code = "bad_config"


class AuditError(PhaseMemoryError):
    """A sink did not take an event, so the operation has no result."""

    code = "sink_failed"


class RedactorError(PhaseMemoryError):
    """A redactor failed, so nothing that it should have seen is returned."""

    code = "redactor_failed"


class ClassifierError(PhaseMemoryError):
    """A classifier raised or gave a bad answer, so nothing that it should have seen is returned.

    Only the type of its exception is reported.
    """

    code = "classifier_failed"


class StoreError(PhaseMemoryError):
    """The store cannot be reached, or is damaged."""

    code = "store_failed"


def code_of(error: BaseException) -> str:
    """All that the log keeps of an error."""
    return error.code if isinstance(error, PhaseMemoryError) else type(error).__name__


def choices(typed: object, known: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest known one, else all of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if nearest := get_close_matches(str(typed).lower(), names, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"use one of: {', '.join(names)}" if names else "there is none to choose from"


def how_to_install(extra: str) -> str:
    """It names no package index, where someone else could have taken our name."""
    return f"run `pip install '.[{extra}]'` in a clone, or with the wheel's path for the dot"
