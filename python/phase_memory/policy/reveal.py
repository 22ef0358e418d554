"""The `[reveal]` tables: which tool may be given the real values behind a run's placeholders."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from phase_memory.model.errors import ConfigError, InvalidInput, Refusal

_TOOL = "tool:"


class RevealRule(NamedTuple):
    """Which real values a tool may be given in place of placeholders.

    Without a table, the gateway alone decides, and untrusted runs are refused.
    """

    kinds: list[str]
    """The kinds of value that it may be given, such as `email`."""
    untrusted: bool = False
    """Whether a run that has read something untrusted may do so too."""


RevealRules = Mapping[str, RevealRule]
"""By the tool's name."""


def read_reveal(stated: Mapping[str, Any] | None) -> RevealRules:
    if not stated:
        return {}
    from phase_memory.policy import tables

    try:
        return {
            tool: RevealRule(**tables.validate(tables.Reveal, table, f"[reveal.{tool}]"))
            for tool, table in stated.items()
        }
    except InvalidInput as error:
        raise ConfigError(str(error)) from None


def check_reveal(
    rules: RevealRules, actor: str, kinds: Iterable[str], *, is_untrusted: bool
) -> None:
    """Where a tool has no table, the gateway alone decides for a trusted run."""
    tool = actor.removeprefix(_TOOL)
    rule = rules.get(tool)
    if is_untrusted and not (rule and rule.untrusted):
        remedy = f"to allow that, set untrusted = true under [reveal.{tool}] in the config"
        raise Refusal("untrusted_run", f"the run has read something untrusted; {remedy}")
    if rule and (others := sorted(set(kinds).difference(rule.kinds))):
        remedy = f"to allow that, add it to kinds under [reveal.{tool}] in the config"
        raise Refusal("kind_not_allowed", f"the tool may not be given {others[0]!r}; {remedy}")
