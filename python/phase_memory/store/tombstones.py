"""What a deletion leaves behind, so that its content cannot come back unreviewed: keyed digests."""

from collections.abc import Collection, Mapping

from phase_memory.digest import Key
from phase_memory.formats.values import comparable
from phase_memory.model.node import Record
from phase_memory.policy.write import Writer
from phase_memory.store import ledger, origins, records
from phase_memory.store.erasures import STARTED
from phase_memory.store.rows import DELETION, EVERY_GRAPH, NODE, ORIGIN, SHARED, TOMBSTONE
from phase_memory.store.transaction import Transaction, with_shared


def id_digest(key: Key, graph: str, id: str) -> str:
    """What a tombstone keeps of a node's id."""
    return key.content_digest([graph, id])[:32]


def text_digest(key: Key, record: Record | str) -> str:
    """What a tombstone keeps of a text."""
    text = record if isinstance(record, str) else records.text_of(record)
    return key.text_digest(comparable(text))[:32]


def item_digest(key: Key, backend: str, id: str, record: Record | str) -> str:
    """Of a backend's item with this text, by which it is known if the backend has it again."""
    return key.content_digest([backend, id, text_digest(key, record)])[:32]


def rewritten_digest(key: Key, backend: str, id: str) -> str:
    """Of a backend's item in which an erasure has replaced a mention."""
    return key.content_digest({"rewritten": [backend, id]})[:32]


def review_digest(key: Key, review_id: str) -> str:
    return key.content_digest({"review": review_id})[:32]


def spent_reviews(tx: Transaction, tenant: str, ids: Collection[str]) -> list[str]:
    digests = {review_digest(tx.release.key, id): id for id in ids}
    rows = tx.store.read([TOMBSTONE], EVERY_GRAPH, tx.with_erased([tenant]), digests)
    return [digests[row.id] for row in rows]


class GraphHistory:
    """What the checks of a write ask of the store. A tenant's answers cover what is shared too."""

    def __init__(self, tx: Transaction, graph: str) -> None:
        self._tx, self._graph, self._key = tx, graph, tx.release.key
        self.has_deletions = True
        self.erased_mentions = tx.erasures.mentions()
        self.is_being_erased = tx.erasures.among(STARTED)

    def look_for_deletions(self, tenants: Collection[str]) -> None:
        """For a large batch, since a look at all tombstones may save the digests."""
        store, scope = self._tx.store, self._tx.with_erased([*tenants, SHARED])
        self.has_deletions = any(store.groups(s, EVERY_GRAPH, scope) for s in (TOMBSTONE, DELETION))

    def writer(self, *, is_restoring: bool = False, was_said: bool = False) -> Writer:
        """What `was_said` goes into a transcript. That may quote a placeholder, an erased text or
        an untrusted page, and holding it back would only break the conversation."""
        tx, rules = self._tx, self._tx.write_rules
        writer = Writer(tx.request.context, tx.release, self, tx.now, rules.scrub, is_restoring)
        if was_said:
            self.has_deletions, self.erased_mentions = False, None
            return writer._replace(is_restoring=True)
        untrusted = rules.untrusted if tx.origin.sources else None
        return writer._replace(untrusted=untrusted, classifiers=tx.reader.classifiers)

    def deleted_texts(self, tenant: str, texts: Collection[str]) -> set[str]:
        """Also those that another actor has asked to delete, or a copy would outlive that."""
        marks = {text: text_digest(self._key, text) for text in texts}
        waiting, _ = ledger.ahead(self._tx, EVERY_GRAPH, with_shared(tenant), set(marks.values()))
        return self._deleted(tenant, marks) | {text for text in texts if marks[text] in waiting}

    def deleted_ids(self, tenant: str, ids: Collection[str]) -> set[str]:
        return self._deleted(tenant, {id: id_digest(self._key, self._graph, id) for id in ids})

    def stored_ids(self, tenant: str, ids: Collection[str]) -> set[str]:
        return {
            row.id for row in self._tx.store.read([NODE], self._graph, with_shared(tenant), ids)
        }

    def deletions_ahead(self, tenant: str, ids: Collection[str]) -> set[str]:
        deletions, _ = ledger.ahead(self._tx, self._graph, with_shared(tenant), ids)
        return set[str]().union(*deletions.values())

    def untrusted_ids(self, tenant: str, ids: Collection[str]) -> set[str]:
        rows = self._tx.store.read([ORIGIN], self._graph, with_shared(tenant), {*ids})
        return {row.id for row in rows if (origin := origins.read(row)) and origin.untrusted}

    def _deleted(self, tenant: str, marks: Mapping[str, str]) -> set[str]:
        owners = self._tx.with_erased(with_shared(tenant))
        rows = self._tx.store.read([TOMBSTONE], EVERY_GRAPH, owners, set(marks.values()))
        found = {row.id for row in rows}
        return {name for name, mark in marks.items() if mark in found}
