"""The contract and the oracle on LangGraph's four SQL stores, and opening them from a config."""

import sqlite3
import sys
import traceback
from array import array
from contextlib import ExitStack, closing
from functools import partial
from math import hypot
from operator import mul
from pathlib import Path
from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, given, settings

from wrapping import KEY, RESTRICTED, approve_all, offline, waiting

# isort: split
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

import graphs
from commands import run
from logs import require
from phase_memory import ConfigError, InvalidInput, Runtime, StoreError
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.langgraph.backend import LangGraphBackend, open_backend
from phase_memory.integrations.langgraph.tables import engine_of
from phase_memory.ports import Item, Ref
from phase_memory.testing import MemoryBackendContract
from phase_memory.testing import backend as contract
from postgres_server import PASSWORD, PostgresServer, find_pgvector, find_postgres
from ways_out import check, in_its_namespace, memories

SPACE, ALICE = ("memories", "alice"), {"tenant": "alice"}
REF = Ref("k", "alice", SPACE)
INDEX = {"dims": offline.Words.size, "embed": offline.Words(), "fields": ["text", "title"]}
INDEX["text_fields"] = INDEX["fields"]  # as the SQLite store calls them
URL = 'url = "sqlite:///store.db"\ntenant_position = 1\n'


@pytest.fixture(scope="module")
def server():
    with PostgresServer(require(find_pgvector() or find_postgres(), "PostgreSQL")) as server:
        server.sql("ALTER ROLE agent SET synchronous_commit = off")
        yield server


@pytest.fixture
def postgres(server):
    server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION agent")
    return server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=[SqliteStore, AsyncSqliteStore, PostgresStore, AsyncPostgresStore])
def inner(request, stack):
    """An async store's event loop runs on another thread, as it does for the wrapper's calls."""
    name = request.param.__name__
    url = request.getfixturevalue("postgres").url if "Postgres" in name else ":memory:"
    opener = request.param.from_conn_string(url)
    if not name.startswith("Async"):
        store = stack.enter_context(opener)
        store.setup()
        return store
    portal = stack.enter_context(start_blocking_portal())
    store = stack.enter_context(portal.wrap_async_context_manager(opener))
    portal.call(store.setup)
    return store


class TestTheFourStores(MemoryBackendContract):
    def ref(self, name, tenant):
        return Ref(name, tenant, ("memories", tenant))

    @pytest.fixture
    def backend(self, inner):
        return LangGraphBackend(inner, "langgraph", 1, [])

    def test_an_item_comes_back_as_it_was_put(self, backend, monkeypatch):
        if engine_of(backend._store) == "postgres":  # whose jsonb cannot hold NUL
            with pytest.raises(InvalidInput, match="NUL"):
                super().test_an_item_comes_back_as_it_was_put(backend)
            others = [text.replace("\0", "") for text in contract.AWKWARD]
            monkeypatch.setattr(contract, "AWKWARD", others)
        super().test_an_item_comes_back_as_it_was_put(backend)


class TestOpenedByUrl(TestTheFourStores):
    @pytest.fixture(params=["sqlite", "postgres"])
    def backend(self, request, stack, tmp_path):
        if request.param == "sqlite":
            sqlite(stack, tmp_path)
            url = "sqlite:///store.db"
        else:
            url = request.getfixturevalue("postgres").url
            stack.enter_context(PostgresStore.from_conn_string(url)).setup()
        with closing(open_backend(url, tenant_position=1, config_folder=tmp_path)) as backend:
            yield backend


@settings(max_examples=20, suppress_health_check=[*HealthCheck])
@given(nodes=memories, context=graphs.contexts)
def test_exactly_what_the_oracle_allows_goes_out(inner, nodes, context):
    places = [(("of", n["tenant"]) if n.get("tenant") else ("all",), n["id"]) for n in nodes]
    inner.batch([PutOp(item.namespace, item.key, None) for item in inner.search((), limit=99)])
    inner.batch([PutOp(*place, node) for place, node in zip(places, nodes, strict=True)])
    for read in (lambda s: s.search((), limit=99), lambda s: s.batch(GetOp(*p) for p in places)):

        def way(runtime, nodes, context, read=read):
            store = GovernedStore(inner, runtime, context, tenant_position=1, shared=[("all",)])
            return [item.value for item in read(store) if item]

        check(way, in_its_namespace, True, nodes, context, has_receipt=True)


class WithoutExtensions(sqlite3.Connection):
    """Has the one function of sqlite-vec that the store's queries use."""

    def enable_load_extension(self, enabled):
        pass

    def load_extension(self, path):
        def distance(*blobs):
            a, b = (array("f", blob) for blob in blobs)
            return 1 - sum(map(mul, a, b)) / hypot(*a) / hypot(*b)

        self.create_function("vec_distance_cosine", 2, distance)


@pytest.fixture(autouse=True)
def vectors_on_any_python(monkeypatch):
    if not hasattr(sqlite3.Connection, "load_extension"):
        module = SimpleNamespace(connect=partial(sqlite3.connect, factory=WithoutExtensions))
        monkeypatch.setattr("langgraph.store.sqlite.base.sqlite3", module)


def sqlite(stack, folder, **options):
    """The application's own store."""
    store = stack.enter_context(SqliteStore.from_conn_string(str(folder / "store.db"), **options))
    store.setup()
    return store


def configured(stack, folder, table=URL, fields=""):
    (folder / "phase-memory.toml").write_text(
        'gateway.use = "allow-all"\nsinks = [{ use = "memory" }]\n'
        f'store = {{ use = "sqlite", path = "ours.db" }}\n{fields}\n'
        f'[backends.support]\nuse = "langgraph"\n{table}'
    )
    return stack.enter_context(Runtime.from_config(folder / "phase-memory.toml"))


@pytest.fixture
def factory(tmp_path, monkeypatch):
    """Writes a module beside the config, and gives the table that names its function."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(expression, start="def"):
        (tmp_path / "my_memory.py").write_text(
            "import sqlite3, offline\n"
            "from langgraph.store.memory import InMemoryStore\n"
            "from langgraph.store.postgres import PostgresStore\n"
            "from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore\n"
            "from phase_memory import Runtime\n"
            "from phase_memory.integrations.langgraph import GovernedStore\n"
            f"FILE = {str(tmp_path / 'store.db')!r}\n"
            f"INDEX = {INDEX | {'embed': None}} | {{'embed': offline.Words()}}\n"
            f"{start} open_store():\n    return {expression}\n"
        )
        return 'factory = "my_memory:open_store"\ntenant_position = 1\n'

    yield write
    sys.modules.pop("my_memory", None)


def operator(runtime):
    return runtime.govern(runtime.backend("support"), policy_context=ALICE, actor="ops")


def erase(runtime, key="k"):
    guard = operator(runtime)
    guard.delete(key, tenant="alice", namespace=SPACE)
    approve_all(runtime)
    (receipt,) = guard.apply_approved()["receipts"]
    assert receipt["erased"] == (not receipt["kept"])
    return receipt["kept"]


def raw_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.glob("store.db*"))


@pytest.mark.parametrize("journal", ["DELETE", "PERSIST", "WAL"])
def test_a_deletion_leaves_no_byte_of_the_text_or_its_vector(stack, tmp_path, journal):
    app = sqlite(stack, tmp_path, index=INDEX)
    app.conn.executescript(
        f"PRAGMA journal_mode = {journal}; PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF"
    )
    for n in range(30):  # earlier revisions, on free pages and between the rows that stay
        app.put(SPACE, "k", {"text": "Maria " * (2000 - 60 * n), "title": "Oncology"})
        app.put(SPACE, f"stays{n}", {"text": f"tea {n}"})
    app.conn.execute("UPDATE store_vectors SET embedding = ? WHERE key = 'k'", [b"vect" * 384])
    traces = (b"Maria", b"Oncology", b"vectvect")
    assert all(trace in raw_bytes(tmp_path) for trace in traces)
    assert erase(configured(stack, tmp_path)) == []
    assert not any(trace in raw_bytes(tmp_path) for trace in traces)
    assert len(app.search(SPACE, query="tea", limit=99)) == 30
    assert app.conn.execute("SELECT count(*) FROM store_vectors").fetchall() == [(30,)]


IMPATIENT = "SqliteStore(sqlite3.connect(FILE, timeout=0.02, isolation_level=None))"


def reader(stack, folder):
    connection = stack.enter_context(closing(sqlite3.connect(folder / "store.db")))
    connection.executescript("BEGIN; SELECT count(*) FROM store")
    return connection


def test_a_reader_that_prevents_the_purge_is_in_the_receipt(stack, tmp_path, factory):
    app = sqlite(stack, tmp_path)
    app.conn.execute("PRAGMA journal_mode = WAL").fetchall()
    app.put(SPACE, "k", {"text": "Maria"})
    app.put(SPACE, "next", {"text": "tea"})
    runtime, reading = configured(stack, tmp_path, factory(IMPATIENT)), reader(stack, tmp_path)
    stack.callback(runtime.backend("support")._store.conn.close)
    assert erase(runtime) == ["sqlite_file", "sqlite_wal"] and b"Maria" in raw_bytes(tmp_path)
    reading.rollback()
    assert erase(runtime, "next") == [] and b"Maria" not in raw_bytes(tmp_path)


def test_a_reader_that_prevents_the_deletion_leaves_it_approved(stack, tmp_path, factory):
    app = sqlite(stack, tmp_path)
    app.put(SPACE, "k", {"text": "Maria"})
    runtime = configured(stack, tmp_path, factory(IMPATIENT))
    stack.callback(runtime.backend("support")._store.conn.close)
    reading = reader(stack, tmp_path)
    with pytest.raises(StoreError, match="database is locked"):
        erase(runtime)
    reading.rollback()
    assert app.get(SPACE, "k")
    assert operator(runtime).apply_approved()["receipts"][0]["erased"]


def test_a_receipt_names_the_checkpoints_in_the_same_file(stack, tmp_path):
    sqlite(stack, tmp_path).put(SPACE, "k", {"text": "Maria"})
    with SqliteSaver.from_conn_string(str(tmp_path / "store.db")) as saver:
        graph = StateGraph(MessagesState).add_node("n", lambda _: {}).add_edge(START, "n")
        graph.compile(saver).invoke({"messages": "Maria"}, {"configurable": {"thread_id": "1"}})
    assert erase(configured(stack, tmp_path)) == ["checkpoints"]
    assert b"Maria" in raw_bytes(tmp_path)


def test_the_applications_own_sqlite_store_names_the_vectors_that_it_leaves(stack, tmp_path):
    app = sqlite(stack, tmp_path, index=INDEX)
    app.put(SPACE, "k", {"text": "Maria"})
    assert LangGraphBackend(app, "x", 1, []).delete([Item(REF, {})]) == ["storage", "embeddings"]
    assert app.conn.execute("SELECT count(*) FROM store_vectors").fetchall() == [(1,)]


def approved_overwrite(stack, folder, app, table=URL, **options):
    """Asked for by the application. Returns the runtime of an operator, who has yet to apply it."""
    runtime = configured(stack, folder, table)
    value = {"text": "coffee", "labels": ["new"]}
    GovernedStore(app, runtime, ALICE, name="support").put(SPACE, "k", value, **options)
    assert len(waiting(runtime)) == 1
    approve_all(runtime)
    return configured(stack, folder, table)


def test_an_overwrite_is_not_applied_without_the_embedder(stack, tmp_path):
    app = sqlite(stack, tmp_path, index=INDEX)
    app.put(SPACE, "k", {"text": "tea"})
    runtime = approved_overwrite(stack, tmp_path, app)
    with pytest.raises(StoreError, match=r"support has a vector index.*factory"):
        operator(runtime).apply_approved()
    assert app.get(SPACE, "k").value == {"text": "tea"}
    assert GovernedStore(app, runtime, ALICE, name="support").apply_approved()["applied"]
    assert app.search(SPACE, query="coffee")[0].score == pytest.approx(1)


def test_an_overwrite_through_a_factory_leaves_no_stale_vector(stack, tmp_path, factory):
    app = sqlite(stack, tmp_path, index=INDEX)
    app.put(SPACE, "k", {"text": "tea", "title": "Maria"})
    table = factory("SqliteStore.from_conn_string(FILE, index=INDEX)")
    operator(approved_overwrite(stack, tmp_path, app, table)).apply_approved()
    assert app.conn.execute("SELECT field_name FROM store_vectors").fetchall() == [("text",)]
    assert app.search(SPACE, query="coffee")[0].score == pytest.approx(1)


def test_an_overwrite_in_postgresql_leaves_no_stale_vector(stack, tmp_path, postgres, factory):
    require(find_pgvector(), "pgvector, which .ci/install-pgvector installs")
    postgres.sql("CREATE EXTENSION vector SCHEMA public")
    app = stack.enter_context(PostgresStore.from_conn_string(postgres.url, index=INDEX))
    app.setup()
    for key in ("k", "other"):
        app.put(SPACE, key, {"text": "tea", "title": "Maria"})
    with closing(open_backend(postgres.url)) as backend, pytest.raises(StoreError, match="factory"):
        backend.put([Item(REF, {"text": "coffee"})])
    table = factory(f"PostgresStore.from_conn_string({postgres.url!r}, index=INDEX)")
    runtime = approved_overwrite(stack, tmp_path, app, table)
    operator(runtime).apply_approved()
    vectors = "SELECT key, field_name FROM public.store_vectors ORDER BY 1, 2"
    others = [("other", "text"), ("other", "title")]
    assert postgres.sql(vectors) == [("k", "text"), *others]
    best = app.search(SPACE, query="coffee")[0]
    assert (best.key, best.score) == ("k", pytest.approx(1))
    assert erase(runtime) == ["storage"] and postgres.sql(vectors) == others


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
@pytest.mark.parametrize(("options", "expected"), [({}, 60), ({"ttl": 5}, 5)])
def test_an_overwrite_loses_no_ttl(request, stack, tmp_path, engine, options, expected):
    if engine == "sqlite":
        app, table = sqlite(stack, tmp_path), URL
    else:
        url = request.getfixturevalue("postgres").url
        app, table = stack.enter_context(PostgresStore.from_conn_string(url)), f'url = "{url}"\n'
        app.setup()
    app.put(SPACE, "k", {"text": "tea"}, ttl=60)
    operator(approved_overwrite(stack, tmp_path, app, table, **options)).apply_approved()
    assert app.get(SPACE, "k").value["text"] == "coffee"
    (row,) = app.conn.execute("SELECT ttl_minutes FROM store WHERE expires_at IS NOT NULL")
    assert row in ((expected,), {"ttl_minutes": expected})


def test_only_a_new_item_gets_the_default_ttl(stack, tmp_path, factory):
    app = sqlite(stack, tmp_path)
    app.put(SPACE, "k", {"text": "tea"})
    table = factory("SqliteStore.from_conn_string(FILE, ttl={'default_ttl': 9})")
    items = [Item(REF, {"text": "coffee"}), Item(REF._replace(key="new"), {})]
    configured(stack, tmp_path, table).backend("support").put(items)
    assert dict(app.conn.execute("SELECT key, ttl_minutes FROM store")) == {"k": None, "new": 9}


def failure(stack, folder, table):
    """The whole traceback, since its causes reach logs too."""
    with pytest.raises(ConfigError, match=r"backends\.support") as caught:
        configured(stack, folder, table).backend("support")
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "there is no file"), (b"", "no LangGraph store"), (b"x" * 999, "not a database")],
)
def test_a_file_that_is_no_store_is_an_error_and_stays_as_it_is(stack, tmp_path, content, message):
    if content is not None:
        (tmp_path / "store.db").write_bytes(content)
    assert message in failure(stack, tmp_path, URL)
    after = [file.read_bytes() for file in tmp_path.glob("store.db*")]
    assert after == ([] if content is None else [content])


def test_a_path_may_be_absolute_and_have_odd_characters(stack, tmp_path):
    (folder := tmp_path / "a b?c#d%20").mkdir()
    sqlite(stack, folder).put(SPACE, "k", {"text": "tea"})
    with closing(open_backend(f"sqlite:///{folder}/store.db", config_folder=Path("x"))) as backend:
        assert backend.get([REF])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("", ""), "no LangGraph store"),
        ((PASSWORD, PASSWORD + "x"), "login was refused"),
        (("/memory", "/" + PASSWORD), "no such database"),
        (("host=", f"host=/{PASSWORD}"), "cannot be reached"),
        ((PASSWORD, PASSWORD + "%zz"), "percent-encode"),
        (("postgresql", "mysql"), "url must read"),
    ],
)
def test_no_error_holds_the_password(stack, tmp_path, postgres, change, message):
    told = failure(stack, tmp_path, f'url = "{postgres.url.replace(*change)}"')
    assert message in told and PASSWORD not in told
    assert postgres.sql("SELECT to_regclass('public.store_migrations')") == [(None,)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (["GovernedStore(InMemoryStore(), Runtime())"], "without its wrapper"),
        (["42"], "must return a LangGraph store"),
        (["InMemoryStore()", "async def"], "not be async"),
        (["AsyncSqliteStore.from_conn_string(FILE)"], "not be async"),
        (["SqliteStore.from_conn_string(FILE)"], "no LangGraph store"),
        ([f"int({PASSWORD!r})"], "raised ValueError"),
    ],
)
def test_a_factory_that_gives_no_store_is_an_error(stack, tmp_path, factory, function, message):
    told = failure(stack, tmp_path, factory(*function))
    assert message in told and PASSWORD not in told


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "either `url`"),
        (URL + 'factory = "a:b"', "either `url`"),
        ('factory = "no_such_module:f"', "ModuleNotFoundError: no_such_module"),
        (URL + 'shared = ["docs"]', "must be a list"),
    ],
)
def test_a_mistaken_table_is_named(stack, tmp_path, factory, table, message):
    assert message in failure(stack, tmp_path, table)


def test_a_factorys_store_is_closed_with_the_runtime(stack, tmp_path, factory):
    sqlite(stack, tmp_path)
    runtime = configured(stack, tmp_path, factory("SqliteStore.from_conn_string(FILE)"))
    backend = runtime.backend("support")
    runtime.close()
    with pytest.raises(StoreError, match="closed"):
        backend.get([REF])


def test_a_factory_may_give_any_store(stack, tmp_path, factory):
    runtime = configured(stack, tmp_path, factory("InMemoryStore()"))
    operator(runtime).put("k", {"text": "tea"}, tenant="alice", namespace=SPACE)
    assert erase(runtime) == []


@pytest.mark.parametrize(
    ("position", "fields"), [("tenant_position = 2", ""), ("", 'fields.tenant = "namespace.2"')]
)
def test_the_wrapper_and_the_operator_see_the_same_tenants(stack, tmp_path, position, fields):
    app = sqlite(stack, tmp_path)
    for namespace in (("app", "bob", "alice"), ("app", "alice", "bob"), ("docs",), SPACE):
        app.put(namespace, "k", {"text": "tea"})
    table = f'url = "sqlite:///store.db"\nshared = [["docs"]]\n{position}'
    runtime = configured(stack, tmp_path, table, fields)
    listed = {item.ref.namespace for item in operator(runtime).search()}
    searched = GovernedStore(app, runtime, ALICE, name="support").search(())
    assert listed == {item.namespace for item in searched} == {("app", "bob", "alice"), ("docs",)}


@pytest.mark.parametrize("keyword", [{"tenant_position": 0}, {"shared": [("docs",)]}])
def test_a_keyword_may_not_disagree_with_the_table(stack, tmp_path, keyword):
    runtime = configured(stack, tmp_path)
    GovernedStore(InMemoryStore(), runtime, name="support", tenant_position=1, shared=[])
    (option,) = keyword
    with pytest.raises(ConfigError, match=rf"{option} is not as in \[backends.support]"):
        GovernedStore(InMemoryStore(), runtime, name="support", **keyword)


def test_a_call_may_be_larger_than_one_statement(stack, tmp_path):
    app = sqlite(stack, tmp_path)
    app.conn.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 32_766)  # some builds allow more
    items = [Item(REF._replace(key=str(n)), {}) for n in range(7000)]
    backend = LangGraphBackend(app, "x", 1, [])
    backend.put(items)
    assert [item.ref for item in backend.get([i.ref for i in items])] == [i.ref for i in items]


def test_an_operator_works_on_a_configured_file_from_the_command_line(stack, tmp_path):
    def cli(command):
        done = run(*command.split(), "--graph", "support", "--tenant", "alice", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("init", cwd=tmp_path)
    config = tmp_path / "phase-memory.toml"
    alone = config.read_text().replace("# allow_self_review", "allow_self_review")
    config.write_text(f'{alone}[backends.support]\nuse = "langgraph"\n{URL}')
    app = sqlite(stack, tmp_path)
    app.put(SPACE, "maria", {"text": f"Maria deploys with {KEY}"})
    app.put(SPACE, "drink", {"text": "Likes tea"}, ttl=60)
    app.put(SPACE, "plans", {"text": "Is leaving", **RESTRICTED})
    app.put(("memories", "bob"), "maria", {"text": "Of Bob"})

    exported = cli("export")
    assert "Maria deploys with [REDACTED:aws_token]" in exported and "Likes tea" in exported
    assert not any(hidden in exported for hidden in (KEY, "leaving", "Bob"))
    assert "Likes tea" in cli("show drink")
    with Runtime.from_config(config) as runtime:
        store = GovernedStore(app, runtime, ALICE, name="support")
        store.put(SPACE, "drink", {"text": "Likes coffee"}, ttl=30)
        cli("forget maria")
        assert store.get(SPACE, "maria") is None and app.get(SPACE, "maria")

    cli("review approve --all --apply")
    rows = app.conn.execute("SELECT prefix, key, ttl_minutes FROM store ORDER BY 1, 2").fetchall()
    own = "memories.alice"
    assert rows == [(own, "drink", 30), (own, "plans", None), ("memories.bob", "maria", None)]
    assert app.get(SPACE, "drink").value == {"text": "Likes coffee"}
    assert not any(b"Maria" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
