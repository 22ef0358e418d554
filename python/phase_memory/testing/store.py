"""What every store must do."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from phase_memory.ports import Address, MemoryStore, Row, verify_adapter
from phase_memory.ports.store import CaseQueue, ItemLocks, RowSearch


def row(
    id: str,
    tenant: str = "",
    position: int = 0,
    shelf: str = "node",
    graph: str = "g",
    group: str = "",
    body: bytes = b"{}",
) -> Row:
    return Row(shelf, graph, tenant, id, body, position, group, "note", 1, 1_800_000_000)


def commit(store: MemoryStore, put: Iterable[Row], remove: Iterable[Address] = ()) -> None:
    with store.lock():
        store.commit(put, remove)


def ids(rows: Iterable[Row]) -> list[str]:
    return [each.id for each in rows]


def is_free(items: ItemLocks, name: str) -> bool:
    with items.item_lock(name, wait=False) as held:
        return held


class MemoryStoreContract:
    """Give it the fixture `store`: an empty one."""

    @pytest.fixture
    def items(self, store: MemoryStore) -> ItemLocks:
        if not isinstance(store, ItemLocks):
            pytest.skip("the store has no item locks")
        return store

    def test_it_has_the_methods_of_the_port(self, store: MemoryStore) -> None:
        verify_adapter(store, MemoryStore)
        assert store.check() == []

    @pytest.mark.parametrize("name", ["", "a\0b", "É'\"%_\\", "🙂", "007", " x ", "x" * 5000])
    def test_a_row_comes_back_exactly(self, store: MemoryStore, name: str) -> None:
        given = Row(
            "node", name, name, name, b'{"b":1.50, "a":"\\u0000"}\xff', 2**40, name, name, 7, 9
        )
        commit(store, [given])
        assert store.read(["node"], name, [name], [name]) == [given]
        assert type(store.read(["node"], None, None)[0]) is Row

    def test_names_are_compared_exactly(self, store: MemoryStore) -> None:
        names = ["a", "A", "a ", "a\0", "a\0b", "1", "01", "\u00e9", "e\u0301"]
        commit(store, [row(name, tenant=name) for name in names])
        for name in names:
            assert ids(store.read(["node"], "g", [name])) == [name]
            assert ids(store.read(["node"], "g", None, [name])) == [name]

    def test_a_read_is_narrowed_by_each_argument_and_ordered_by_position(
        self, store: MemoryStore
    ) -> None:
        rows = [row("z", "t", 1), row("e", "t", 2, "edge"), row("s", "", 3), row("a", "u", 4)]
        commit(store, [row("h", "t", 5, graph="h"), *reversed(rows)])
        assert ids(store.read(["node", "edge"], "g", None)) == ["z", "e", "s", "a"]
        assert ids(store.read(["node"], "g", ["t", ""])) == ["z", "s"]
        assert ids(store.read(["node"], None, ["t"])) == ["z", "h"]
        assert ids(store.read(["node"], "g", None, ["a", "a", "missing"])) == ["a"]
        assert store.read(["node"], "g", []) == store.read(["node"], "g", None, []) == []

    def test_an_id_is_found_among_all_tenants(self, store: MemoryStore) -> None:
        rows = [row("a", tenant, at) for at, tenant in enumerate(["u", "", "x" * 5000, "t"])]
        rows += [row("a", "v", 4, "edge"), row("a", "w", 5, graph="h")]
        commit(store, [*rows, row("b", "s")])
        assert store.read(["node"], "g", None, ["a"]) == rows[:4]
        assert store.read(["node", "edge"], "g", None, ["a"]) == rows[:5]
        assert store.read(["node", "edge"], None, None, ["a"]) == rows

    def test_many_ids_can_be_read_at_once(self, store: MemoryStore) -> None:
        wanted = [str(number) for number in range(40_000)]
        commit(store, (row(id, position=int(id)) for id in wanted))
        assert ids(store.read(["node"], "g", [""], wanted)) == wanted

    def test_skipped_groups_come_without_their_bodies(self, store: MemoryStore) -> None:
        commit(store, [row("a", group="x"), row("b", "", 1, group="y"), row("c", "t", group="z")])
        assert store.groups("node", "g", [""]) == {"x", "y"}
        assert [each.body for each in store.read(["node"], "g", [""], None, {"x"})] == [b"", b"{}"]

    def test_a_queue_is_paged_by_group_tenant_and_body(self, store: MemoryStore) -> None:
        if not isinstance(store, CaseQueue):
            pytest.skip("the store has no queue")
        tenants = ["t", "", "t", "x" * 5000, "t"]
        rows = [row(str(9 - at), t, at, "case", "", "open") for at, t in enumerate(tenants, 1)]
        others = [row("done", "t", 6, "case", "", "applied"), row("node", "t", 7, group="open")]
        commit(store, rows + others)
        assert store.read_queue("open", None, 1, 3) == rows[1:4]
        assert store.read_queue("open", "t", 1, 9) == [rows[2], rows[4]]
        assert store.read_queue("open", "", 0, 9) == [rows[1]]
        assert store.read_queue("open", tenants[3], 0, 9) == [rows[3]]
        commit(store, [marked := rows[4]._replace(body=b'["a","b"]')])
        assert store.read_queue("open", None, 0, 1, [b'"b"', b'"a"']) == [marked]
        assert store.read_queue("open", None, 0, 9, [b'"a"', b"%"]) == []

    def test_a_search_shows_each_row_of_its_shelves(self, store: MemoryStore) -> None:
        if not isinstance(store, RowSearch):
            pytest.skip("the store has no search")
        rows = [row(f"É\0{n}", f"t{n % 3}", graph=f"g{n % 2}", body=b"%d" % n) for n in range(1200)]
        commit(store, [*rows, edge := row("e", shelf="edge")])
        wanted = {b"%b\0%b" % (each.id.encode(), each.body) for each in (rows[7], rows[1100], edge)}

        def pick(batch: Sequence[bytes]) -> list[int]:
            return [at for at, each in enumerate(batch) if each in wanted]

        assert {*store.search(["node"], pick)} == {rows[7].id, rows[1100].id}

    def test_a_commit_removes_and_then_replaces(self, store: MemoryStore) -> None:
        commit(store, [row("a"), row("b"), row("c")])
        gone = [row(id).address for id in ("a", "b", "never there")]
        commit(store, [row("b", position=1), row("c", position=2, body=b"new")], gone)
        assert [(each.id, each.body) for each in store.read(["node"], "g", None)] == [
            ("b", b"{}"),
            ("c", b"new"),
        ]

    def test_a_commit_that_fails_midway_changes_nothing(self, store: MemoryStore) -> None:
        def rows() -> Iterator[Row]:
            yield row("new")
            raise KeyError

        commit(store, [row("old")])
        with pytest.raises(KeyError):
            commit(store, rows(), [row("old").address])
        assert ids(store.read(["node"], "g", None)) == ["old"]

    def test_the_lock_keeps_out_writers_and_not_readers(self, store: MemoryStore) -> None:
        def attempt() -> tuple[bool, list[Row]]:
            with store.lock(wait=False) as held:
                return held, store.read(["node"], "g", None)

        with ThreadPoolExecutor(1) as pool:
            with pytest.raises(KeyError), store.lock() as held:
                assert held is True
                assert pool.submit(attempt).result() == (False, [])
                raise KeyError
            assert pool.submit(attempt).result() == (True, [])

    def test_no_update_is_lost_among_threads(self, store: MemoryStore) -> None:
        def increment(_: int) -> None:
            with store.lock():
                (counter,) = store.read(["node"], "g", None)
                store.commit([counter._replace(position=counter.position + 1)])

        commit(store, [row("counter")])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(increment, range(40)))
        assert store.read(["node"], "g", None)[0].position == 40

    def test_a_purge_keeps_what_was_not_removed(self, store: MemoryStore) -> None:
        commit(store, [row("a"), row("b")])
        with store.lock():
            store.commit([], [row("a").address])
            assert store.purge() is True
        assert store.read(["node"], "g", None) == [row("b")]

    def test_an_item_lock_keeps_out_only_its_own_name(self, items: ItemLocks) -> None:
        name, neighbour = "a" * 64, "a" * 63 + "b"
        with ThreadPoolExecutor(1) as pool:
            with pytest.raises(KeyError), items.item_lock(name) as held:
                assert held is True
                assert is_free(items, name) is False
                assert pool.submit(is_free, items, name).result() is False
                assert pool.submit(is_free, items, neighbour).result() is True
                raise KeyError
            assert pool.submit(is_free, items, name).result() is True

    def test_holders_of_items_write_side_by_side(
        self, store: MemoryStore, items: ItemLocks
    ) -> None:
        together = Barrier(8, timeout=20)

        def write(number: int) -> None:
            with items.item_lock(f"a{number}"):
                together.wait()
                with store.lock():
                    assert not is_free(items, f"a{(number + 1) % 8}")
                    assert is_free(items, "b")
                    store.commit([row(str(number), position=number)])
                together.wait()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(write, range(8)))
        assert ids(store.read(["node"], "g", None)) == list("01234567")

    def test_holders_of_one_item_take_turns(self, store: MemoryStore, items: ItemLocks) -> None:
        def increment(_: int) -> None:
            with items.item_lock("c"):
                (counter,) = store.read(["node"], "g", None)
                commit(store, [counter._replace(position=counter.position + 1)])

        commit(store, [row("counter")])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(increment, range(40)))
        assert store.read(["node"], "g", None)[0].position == 40
