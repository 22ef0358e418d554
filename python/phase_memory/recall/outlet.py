"""The way out for records: allowed ones scrubbed, withheld ones as redacted records."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from phase_memory import _kernels
from phase_memory.digest import Key
from phase_memory.formats.layout import is_trace
from phase_memory.formats.plain import Place, among, take_apart
from phase_memory.model.cached import cached
from phase_memory.model.context import PolicyContext
from phase_memory.policy.verdict import reasons
from phase_memory.ports import Redactor
from phase_memory.redaction import Scrubber

REDACTED = "[REDACTED]"
_REDACTED_RECORD: dict[str, Any] = dict.fromkeys(
    ("id", "kind", "text", "labels", "trust_zone", "metadata", "reasons"), REDACTED
)


def redacted_records(
    ids: Iterable[str], kinds: Iterable[str], verdicts: Iterable[int]
) -> list[dict[str, Any]]:
    """Built from an allow-list, so that no field of a node can slip through."""
    records, blank = [], _REDACTED_RECORD.copy
    for id, kind, why in zip(ids, kinds, map(reasons, verdicts), strict=True):
        record = blank()
        record["id"], record["kind"], record["reasons"] = id, kind, [*why]
        records.append(record)
    return records


class Outlet:
    """Serves one operation. `strict` is `scrubber` without the lift of `secrets_allowed`."""

    def __init__(self, scrubber: Scrubber, strict: Scrubber, key: Key) -> None:
        self.scrubber = scrubber
        self.strict = strict
        self.key = key
        self.found: Counter[str] = Counter()

    def strictly(self) -> "Outlet":
        """An outlet that `secrets_allowed` does not lift, and that keeps its own counts."""
        return Outlet(self.strict, self.strict, self.key)

    def scrubbed_kinds(self) -> dict[str, int]:
        """How many values of each kind were scrubbed from what went out."""
        return dict(sorted(self.found.items()))

    def safe_ids(self, ids: list[str]) -> list[str]:
        """An id in which the scrubber finds something becomes a digest, and stays distinct."""
        scrubbed, found = self.strict.scrub(ids)
        if not found:
            return ids
        pairs = zip(ids, scrubbed, strict=True)
        return [id if id == clean else self.key.opaque_id(id) for id, clean in pairs]

    def renamed(self, ids: Iterable[str]) -> dict[str, str]:
        """The unsafe ones among `ids`, with what stands for each."""
        ids = list(dict.fromkeys(ids))
        return {id: safe for id, safe in zip(ids, self.safe_ids(ids), strict=True) if id != safe}

    def withhold(
        self, ids: list[str], kinds: list[str], verdicts: Sequence[int]
    ) -> list[dict[str, Any]]:
        distinct = list(set(kinds))
        clean = dict(zip(distinct, self.strict.scrub(distinct)[0], strict=True))
        return redacted_records(self.safe_ids(ids), map(clean.__getitem__, kinds), verdicts)

    def scrub(self, records: Sequence[Any], place: Place) -> list[Any]:
        """Deep copies, with every key and value scrubbed."""
        plain, texts, keys = take_apart(records, place)
        clean, found = self.scrubber.scrub(texts, keys)
        copies = _kernels.active.rebuild(plain, clean)
        if found:
            self.found.update(found)
            for original, copy in zip(plain, copies, strict=True):
                if copy != original:
                    _blank_traces(copy)
        return copies

    def export(
        self, records: Sequence[Any], handles: Sequence[tuple[str, ...]], place: Place
    ) -> list[Any]:
        """As `scrub`, with each record's unsafe ids replaced so that references still hold."""
        unsafe = self.renamed(chain.from_iterable(handles))
        records = list(records)
        for position, own in enumerate(handles if unsafe else ()):
            if renamed := {handle: unsafe[handle] for handle in own if handle in unsafe}:
                plain, texts, _ = take_apart([records[position]], among([position], place))
                texts = [renamed.get(text, text) for text in texts]
                (records[position],) = _kernels.active.rebuild(plain, texts)
        return self.scrub(records, place)


class Outlets:
    """Opens an outlet for each operation, on one set of redactors."""

    def __init__(self, redactors: Sequence[Redactor], key: Key) -> None:
        self.key = key
        self.strict = Scrubber(redactors, key.secret)

    def open(self, context: PolicyContext) -> Outlet:
        scrubber = self._lifted if context.secrets_allowed else self.strict
        return Outlet(scrubber, self.strict, self.key)

    @cached
    def _lifted(self) -> Scrubber:
        return Scrubber(self.strict.redactors, self.key.secret, keep_credentials=True)


def _blank_traces(value: Any) -> None:
    if isinstance(value, dict):
        value |= {key: _blank(item) for key, item in value.items() if is_trace(key)}
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _blank_traces(item)


def _blank(value: Any) -> Any:
    """A value of the same shape that says nothing."""
    if isinstance(value, dict):
        return {key: _blank(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blank(item) for item in value]
    return REDACTED if isinstance(value, str) else value and 0
