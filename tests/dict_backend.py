"""A backend in a dict, which counts its calls and can be as careless as real systems are."""

from collections import Counter

from phase_memory.ports import Item, Page, Ref


def ref(key, tenant="ann"):
    return Ref(key, tenant, ("notes", tenant))


def at(tenant="ann"):
    return {"tenant": tenant, "namespace": ("notes", tenant)}


class DictBackend:
    name = "notes"

    def __init__(self, *, keeps_only_text=False, **values):
        self.items = {ref(key): value for key, value in values.items()}
        self.calls = Counter()
        self._keeps_only_text = keeps_only_text

    def get(self, refs):
        self.calls["get"] += 1
        return [Item(each, self.items[each]) for each in refs if each in self.items]

    def list_items(self, query, cursor):
        self.calls["list_items"] += 1
        return Page([Item(*each) for each in self.items.items()])

    def put(self, items):
        self.calls["put"] += 1
        for each in items:
            value = {"text": each.value["text"]} if self._keeps_only_text else each.value
            self.items[each.ref] = value
        return []

    def delete(self, items):
        self.calls["delete"] += 1
        for each in items:
            self.items.pop(each.ref, None)
        return []
