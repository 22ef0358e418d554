"""The checks of a write. Whatever brings content into a graph or a backend passes `CHECKS`.

A check refuses the whole write, corrects a record, or flags it for `review.py`. It takes a batch
and asks it for the records that it may concern, so that a bulk import need not parse the others.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from phase_memory.formats.fields import omitted_restrictions, read_class, read_sources
from phase_memory.formats.layout import HINTS, RESTRICTIONS, Found
from phase_memory.formats.plain import spare
from phase_memory.formats.values import comparable
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import PolicyContext
from phase_memory.model.origin import UNTRUSTED_ZONE
from phase_memory.model.review import is_undo
from phase_memory.policy.classifiers import NO_CLASSIFIERS, Classifiers
from phase_memory.policy.release import Release
from phase_memory.ports import Memory
from phase_memory.redaction.derived import without_stale
from phase_memory.redaction.placeholders import HiddenValues as HiddenValues
from phase_memory.redaction.placeholders import (
    count_placeholders,
    stands_for_a_value,
    with_originals,
)
from phase_memory.redaction.placeholders import is_redacted as is_redacted
from phase_memory.redaction.run_values import has_names

if TYPE_CHECKING:
    from phase_memory.policy.mentions import Mentions

Content = dict[str, Any]

IS_REDACTED = (
    "is a redacted record, or has a placeholder for a policy field; "
    "import the original, or a raw export (export --raw)"
)
_CHECKED_TOGETHER = 20_000
_HAS_PLACEHOLDER = (
    "has a [REDACTED] placeholder, which is not the value that it stood for; "
    "give the real value, or leave it out"
)


class Write(NamedTuple):
    """One record on its way in."""

    position: int
    tenant: str
    content: Content
    replaces: Content | None = None
    is_readable: bool = True
    """Whether the writer may read what it replaces."""
    is_edit: bool = False
    """An edit names what it removes. Any other write replaces the whole record."""
    present_texts: Sequence[str] = ()
    """The texts of the nodes that it replaces or merges."""
    new_id: str | None = None
    refers_to: Sequence[str] = ()
    """For a new node or edge of a graph, the ids of its sources and ends."""


class Derived(NamedTuple):
    """A write, with the ids under which our store knows its memory and that memory's sources."""

    write: Write
    id: str | None
    sources: Sequence[str]


class Batch(Protocol):
    """Where a method selects writes, it may give more than were asked for."""

    def classes(self) -> Iterable[NodeClass]: ...
    def all(self) -> Iterable[Write]: ...
    def replacing(self) -> Iterable[Write]: ...
    def referring(self) -> Iterable[Write]: ...
    def deriving(self) -> Iterable[Derived]: ...
    def mentioning(self, word: bytes) -> Iterable[Write]: ...
    def fields(self, content: Content) -> Found: ...
    def text(self, content: Content) -> str | None: ...
    def memory(self, write: Write) -> Memory: ...
    def id_values(self, content: Content) -> list[Any]: ...
    def update(self, write: Write, content: Content) -> None: ...
    def flag(self, position: int, trigger: str) -> None: ...


class History(Protocol):
    """What the store knows. Each method gives those of the ids or texts for which it holds."""

    has_deletions: bool
    erased_mentions: "Mentions | None"
    is_being_erased: Callable[[str], bool] | None
    """Whether a tenant is being erased. None unless some erasure is being applied."""

    def deleted_texts(self, tenant: str, texts: Collection[str]) -> set[str]: ...
    def deleted_ids(self, tenant: str, ids: Collection[str]) -> set[str]: ...
    def stored_ids(self, tenant: str, ids: Collection[str]) -> set[str]: ...
    def deletions_ahead(self, tenant: str, ids: Collection[str]) -> set[str]: ...
    def untrusted_ids(self, tenant: str, ids: Collection[str]) -> set[str]: ...


class Writer(NamedTuple):
    context: PolicyContext
    release: Release
    history: History
    now: datetime
    scrubs: bool
    """`[writes] scrub`."""
    is_restoring: bool = False
    """A backup, or another system's file, is loaded with the placeholders that it has."""
    untrusted: str | None = None
    """`[writes] untrusted`, if the writer's run has read something untrusted."""
    classifiers: Classifiers = NO_CLASSIFIERS


def check_scope(writer: Writer, batch: Batch) -> None:
    for node_class in batch.classes():
        check_tenant(writer.context, node_class.tenant or "", "this record's tenant")


def restore_hidden_values(writer: Writer, batch: Batch) -> None:
    """A placeholder that a writer read and kept turns back into its value. No other is stored."""
    for write in batch.replacing():
        new, old = write.content, write.replaces
        if old is None or new == old:
            continue
        if write.is_readable:
            # A run may also write back what was read before it began.
            release = writer.release.uncounted(for_run=bool(writer.release.run) and has_names(new))
            new = with_originals(new, old, release.scrub, release.scrubber)
        if new != write.content:
            # Labels are copied in lower case, in which the scrubber may not know a key.
            now, *given = (read_class(batch.fields(each)) for each in (new, old, write.content))
            if (now.labels | now.tags).difference(*(each.labels | each.tags for each in given)):
                raise InvalidInput(IS_REDACTED)
            batch.update(write, new)
        if count_placeholders(new) > count_placeholders(old):
            raise InvalidInput(_HAS_PLACEHOLDER)


def blank_stale_digests(writer: Writer, batch: Batch) -> None:
    """A digest of a secret is hidden only beside that secret, and so must not outlive it."""
    for write in batch.replacing():
        if write.is_edit and write.replaces is not None:
            strict = writer.release.uncounted(strict=True)
            batch.update(write, without_stale(write.content, write.replaces, strict.scrub))


def check_no_placeholder(content: Content) -> None:
    if count_placeholders(content):
        raise InvalidInput(_HAS_PLACEHOLDER)


def refuse_placeholders(writer: Writer, batch: Batch) -> None:
    if any(map(is_redacted, batch.classes())):
        raise InvalidInput(IS_REDACTED)
    if writer.scrubs or writer.is_restoring:
        return
    for write in batch.mentioning(b"[redacted"):
        has_read = write.replaces is not None and (write.is_readable or write.is_edit)
        if not has_read and stands_for_a_value(write.content):
            raise InvalidInput(_HAS_PLACEHOLDER)


def keep_restrictions(writer: Writer, batch: Batch) -> None:
    """A write loses no restriction by leaving it out."""
    for write in batch.replacing():
        if write.replaces is not None and not write.is_edit:
            old, new = batch.fields(write.replaces), batch.fields(write.content)
            if kept := omitted_restrictions(old, new, write.content, writer.now):
                batch.update(write, write.content | kept)


def scrub(writer: Writer, batch: Batch) -> None:
    """Ids and restrictions are spared, since scrubbing them would change who may read what."""
    if not writer.scrubs:
        return
    strict = writer.release.uncounted(strict=True)
    for write in batch.all():
        (clean,) = strict.scrub([write.content], lambda _: "node", stored=True)
        if clean == write.content:
            continue
        found = batch.fields(write.content)
        fields = {*RESTRICTIONS, *HINTS} - ({"tags", "user_id"} if "tenant" in found else {"tags"})
        stated = [value for field in fields for _, value in found.get(field, ())]
        clean = spare([*stated, *batch.id_values(write.content)], write.content, clean)
        after = batch.fields(clean)
        after["tags"] = found["tags"] = []  # a scrubbed tag counts as any denied label
        if (read_class(after), read_sources(after)) != (read_class(found), read_sources(found)):
            raise InvalidInput("has a restriction that scrubbing would change; give it its own key")
        batch.update(write, clean)
    writer.release.found.update(strict.found)


def flag_deleted_content(writer: Writer, batch: Batch) -> None:
    """What was deleted comes back only with a review: its text, its id, or what is made from it.

    So does a text that someone else has asked to delete.
    """
    if not writer.history.has_deletions:
        return
    history = writer.history
    flagged: dict[str, set[str]] = defaultdict(set)
    for tenant, writes in _with_new_texts(batch):
        texts = history.deleted_texts(tenant, {text for _, text in writes if text is not None})
        own = history.deleted_ids(tenant, {write.new_id for write, _ in writes if write.new_id})
        gone = history.deleted_ids(tenant, {id for write, _ in writes for id in write.refers_to})
        gone -= history.stored_ids(tenant, gone)
        for write, text in writes:
            is_made_from_it = any(id in gone or id in flagged[tenant] for id in write.refers_to)
            if text in texts or write.new_id in own or is_made_from_it:
                batch.flag(write.position, "deleted_content")
                flagged[tenant].add(write.new_id or "")  # what derives from this one waits with it


def _with_new_texts(batch: Batch) -> Iterator[tuple[str, list[tuple[Write, str | None]]]]:
    """Each tenant's writes in order, and only some at a time, since all texts may not fit."""
    by_tenant: dict[str, list[tuple[Write, str | None]]] = defaultdict(list)
    for number, write in enumerate(batch.all(), 1):
        text = batch.text(write.content)
        is_new = text is not None and comparable(text) not in map(comparable, write.present_texts)
        by_tenant[write.tenant].append((write._replace(content={}), text if is_new else None))
        if number % _CHECKED_TOGETHER == 0:
            yield from by_tenant.items()
            by_tenant.clear()
    yield from by_tenant.items()


def flag_erased_people(writer: Writer, batch: Batch) -> None:
    """A mention of someone who was erased waits. While an erasure is being applied, so does all
    that their tenant writes, or an agent could keep it from ever ending."""
    mentions, is_being_erased = writer.history.erased_mentions, writer.history.is_being_erased
    for write in batch.all() if mentions or is_being_erased else ():
        is_theirs = is_being_erased and is_being_erased(write.tenant)
        if is_theirs or (mentions and mentions.are_in(batch.memory(write).record)):
            batch.flag(write.position, "deleted_content")


def _sources_by_tenant(batch: Batch) -> dict[str, set[str]]:
    named: dict[str, set[str]] = defaultdict(set)
    for write, _, sources in batch.deriving():
        named[write.tenant].update(sources)
    return named


def flag_pending_deletions(writer: Writer, batch: Batch) -> None:
    """A deletion that gained a derived node would have to be asked for again."""
    ahead = writer.history.deletions_ahead
    named = _sources_by_tenant(batch)
    for write in batch.referring():
        named[write.tenant].update(write.refers_to)
    # Usually no deletion waits, and one query for each tenant is enough to show that.
    if not any(ahead(tenant, ids) for tenant, ids in named.items()):
        return
    for write in batch.referring():
        if write.new_id is not None and ahead(write.tenant, write.refers_to):
            batch.flag(write.position, "deletion_pending")
    # A backend's item just leaves recall with its source, but an undo may put that source back.
    for write, _, sources in batch.deriving():
        if write.new_id is None and any(map(is_undo, ahead(write.tenant, sources))):
            batch.flag(write.position, "deletion_pending")


def flag_classified(writer: Writer, batch: Batch) -> None:
    if not writer.classifiers.ask_for_reviews:
        return
    memories = {
        write.position: batch.memory(write)
        for write in batch.all()
        if write.content != write.replaces
    }
    for position in writer.classifiers.to_review(memories):
        batch.flag(position, "classifier")


def quarantine(writer: Writer, batch: Batch) -> None:
    """What an untrusted run writes waits, unless it is new and can go into the untrusted zone."""
    for write in batch.all() if writer.untrusted else ():
        if not (writer.untrusted == "zone" and _put_in_zone(batch, write)):
            batch.flag(write.position, "untrusted")


def quarantine_derived(writer: Writer, batch: Batch) -> None:
    """What derives from an untrusted memory goes into the zone too, or else waits.

    Its source alone would withhold it only until someone overwrites that source.
    """
    named = _sources_by_tenant(batch)
    untrusted = {tenant: writer.history.untrusted_ids(tenant, named[tenant]) for tenant in named}
    if not any(untrusted.values()):
        return
    children: dict[str, dict[str, list[tuple[int, str | None]]]] = defaultdict(dict)
    for write, id, sources in batch.deriving():
        for source in sources:
            children[write.tenant].setdefault(source, []).append((write.position, id))
    positions = set()
    for tenant, by_source in children.items():
        waiting = [*untrusted[tenant]]
        while waiting:
            for position, id in by_source.pop(waiting.pop(), ()):
                positions.add(position)
                waiting += filter(None, [id])
    for write, _, _ in batch.deriving():
        if write.position in positions:
            is_in_zone = read_class(batch.fields(write.content)).trust_zone == UNTRUSTED_ZONE
            if not (is_in_zone or _put_in_zone(batch, write)):
                batch.flag(write.position, "untrusted_source")


def _put_in_zone(batch: Batch, write: Write) -> bool:
    """False if that would hide an earlier memory, or take the place of another zone."""
    zoned = write.content | {"trust_zone": UNTRUSTED_ZONE}
    is_new = write.replaces is None and not write.present_texts
    may_be_zoned = is_new and "trust_zone" not in batch.fields(write.content)
    if is_zoned := may_be_zoned and "trust_zone" in batch.fields(zoned):
        batch.update(write, zoned)
    return is_zoned


CHECKS = (
    check_scope,
    restore_hidden_values,
    refuse_placeholders,
    blank_stale_digests,
    keep_restrictions,
    flag_classified,
    flag_erased_people,
    scrub,
    flag_deleted_content,
    flag_pending_deletions,
    quarantine,
    quarantine_derived,
)


def check_write(writer: Writer, batch: Batch) -> None:
    for check in CHECKS:
        check(writer, batch)


def check_tenant(context: PolicyContext, tenant: str, what: str) -> None:
    """A tenant changes only its own memories, and a call with no tenant only the shared ones."""
    if context.all_tenants or tenant == (context.tenant or ""):
        return
    if tenant:
        problem = "is out of scope; name its tenant (--tenant), or use --all-tenants"
    else:
        problem = "is shared, and a tenant cannot change it; ask without a tenant"
    raise Refusal("out_of_scope", f"{what} {problem}")
