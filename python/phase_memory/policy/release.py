"""What leaves once the reader has decided. No other code scrubs or withholds a record.

An allowed record leaves as a copy with every key and value scrubbed. A withheld node is left out of
a recall, and is a redacted record elsewhere. Another tenant's node is never named.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from phase_memory import _kernels
from phase_memory.digest import Key
from phase_memory.formats.layout import RESTRICTIONS, Layout, fold
from phase_memory.formats.plain import Place, among, rename, take_apart
from phase_memory.model.cached import cached
from phase_memory.model.node import Record
from phase_memory.policy.read import ALLOWED, is_denied, reasons
from phase_memory.ports import Redactor
from phase_memory.redaction import Scrubber
from phase_memory.redaction.derived import REDACTED as REDACTED
from phase_memory.redaction.derived import is_digest_id, without_derived
from phase_memory.redaction.digests import Digests
from phase_memory.redaction.run_values import RunValue as RunValue
from phase_memory.redaction.run_values import Values as Values
from phase_memory.redaction.run_values import name_values
from phase_memory.redaction.run_values import with_values as with_values
from phase_memory.redaction.run_values import without_values as without_values

_BLANK: dict[str, Any] = dict.fromkeys(
    ("id", "kind", "text", "labels", "trust_zone", "metadata", "reasons"), REDACTED
)


class Judged(NamedTuple):
    """A node or an edge of an export."""

    verdict: int
    id: str
    kind: str
    record: Record | None = None
    """Needed only if it is allowed."""
    handles: tuple[str, ...] = ()
    """Its own id and those that it refers to, as the record spells them."""


def redacted_record(id: str, kind: str, verdict: int) -> dict[str, Any]:
    return redacted_records([id], [kind], [verdict])[0]


def redacted_records(
    ids: Iterable[str], kinds: Iterable[str], verdicts: Iterable[int]
) -> list[dict[str, Any]]:
    """Built from an allow-list, so that no field of a node can slip through."""
    records = []
    for id, kind, why in zip(ids, kinds, map(reasons, verdicts), strict=True):
        record = _BLANK.copy()
        record["id"], record["kind"], record["reasons"] = id, kind, [*why]
        records.append(record)
    return records


class Redactors:
    """A runtime's redactors, ready to run."""

    def __init__(
        self,
        redactors: Sequence[Redactor],
        key: Key,
        layout: Layout,
        *,
        scrubs_writes: bool = False,
    ) -> None:
        self.key = key
        # A pseudonym that is stored must outlast a rotation, or its text's tombstone would miss.
        self._secret = key.history[-1].secret if scrubs_writes else key.secret
        self.strict = Scrubber(redactors, self._secret)
        mapped = (path for field, path in layout.mapped if field in RESTRICTIONS)
        self.policy_keys = {fold(path.rpartition(".")[2]) for path in mapped}

    @cached
    def lifted(self) -> Scrubber:
        """For `secrets_allowed`, which leaves credentials, and still scrubs personal data."""
        return Scrubber(self.strict.redactors, self._secret, keep_credentials=True)


class Release:
    """Serves one operation, and counts in `found` what it has scrubbed.

    For an agent's `run`, each value gets a placeholder of its own, and is noted in `shown`.
    """

    def __init__(
        self, redactors: Redactors, *, secrets_allowed: bool = False, run: str | None = None
    ) -> None:
        self.run = run
        self.shown: Values = {}
        self.hides: Callable[[str], bool] | None = None
        """While a person is erased, the further names that stay out of the log."""
        self.key, self.strict = redactors.key, redactors.strict
        self.scrubber = redactors.lifted if secrets_allowed else redactors.strict
        self.found: Counter[str] = Counter()
        self._redactors = redactors
        self.digest_ids: dict[str, str] = {}
        """The ids found so far to be digests of a scrubbed text, with what stands for each."""

    def uncounted(self, *, strict: bool = False, for_run: bool = False) -> "Release":
        """For what is scrubbed only to be looked at or stored, and so is in no receipt."""
        lifted = self.scrubber is not self.strict and not strict
        return Release(self._redactors, secrets_allowed=lifted, run=self.run if for_run else None)

    def scrub(
        self, records: Sequence[Any], place: Place = str, *, stored: bool = False
    ) -> list[Any]:
        """Where anything is scrubbed, the hashes and vectors that would give it away go too."""
        copies, suspects = self._scrub(records, place, self.run)
        keys = self._redactors.policy_keys
        for at, digests in suspects.items():
            copies[at] = without_derived(copies[at], digests, keys, for_storing=stored)
        return copies

    def count(self, records: Sequence[Any], earlier: "Release") -> None:
        """These go out, as an uncounted release has scrubbed them along with others."""
        _, texts, keys = take_apart(records, str)
        self.found.update(self.scrubber.scrub(texts, keys)[1])
        if earlier.shown:
            whole = "\0".join(texts)
            self.shown |= {name: each for name, each in earlier.shown.items() if each.text in whole}

    def nodes(self, records: Sequence[Record], ids: Sequence[str], place: Place) -> list[Any]:
        """As `scrub`. An id is the caller's handle on a node, and so is left as it is."""
        copies = self.scrub([{**record, "id": None} for record in records], place)
        for copy, id in zip(copies, ids, strict=True):
            copy["id"] = id
        return copies

    def withhold(self, ids: list[str], kinds: list[str], verdicts: Sequence[int]) -> list[Any]:
        distinct = list(set(kinds))
        clean = dict(zip(distinct, self.scrub_texts(distinct), strict=True))
        return redacted_records(self.pseudonymize(ids), map(clean.__getitem__, kinds), verdicts)

    def export(self, judged: Sequence[Judged], place: Place) -> list[Any]:
        """For each, its scrubbed copy, its redacted record, or None if it is out of scope.

        Unsafe ids are replaced wherever they stand, so that references still hold.
        """
        allowed = [at for at, each in enumerate(judged) if each.verdict == ALLOWED]
        handles, place = [judged[at].handles for at in allowed], among(allowed, place)
        names = self.renamed(chain.from_iterable(handles))
        records = rename([judged[at].record for at in allowed], handles, names, place)
        copies, suspects = self._scrub(records, place)
        if new := self._note_digest_ids(suspects, handles):
            copies = rename(copies, handles, new, place)
            names |= new
        for at, digests in suspects.items():
            spared = {names.get(handle, handle) for handle in handles[at]}
            copies[at] = without_derived(copies[at], digests, self._redactors.policy_keys, spared)
        denied = {at: each for at, each in enumerate(judged) if is_denied(each.verdict)}
        ids = [self.digest_ids.get(each.id, each.id) for each in denied.values()]
        kinds = [each.kind for each in denied.values()]
        verdicts = [each.verdict for each in denied.values()]
        made = dict(zip(denied, self.withhold(ids, kinds, verdicts), strict=True))
        made.update(zip(allowed, copies, strict=True))
        return [*map(made.get, range(len(judged)))]

    def look_ahead(self, judged: Sequence[Judged], place: Place) -> None:
        """Find the ids that an export will replace, for the sake of what refers to them earlier."""
        _, suspects = self.uncounted()._scrub([each.record for each in judged], place)
        self._note_digest_ids(suspects, [each.handles for each in judged])

    def scrub_texts(self, texts: list[str]) -> list[str]:
        """For what goes into the log, a message or the ledger, whatever the reader may see."""
        return self.strict.scrub(texts)[0]

    def pseudonymize(self, ids: list[str]) -> list[str]:
        """An id in which the scrubber finds something becomes a digest, and stays distinct."""
        if not any(ids):
            return ids
        if hides := self.hides:
            ids = [self.key.opaque_id(id) if hides(id) else id for id in ids]
        scrubbed, found = self.strict.scrub(ids)
        if not found:
            return ids
        pairs = zip(ids, scrubbed, strict=True)
        return [id if id == clean else self.key.opaque_id(id) for id, clean in pairs]

    def renamed(self, ids: Iterable[str]) -> dict[str, str]:
        """The unsafe ones among `ids`, with what stands for each in an export."""
        ids = list(dict.fromkeys(ids))
        names = {id: new for id, new in zip(ids, self.pseudonymize(ids), strict=True) if id != new}
        return names | {id: self.digest_ids[id] for id in self.digest_ids.keys() & ids}

    def rules(self) -> object:
        """The same object while texts are scrubbed alike. A plugin may find more the next time."""
        return self.scrubber.scanner or (object() if self.scrubber.redactors else None)

    def scrubbed_kinds(self) -> dict[str, int]:
        return dict(sorted(self.found.items()))

    def _note_digest_ids(
        self, suspects: dict[int, Digests], handles: Sequence[tuple[str, ...]]
    ) -> dict[str, str]:
        """An id that is a plain digest of a scrubbed text is unsafe too."""
        found = (id for at, own in suspects.items() for id in handles[at] if is_digest_id(id, own))
        new = {id: self.key.opaque_id(id) for id in found if id not in self.digest_ids}
        self.digest_ids |= new
        return new

    def _scrub(
        self, records: Sequence[Any], place: Place, run: str | None = None
    ) -> tuple[list[Any], dict[int, Digests]]:
        """The copies, and by position the digests for those that may hold a hash or a vector."""
        plain, texts, keys = take_apart(records, place)
        clean, found = self.scrubber.scrub(texts, keys)
        if found and run is not None:
            clean, values = name_values(self.key, run, self.scrubber, texts, keys, clean)
            self.shown |= values
        copies = _kernels.active.rebuild(plain, clean)
        if not found:
            return copies, {}
        self.found.update(found)
        return copies, {
            at: Digests(original, copy)
            for at, (original, copy) in enumerate(zip(plain, copies, strict=True))
            if copy != original and self.scrubber.may_hold_derived(copy)
        }
