"""The credentials and personal data in a record, and names that do not give them away."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from phase_memory.formats.layout import Layout
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.policy.read import ALLOWED
from phase_memory.policy.release import REDACTED, Judged, Release
from phase_memory.ports.adapter import RuleSource

if TYPE_CHECKING:
    from phase_memory._kernels.pure.survey import Found

_SHORTEST_PART = 6  # a shorter id could appear inside a card number by chance
_FIELDS_SHOWN, _LONGEST_NAME = 3, 200


class Values:
    def __init__(self, release: Release) -> None:
        self._release, self._scrubber = release, release.strict
        self._unsafe: set[str] = set()
        sources = [each for each in self._scrubber.redactors if isinstance(each, RuleSource)]
        self.findings: dict[str, str] = {}
        """For each kind, `credential` or `personal`. A plugin's kinds join as they are found."""
        for rule in (rule for source in sources for rule in source.kernel_rules()):
            self._learn(rule.kind, rule.credential)

    def find(self, record: Any) -> "Found":
        _, texts, keys = take_apart([record], lambda _: "")
        _, counts = self._scrubber.scrub(texts, keys)
        if not counts.keys() <= self.findings.keys():
            for text, key in zip(texts, keys, strict=True):
                for span in self._scrubber.spans(text, key):
                    self._learn(span.kind, span.credential)
        return tuple(sorted(counts.items()))

    def finding(self, kind: str) -> str:
        return self.findings.get(kind, "personal")

    def fields(self, record: Any, kind: str) -> str:
        """The paths at which the record has values of this kind."""
        (copy,) = self._release.scrub([record])
        found = self._bare_values(record)
        every = _paths(copy, (f"[REDACTED:{kind}]", f"[REDACTED:{kind}:"), "")
        paths = [*dict.fromkeys(REDACTED if _holds(path, found) else path for path in every)]
        more = f" and {len(paths) - _FIELDS_SHOWN:,} more" if paths[_FIELDS_SHOWN:] else ""
        return ", ".join(_short(path) for path in paths[:_FIELDS_SHOWN]) + more

    def note_names(self, record: Any, id: str | None, tenant: str | None) -> None:
        """Note whether the record shows its id or tenant to be a sensitive value, or its digest."""
        _, texts, keys = take_apart([record], lambda _: "")
        clean, found = self._scrubber.scrub(texts, keys)
        if not found:
            return
        values = self._bare_values(record)
        for name in filter(None, (id, tenant)):
            if _holds(name, values):
                self._unsafe.add(name)
            for was, now in zip(texts, clean, strict=True):
                was_in_it = name == was or (len(name) >= _SHORTEST_PART and name in was)
                if was_in_it and name not in now:
                    self._unsafe.add(name)
        if id:
            self._release.look_ahead([Judged(ALLOWED, id, "", record, (id,))], str)

    def note_tenants(self, tenants: list[str], layout: Layout) -> None:
        """Scan each tenant under every tenant key, since bare digits count only under `phone`."""
        mapped = (path.rpartition(".")[2] for field, path in layout.mapped if field == "tenant")
        for key in {*mapped, *layout.tenant_keys}:
            clean, _ = self._scrubber.scrub(tenants, [key] * len(tenants))
            self._unsafe.update(was for was, now in zip(tenants, clean, strict=True) if was != now)

    def safe_names(self, names: list[str]) -> dict[str | None, str | None]:
        """What to show for each id or tenant, once all has been noted."""
        digests = self._release.renamed(names)
        digests |= {name: self._release.key.opaque_id(name) for name in self._unsafe}
        return {None: None, **{name: _short(digests.get(name, name)) for name in names}}

    def safe_text(self, text: str) -> str:
        return self._release.scrub_texts([text.encode(errors="replace").decode()])[0]

    def safe_error(self, error: InvalidInput) -> InvalidInput:
        """Scrub an error, whose place has a file's name and whose field has the record's keys."""
        place, field = (each and self.safe_text(each) for each in (error.place, error.field))
        return InvalidInput(self.safe_text(error.problem), place or None, field)

    def _bare_values(self, record: Any) -> set[str]:
        """The record's values, as `_holds` looks for them."""
        _, texts, keys = take_apart([record], lambda _: "")
        values = {
            _bare(text[span.start : span.end])
            for text, key in zip(texts, keys, strict=True)
            for span in self._scrubber.spans(text, key)
        }
        return {each for each in values if len(each) >= _SHORTEST_PART}

    def _learn(self, kind: str, is_credential: bool) -> None:
        if is_credential or kind not in self.findings:
            self.findings[kind] = "credential" if is_credential else "personal"


def _holds(name: str, values: set[str]) -> bool:
    """A name such as `card_4111…` gives a value away, though the scrubber takes it for an id."""
    bare = _bare(name)
    return any(value in bare for value in values)


def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _paths(value: Any, placeholders: tuple[str, ...], path: str) -> Iterator[str]:
    if isinstance(value, str) and any(each in value for each in placeholders):
        yield path
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, placeholders, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _paths(key, placeholders, f"a key of {path or 'the record'}")
            yield from _paths(item, placeholders, f"{path}.{key}" if path else key)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "…"
