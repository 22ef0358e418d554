"""Where a write came from. We stamp it, so neither a model nor a memory's own fields have a say."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

UNTRUSTED_ZONE = "untrusted"
LONGEST_SOURCE = 500
MORE_SOURCES = "(further sources)"
"""Stands for the sources that a run read after its limit, and so matches any source."""


class Origin(NamedTuple):
    actor: str
    operation_id: str
    """The operation that requested the write, even if another applied it later."""
    at: str
    run: str | None = None
    sources: Sequence[str] = ()
    """The untrusted sources that its run had read, and those of the memories that it builds on."""
    untrusted: bool = False
    """Whether something from those sources is stored with no one's approval."""
    approved_by: Sequence[str] = ()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Origin":
        return cls(**stored)

    def to_dict(self) -> dict[str, Any]:
        pairs = zip(self._fields, self, strict=True)
        return {k: [*v] if isinstance(v, tuple) else v for k, v in pairs if v}

    def with_sources(self, more: Sequence[str]) -> "Origin":
        return self._replace(sources=tuple(dict.fromkeys([*self.sources, *more])))


def has_source(sources: Sequence[str], prefix: str) -> bool:
    """Whether a source starts with `prefix`, ignoring case, and with or without a URL's scheme."""
    wanted = (" ".join(prefix.split()) or prefix)[:LONGEST_SOURCE].lower()
    forms = (form for each in sources for form in (each, each.partition("://")[2]))
    return MORE_SOURCES in sources or any(form.lower().startswith(wanted) for form in forms)
