"""The way out for records: allowed ones scrubbed, withheld ones as redacted records."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from phase_memory import _kernels
from phase_memory.digest import Key
from phase_memory.formats.layout import RESTRICTIONS, fold
from phase_memory.formats.plain import Place, among, take_apart
from phase_memory.model.cached import cached
from phase_memory.model.operations import PolicyContext
from phase_memory.policy.read import reasons, summarize
from phase_memory.ports import Redactor
from phase_memory.recall.tokens import estimate_tokens
from phase_memory.redaction import Scrubber
from phase_memory.redaction.derived import REDACTED as REDACTED
from phase_memory.redaction.derived import is_digest_id, without_derived
from phase_memory.redaction.digests import Digests

Handles = Sequence[tuple[str, ...]]
"""For each record, its own words for itself and for the nodes that it refers to."""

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


class Release:
    """Serves one operation. `strict` is `scrubber` without the lift of `secrets_allowed`."""

    def __init__(
        self, scrubber: Scrubber, strict: Scrubber, key: Key, policy_keys: Collection[str] = ()
    ) -> None:
        self.scrubber = scrubber
        self.strict = strict
        self.key = key
        self.policy_keys = policy_keys
        self.found: Counter[str] = Counter()
        self._digest_ids: dict[str, str] = {}

    def strictly(self) -> "Release":
        """An outlet that `secrets_allowed` does not lift, and that keeps its own counts."""
        return Release(self.strict, self.strict, self.key, self.policy_keys)

    def uncounted(self) -> "Release":
        """An outlet for what is scrubbed only to be looked at, and so is in no receipt."""
        return Release(self.scrubber, self.strict, self.key, self.policy_keys)

    def scrubbed_kinds(self) -> dict[str, int]:
        """How many values of each kind were scrubbed from what went out."""
        return dict(sorted(self.found.items()))

    def pseudonymize(self, ids: list[str]) -> list[str]:
        """An id in which the scrubber finds something becomes a digest, and stays distinct."""
        scrubbed, found = self.strict.scrub(ids)
        if not found:
            return ids
        pairs = zip(ids, scrubbed, strict=True)
        return [id if id == clean else self.key.opaque_id(id) for id, clean in pairs]

    def renamed(self, ids: Iterable[str]) -> dict[str, str]:
        """The unsafe ones among `ids`, with what stands for each."""
        ids = list(dict.fromkeys(ids))
        names = {
            id: safe for id, safe in zip(ids, self.pseudonymize(ids), strict=True) if id != safe
        }
        return names | {id: self._digest_ids[id] for id in self._digest_ids.keys() & ids}

    def withhold(
        self, ids: list[str], kinds: list[str], verdicts: Sequence[int]
    ) -> list[dict[str, Any]]:
        distinct = list(set(kinds))
        clean = dict(zip(distinct, self.strict.scrub(distinct)[0], strict=True))
        return redacted_records(self.pseudonymize(ids), map(clean.__getitem__, kinds), verdicts)

    def scrub(self, records: Sequence[Any], place: Place) -> list[Any]:
        """Deep copies, with every key and value scrubbed, and derived fields blank if any was."""
        copies, suspects = self._scrub(records, place, self.found)
        for at, digests in suspects.items():
            copies[at] = without_derived(copies[at], digests, self.policy_keys)
        return copies

    def export(self, records: Sequence[Any], handles: Handles, place: Place) -> list[Any]:
        """As `scrub`, with each record's unsafe ids replaced so that references still hold."""
        names = self.renamed(chain.from_iterable(handles))
        copies, suspects = self._scrub(_rename(records, handles, names, place), place, self.found)
        if new := self._note_digest_ids(suspects, handles):
            copies = _rename(copies, handles, new, place)
            names |= new
        for at, digests in suspects.items():
            ids = {names.get(handle, handle) for handle in handles[at]}
            copies[at] = without_derived(copies[at], digests, self.policy_keys, ids)
        return copies

    def receipt(
        self,
        selected: Sequence[Mapping[str, Any]],
        verdicts: Mapping[int, int],
        *,
        inactive: int = 0,
        unmatched: int = 0,
        over_budget: int = 0,
        tokens: int | None = None,
        query: str | None = None,
        compiled: str | None = None,
        keys: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """`selected` has the id and the scrubbed text of each node that went out.

        `verdicts` counts the nodes that had each verdict. `keys` has, by id, the key that an item's
        own system knows it by.
        """
        key = self.key
        ids = self.pseudonymize([node["id"] for node in selected])
        texts = [node["text"] for node in selected]
        digests = key.text_digests(texts)
        return {
            "selected": [{"id": id, "digest": each} for id, each in zip(ids, digests, strict=True)],
            **summarize(verdicts),
            "inactive": inactive,
            "unmatched": unmatched,
            "over_budget": over_budget,
            "tokens": sum(map(estimate_tokens, texts)) if tokens is None else tokens,
            "scrubbed": self.scrubbed_kinds(),
            "query_digest": None if query is None else key.text_digest(query),
            "compiled_digest": None if compiled is None else key.text_digest(compiled),
            "keys": dict(zip(keys, key.opaque_ids(keys.values()), strict=True)) if keys else {},
        }

    def note_digest_ids(self, records: Sequence[Any], handles: Handles, place: Place) -> None:
        """Look at nodes ahead of their export, for the sake of what refers to them earlier."""
        self._note_digest_ids(self._scrub(records, place, Counter())[1], handles)

    def _note_digest_ids(self, suspects: dict[int, Digests], handles: Handles) -> dict[str, str]:
        new = {
            id: self.key.opaque_id(id)
            for at, digests in suspects.items()
            for id in handles[at]
            if id not in self._digest_ids and is_digest_id(id, digests)
        }
        self._digest_ids |= new
        return new

    def _scrub(
        self, records: Sequence[Any], place: Place, counts: Counter[str]
    ) -> tuple[list[Any], dict[int, Digests]]:
        """The copies, and by position the digests for those that may hold a derived field."""
        plain, texts, keys = take_apart(records, place)
        clean, found = self.scrubber.scrub(texts, keys)
        copies = _kernels.active.rebuild(plain, clean)
        if not found:
            return copies, {}
        counts.update(found)
        return copies, {
            at: Digests(original, copy)
            for at, (original, copy) in enumerate(zip(plain, copies, strict=True))
            if copy != original and self.scrubber.may_hold_derived(copy)
        }


def _rename(
    records: Sequence[Any], handles: Handles, names: dict[str, str], place: Place
) -> list[Any]:
    records = list(records)
    for position, own in enumerate(handles if names else ()):
        if renamed := {handle: names[handle] for handle in own if handle in names}:
            plain, texts, _ = take_apart([records[position]], among([position], place))
            texts = [renamed.get(text, text) for text in texts]
            (records[position],) = _kernels.active.rebuild(plain, texts)
    return records


class Releases:
    """Opens an outlet for each operation, on one set of redactors. `mapped` is `[fields]`."""

    def __init__(
        self, redactors: Sequence[Redactor], key: Key, mapped: Iterable[tuple[str, str]] = ()
    ) -> None:
        self._policy_keys = {
            fold(path.rpartition(".")[2]) for field, path in mapped if field in RESTRICTIONS
        }
        self.key = key
        self.strict = Scrubber(redactors, key.secret)

    def open(self, context: PolicyContext) -> Release:
        scrubber = self._lifted if context.secrets_allowed else self.strict
        return Release(scrubber, self.strict, self.key, self._policy_keys)

    @cached
    def _lifted(self) -> Scrubber:
        return Scrubber(self.strict.redactors, self.key.secret, keep_credentials=True)
