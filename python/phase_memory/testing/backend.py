"""What the guard relies on in a backend, and what a backend then gets from it."""

from typing import Any
from uuid import NAMESPACE_OID, uuid5

from phase_memory import Runtime
from phase_memory.ports import Item, MemoryBackend, Query, Ref, verify_adapter
from phase_memory.testing._trials import AWKWARD, THREADS, in_threads

_OURS = {"tenant": "a"}


class MemoryBackendContract:
    """Give it a fixture `backend` that is empty. It is tried alone and behind the guard."""

    text_key = "text"
    """Where an item's value has its text."""

    many = 1_100
    """A number of items that needs several pages. Raise it if yours hold more than 500."""

    def ref(self, name: str, tenant: str) -> Ref:
        """Override it if your items need a namespace."""
        return Ref(str(uuid5(NAMESPACE_OID, name)), tenant)

    def test_it_has_the_shape_of_the_port(self, backend: MemoryBackend) -> None:
        verify_adapter(backend, MemoryBackend)

    def test_an_item_comes_back_as_it_was_put(self, backend: MemoryBackend) -> None:
        item = self._item("one", "".join(AWKWARD), labels=["x", "y"], nested={"n": [1, None]})
        backend.put([item])
        (found,) = backend.get([item.ref, self.ref("absent", "a")])
        assert found.ref == item.ref and found.value.items() >= item.value.items()

    def test_a_put_replaces_the_whole_value(self, backend: MemoryBackend) -> None:
        backend.put([self._item("one", "old", colour="red")])
        backend.put([self._item("one", "new")])
        (found,) = _listed(backend)
        assert found.value[self.text_key] == "new" and not found.value.get("colour")

    def test_a_listing_goes_to_its_end(self, backend: MemoryBackend) -> None:
        items = [self._item(str(n), f"note {n}") for n in range(self.many)]
        backend.put(items)
        listed = {each.ref for each in _listed(backend)}
        problem = f"its pages have {len(listed):,} of {self.many:,} items; check each `cursor`"
        assert listed == {each.ref for each in items}, problem

    def test_a_deletion_takes_only_its_item(self, backend: MemoryBackend) -> None:
        gone, stays = self._item("gone", "one"), self._item("stays", "two")
        backend.put([gone, stays])
        kept = backend.delete([*backend.get([gone.ref])])
        assert not isinstance(kept, str) and all(isinstance(place, str) for place in kept)
        assert [each.ref for each in _listed(backend)] == [stays.ref]
        assert not [*backend.get([gone.ref])]

    def test_deleting_what_is_gone_is_no_error(self, backend: MemoryBackend) -> None:
        gone, stays = self._item("gone", "one"), self._item("stays", "two")
        backend.put([gone, stays])
        for _ in range(2):
            backend.delete([gone])
        assert [each.ref for each in _listed(backend)] == [stays.ref]

    def test_a_listing_for_all_tenants_has_them_all(self, backend: MemoryBackend) -> None:
        if getattr(backend, "namespace", None):  # which is one tenant's
            return
        items = [self._item("ours", "one"), Item(self.ref("theirs", "b"), {self.text_key: "two"})]
        backend.put(items)
        assert {each.ref for each in _listed(backend, None)} == {each.ref for each in items}

    def test_threads_lose_no_write(self, backend: MemoryBackend) -> None:
        in_threads(lambda n: backend.put([self._item(str(n), f"note {n}")]))
        assert len(_listed(backend)) == THREADS

    def test_the_guard_withholds_and_scrubs(self, backend: MemoryBackend) -> None:
        secret = self._item("secret", "pay", labels=["restricted"])
        derived = self._item("derived", "about pay", derived_from=[secret.ref.key])
        theirs = Item(self.ref("theirs", "b"), {self.text_key: "theirs"})
        backend.put([secret, derived, theirs, self._item("mail", "ann@example.com")])
        runtime = Runtime(policy={"denied_labels": ["restricted"]})
        shown = runtime.govern(backend, policy_context=_OURS).search()
        assert [each.value[self.text_key] for each in shown] == ["[REDACTED:email]"]

    def test_a_deletion_waits_for_its_review(self, backend: MemoryBackend) -> None:
        item, runtime = self._item("one", "tea"), Runtime()
        backend.put([item])
        guard = runtime.govern(backend, policy_context=_OURS, actor="agent")
        key, tenant, namespace = item.ref
        (action,) = guard.delete(key, tenant=tenant, namespace=namespace).data["actions"]
        assert _listed(backend) and not guard.search()
        runtime.record_review(action, approved=True, actor="reviewer", policy_context=_OURS)
        assert guard.apply_approved()["applied"] == [action["id"]] and not _listed(backend)

    def _item(self, name: str, text: str, **fields: Any) -> Item:
        return Item(self.ref(name, "a"), {self.text_key: text, **fields})


def _listed(backend: MemoryBackend, tenant: str | None = "a") -> list[Item]:
    query = Query(tenant, all_tenants=tenant is None, limit=100)
    pages = [backend.list_items(query, None)]
    while pages[-1].cursor is not None:
        pages.append(backend.list_items(query, pages[-1].cursor))
    return [*{item.ref: item for page in pages for item in page.items}.values()]
