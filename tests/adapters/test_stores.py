import os
import sqlite3
from contextlib import closing

import pytest

from phase_memory import StoreError
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.testing.store import MemoryStoreContract, commit, ids, row


class TestInMemoryStore(MemoryStoreContract):
    @pytest.fixture
    def store(self):
        return InMemoryStore()


class TestSqliteStore(MemoryStoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        folder = "a #% folder" if os.name == "nt" else "a ?#% folder"
        with closing(SqliteStore(tmp_path / folder / "memory.db", timeout=5)) as store:
            yield store

    def test_its_files_are_private_and_it_keeps_a_write_ahead_log(self, store):
        commit(store, [row("a")])
        modes = {file.name: file.stat().st_mode & 0o777 for file in store.path.parent.iterdir()}
        assert modes == {f"memory.db{end}": 0o600 for end in ("", "-wal", "-shm", "-lock")}
        store.path.chmod(0o644)
        assert "chmod 600" in store.check()[0]

    def test_a_newer_format_is_refused(self, store):
        with closing(sqlite3.connect(store.path)) as db:
            db.execute("PRAGMA user_version = 2")
        with pytest.raises(StoreError, match="format 2"):
            SqliteStore(store.path)

    def test_another_file_is_refused_and_left_alone(self, tmp_path):
        (tmp_path / "notes").write_text("not a database, " * 20)
        with closing(sqlite3.connect(tmp_path / "theirs")) as db:
            db.execute("CREATE TABLE theirs (x)")
        for name, problem in (("notes", "not a database"), ("theirs", "another program's")):
            before = (tmp_path / name).read_bytes()
            with pytest.raises(StoreError, match=problem):
                SqliteStore(tmp_path / name)
            assert (tmp_path / name).read_bytes() == before

    def test_a_writer_gives_up_after_its_timeout(self, store):
        other = SqliteStore(store.path, timeout=0.05)
        with closing(other), store.lock(), pytest.raises(StoreError, match="another writer"):
            commit(other, [])

    def test_a_writer_of_an_item_gives_up_after_its_timeout(self, store):
        other = SqliteStore(store.path, timeout=0.05)
        timed_out = pytest.raises(StoreError, match="another writer")
        with closing(other), store.item_lock("a"), timed_out, other.item_lock("a"):
            pass

    @pytest.mark.parametrize("name", ["", "A", "a.b", "a" * 65])
    def test_an_item_lock_takes_only_hex_digits(self, store, name):
        with pytest.raises(StoreError, match="hex digits"):
            store.item_lock(name)

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_a_fork_can_use_it(self, store):
        commit(store, [row("parent")])
        if (child := os.fork()) == 0:
            try:
                commit(store, [row("child", position=1)])
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert ids(store.read(["node"], "g", None)) == ["parent", "child"]
