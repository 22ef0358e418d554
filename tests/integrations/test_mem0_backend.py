"""Real mem0 on local Qdrant, FAISS and pgvector: the contract, the oracle, opening and erasing."""

import json
import os
import pickle
import re
import sqlite3
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings

from wrapping import RESTRICTED, approve_all, offline, strict

# isort: split
from mem0.memory import main, telemetry

import graphs
from commands import run
from manual import blocks
from phase_memory import ConfigError, InvalidInput, Runtime, StoreError
from phase_memory.integrations.mem0 import GovernedMemory
from phase_memory.integrations.mem0.backend import Mem0Backend, open_backend
from phase_memory.integrations.mem0.vector_store import VectorStore
from phase_memory.ports import Item, Query, Ref
from phase_memory.testing import MemoryBackendContract
from phase_memory.testing import backend as contract
from postgres_server import PASSWORD, PostgresServer, find_pgvector
from ways_out import check, everything, memories

only_qdrant = pytest.mark.parametrize("store", ["qdrant"], indirect=True)
only_faiss = pytest.mark.parametrize("store", ["faiss"], indirect=True)
only_pgvector = pytest.mark.parametrize("store", ["pgvector"], indirect=True)


@pytest.fixture(scope="module")
def postgres():
    if not find_pgvector():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run .ci/install-pgvector")
    with PostgresServer(find_pgvector()) as server:
        with server.connect() as admin:
            admin.execute("CREATE EXTENSION vector")
        yield server


@pytest.fixture(params=["qdrant", "faiss", "pgvector"])
def store(request, tmp_path):
    """mem0's config of a vector store."""
    place = {"path": str(tmp_path / "vectors")}
    if request.param == "pgvector":
        place = {"connection_string": request.getfixturevalue("postgres").url}
    sized = {"collection_name": f"c{uuid.uuid4().hex}", "embedding_model_dims": offline.Words.size}
    return {"provider": request.param, "config": place | sized}


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture(autouse=True)
def no_key_and_names_as_entities(monkeypatch):
    """mem0 finds entities with a spaCy model, and without one it finds none."""

    def names(text):
        return [("PROPER", name) for name in re.findall(r"\b[A-Z][a-z]+", text)]

    monkeypatch.setattr(main, "extract_entities", names)
    monkeypatch.setattr(main, "extract_entities_batch", lambda texts: [*map(names, texts)])
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    # Should a default model be started after all, it has nowhere to go.
    monkeypatch.setattr("openai.OpenAI.request", lambda *_, **__: pytest.fail("a model was called"))


@pytest.fixture
def application(tmp_path, store):
    @contextmanager
    def run():
        memory = offline.open_memory(tmp_path, store=store)
        try:
            yield memory
        finally:
            offline.close(memory)

    return run


@pytest.fixture
def inner(application):
    with application() as memory:
        yield memory


@pytest.fixture
def operator(tmp_path, store):
    def run(history="history.db", **changes):
        vectors = store | {"config": store["config"] | changes}
        config = {"vector_store": vectors, "history_db_path": history}
        return closing(open_backend(config, config_folder=tmp_path))

    return run


def tell(memory, text, **options):
    """mem0 saves the message, and links the entities of what its model makes of it."""
    memory.llm.langchain_model.answer = json.dumps({"memory": [{"text": text}]})
    return memory.add(f"I said: {text}", **{"user_id": "a"} | options)["results"][0]["id"]


def holding(folder, word):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.name for file in files if word.lower().encode() in file.read_bytes().lower()}


def texts(items):
    return sorted(item.value["data"] for item in items)


def entities(memory):
    rows = memory.entity_store.list(top_k=100)[0]
    return sorted((row.payload["data"], row.payload["linked_memory_ids"]) for row in rows)


def delete(backend, id):
    return backend.delete(backend.get([Ref(id)]))


def beyond_reach(store):
    return ["vector_store"] if store["provider"] == "pgvector" else []


class TestMem0(MemoryBackendContract):
    text_key = "data"

    @pytest.fixture
    def backend(self, inner):
        return Mem0Backend(inner, "mem0")

    def test_an_item_comes_back_as_it_was_put(self, backend, store, monkeypatch):
        if store["provider"] == "pgvector":
            with pytest.raises(InvalidInput, match="NUL"):
                super().test_an_item_comes_back_as_it_was_put(backend)
            storable = [text.replace("\0", "\\u0000") for text in contract.AWKWARD]
            monkeypatch.setattr(contract, "AWKWARD", storable)
        super().test_an_item_comes_back_as_it_was_put(backend)


def test_exactly_what_the_oracle_allows_goes_out(inner):
    def id_of(name):
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name))

    def fill(nodes):
        for row in inner.vector_store.list(top_k=100)[0]:
            inner.vector_store.delete(row.id)
        for node in nodes:
            row = {k: v for k, v in node.items() if k not in ("id", "text", "tenant", "score")}
            row |= {"data": node["text"], "user_id": node.get("tenant")}
            row["derived_from"] = [*map(id_of, node.get("derived_from", []))]
            row["source_classes"] = {id_of(k): v for k, v in node.get("source_classes", {}).items()}
            inner.vector_store.insert([[1.0] * offline.Words.size], [row], [id_of(node["id"])])

    def listed(runtime, nodes, context):
        guard = runtime.govern(Mem0Backend(inner, "mem0"), policy_context=context)
        return texts(guard.search())

    def one_by_one(runtime, nodes, context):
        memory = GovernedMemory(inner, runtime, context)
        return [memory.get(id_of(node["id"])) for node in nodes]

    @settings(max_examples=25)
    @given(memories, graphs.contexts)
    def test(nodes, context):
        fill(nodes)
        for way in (listed, one_by_one):
            check(way, everything, True, nodes, context, has_receipt=True)

    test()


def test_an_operator_lists_each_scope_without_a_model(application, operator):
    with application() as app:
        for user in ("a", "b", None):
            tell(app, f"of {user}", user_id=user, agent_id="bot")
    with operator() as backend:
        for context, expected in (
            ({"all_tenants": True}, ["of None", "of a", "of b"]),
            ({"tenant": "a"}, ["of None", "of a"]),
            ({}, ["of None"]),
        ):
            assert texts(Runtime().govern(backend, policy_context=context).search()) == expected


def test_an_operator_needs_an_embedder_only_for_new_text(application, operator):
    with application() as app:
        id = tell(app, "likes tea")
    with operator() as backend:
        (item,) = backend.get([Ref(id)])
        backend.put([item._replace(value=item.value | {"n": 1})])
        with pytest.raises(ConfigError, match="needs a model"):
            backend.put([item._replace(value={"data": "likes rain"})])
    with application() as app:
        (found,) = app.search("likes tea", filters={"user_id": "a"})["results"]
        assert (found["memory"], found["metadata"]) == ("likes tea", {"n": 1})


def test_a_deletion_leaves_no_byte_and_takes_nothing_of_others(
    application, operator, store, tmp_path
):
    with application() as app:
        app.db.connection.execute("PRAGMA secure_delete = OFF")  # SQLite's own default
        id = tell(app, "met Quillon in Paris " + "at length " * 900)
        app.update(id, "met Zanzibar in Paris")
        stays = tell(app, "lives in Paris", run_id="other")
        theirs = tell(app, "knows Bob", user_id="b")
    assert "history.db" in holding(tmp_path, "Quillon") & holding(tmp_path, "Zanzibar")
    with operator() as backend:
        backend._memory.db.connection.execute("PRAGMA secure_delete = OFF")
        assert delete(backend, id) == beyond_reach(store)
        assert holding(tmp_path, "Quillon") == holding(tmp_path, "Zanzibar") == set()
    with application() as app:
        assert entities(app) == [("Bob", [theirs]), ("Paris", [stays])]
        assert [row["event"] for row in app.history(id)] == ["ADD", "UPDATE", "DELETE"]
        assert app.history(theirs)[0]["new_memory"] == "knows Bob"
        saved = app.db.connection.execute("SELECT content FROM messages").fetchall()
        assert sorted(saved) == [("I said: knows Bob",), ("I said: lives in Paris",)]


def test_an_entity_stays_only_for_a_memory_that_has_its_words(inner, store):
    inner.embedding_model.embed = lambda *_: [1.0] * offline.Words.size  # all entities are alike
    inner.embedding_model.embed_batch = lambda texts, _: [*map(inner.embedding_model.embed, texts)]
    first, second, third = (tell(inner, text) for text in ("is Jon", "saw Jon", "saw John"))
    backend = Mem0Backend(inner, "mem0")
    delete(backend, first)
    assert entities(inner) == [("Jon", sorted([second, third]))]
    assert delete(backend, second) == beyond_reach(store)
    assert entities(inner) == []


def test_deleting_what_is_already_gone_clears_what_is_left(application, operator, store, tmp_path):
    with application() as app:
        id = tell(app, "met Zanzibar", agent_id="bot")
        (item,) = Mem0Backend(app, "mem0").get([Ref(id)])
    with application() as app:
        app.delete(id)
    with operator() as backend:
        assert backend.delete([Item(item.ref, {})]) == ["messages", *beyond_reach(store)]
        assert backend.delete([item]) == backend.delete([item]) == beyond_reach(store)
    assert holding(tmp_path, "Zanzibar") == set()


@only_qdrant
def test_qdrants_file_loses_the_rows_that_sqlite_leaves_behind(inner, tmp_path):
    (collection,) = inner.vector_store.client._client.collections.values()
    collection.storage.storage.execute("PRAGMA secure_delete = OFF")
    id = tell(inner, "met zanzibar")
    assert delete(Mem0Backend(inner, "mem0"), id) == [] and not holding(tmp_path, "zanzibar")


@only_faiss
def test_a_file_of_an_older_format_is_named(inner, store):
    id = tell(inner, "met zanzibar")
    older = Path("{path}/{collection_name}.pkl".format(**store["config"]))
    older.write_bytes(pickle.dumps((inner.vector_store.docstore, {})))
    assert delete(Mem0Backend(inner, "mem0"), id) == ["vector_store"]


@only_faiss
def test_the_history_of_another_machine_is_named(application, operator, tmp_path):
    with application() as app:
        id = tell(app, "met zanzibar")
    (tmp_path / "other.db").touch()
    with operator("other.db") as backend:
        assert delete(backend, id) == ["history"] and holding(tmp_path, "zanzibar")


@only_faiss
def test_a_history_that_others_hold_is_named_or_stops_the_deletion(inner, tmp_path):
    inner.db.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA busy_timeout = 0")
    backend = Mem0Backend(inner, "mem0")
    items = backend.get([Ref(tell(inner, "met zanzibar"))])
    with closing(sqlite3.connect(tmp_path / "history.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="apply it again"):
            backend.delete(items)
        other.rollback()
        other.executescript("BEGIN; SELECT * FROM history")
        assert backend.delete(items) == ["history", "messages"] and holding(tmp_path, "zanzibar")
        other.rollback()
        assert backend.delete(items) == [] and not holding(tmp_path, "zanzibar")


@only_faiss
def test_the_wrapper_erases_too(inner, tmp_path):
    runtime = strict()
    memory = GovernedMemory(inner, runtime, {"tenant": "a"})
    tell(inner, "left Zanzibar", metadata=RESTRICTED)
    memory.add("I left Zanzibar")
    memory.reset()
    approve_all(runtime)
    assert [each["erased"] for each in memory.apply_approved()["receipts"]] == [True, True]
    assert not holding(tmp_path, "Zanzibar")


@only_faiss
@pytest.mark.parametrize("lost", ["user_id", "labels", "acl"])
def test_without_a_wrapper_a_write_is_read_back_whole(inner, lost):
    insert = inner.vector_store.insert
    inner.vector_store.insert = lambda payloads, **rest: insert(
        payloads=[{k: v for k, v in payloads[0].items() if k != lost}], **rest
    )
    backend = Mem0Backend(inner, "mem0")
    with pytest.raises(StoreError, match="not kept"):
        backend.put([Item(Ref("one", "a"), {"data": "x", "labels": ["l"], "acl": ["hr"]})])
    assert not backend.list_items(Query(all_tenants=True), None).items


def test_a_wrong_place_is_an_error_and_nothing_is_created(
    application, operator, store, tmp_path, request
):
    def contents():
        if store["provider"] != "pgvector":
            return sorted(tmp_path.rglob("*"))
        return request.getfixturevalue("postgres").sql("SELECT count(*) FROM pg_class")

    with application() as app:
        id = tell(app, "tea")
    before = contents()
    wrong = [{"collection_name": "typo"}, {"history": "typo.db"}]
    for change in wrong + [{"path": "typo"}] * ("path" in store["config"]):
        with pytest.raises(ConfigError, match="typo"):
            operator(**change)
    with operator() as backend:
        delete(backend, id)
    with operator() as backend:  # an empty store is no error
        assert not backend.list_items(Query("a"), None).items
    assert contents() == before


@only_faiss
def test_damaged_files_are_not_taken_for_an_empty_store(application, operator, tmp_path):
    with application() as app:
        tell(app, "tea")
    next(tmp_path.glob("vectors/*.json")).write_text("{")
    with pytest.raises(ConfigError, match="damaged"):
        operator()


@only_faiss
def test_a_store_that_cannot_be_asked_must_have_a_memory(application, operator, monkeypatch):
    monkeypatch.setattr(VectorStore, "has_collection", lambda *_: None)
    with application() as app:
        id = tell(app, "tea")
    with operator() as backend:
        assert delete(backend, id) == ["entities"]
    with pytest.raises(ConfigError, match="has no collection"):
        operator()


@only_qdrant
def test_a_store_that_the_application_has_open_says_so(inner, operator):
    with pytest.raises(ConfigError, match="stop the application"):
        operator()


@only_pgvector
@pytest.mark.parametrize("password", [f"{PASSWORD}x", f"{PASSWORD}%zz"])
def test_no_error_quotes_a_password(operator, postgres, password, caplog):
    with pytest.raises(ConfigError, match="did not open") as raised:
        operator(connection_string=postgres.url.replace(PASSWORD, password))
    assert PASSWORD not in f"{raised.value}{raised.value.__cause__}{caplog.text}"


@only_qdrant
@pytest.mark.parametrize("kind", ["Memory", "AsyncMemory"])
def test_a_factory_needs_no_key_and_reports_nothing(
    application, store, tmp_path, monkeypatch, kind
):
    config = {"vector_store": store, "history_db_path": str(tmp_path / "history.db")}
    source = f"import mem0\ndef open_memory(): return mem0.{kind}.from_config({config!r})"
    (tmp_path / f"app_{kind}.py").write_text(source)
    table = {"factory": f"app_{kind}:open_memory", "config_folder": tmp_path}
    with pytest.raises(ConfigError, match="no Qdrant store"):
        open_backend(**table)
    with application() as app:
        id = tell(app, "met Zanzibar")
    reports = []
    monkeypatch.setattr(telemetry, "_get_oss_telemetry", lambda: reports.append("event"))
    for each in (main, telemetry):
        monkeypatch.setattr(each, "MEM0_TELEMETRY", True)
    with closing(open_backend(**table)) as backend:
        assert delete(backend, id) == []
    assert not reports and not holding(tmp_path, "Zanzibar")


def test_the_command_line_exports_and_forgets(tmp_path):
    def command(*arguments):
        done = run(*arguments, cwd=tmp_path / "elsewhere")
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "elsewhere").mkdir()
    assert run("init", cwd=tmp_path).returncode == 0
    (table,) = (each.text for each in blocks("docs/guides/mem0.md") if each.language == "toml")
    config = tmp_path / "phase-memory.toml"
    config.write_text(config.read_text() + table)
    app = offline.open_memory(tmp_path)
    id = tell(app, "met Zanzibar")
    hidden = tell(app, "is leaving", metadata=RESTRICTED)
    tell(app, "knows Bob", user_id="b")
    with Runtime.from_config(config) as runtime:  # which keeps the earlier text as a revision
        GovernedMemory(app, runtime, {"tenant": "a"}).update(id, "met Zanzibar: z@example.com")
    offline.close(app)
    assert holding(tmp_path, "Zanzibar") == {"history.db", "storage.sqlite", "memory.db"}

    scope = ("--graph", "mem0", "--tenant", "a")
    exported = map(json.loads, command("export", *scope).splitlines())
    shown = {each["id"]: each["text"] for each in exported}
    assert shown == {id: "met Zanzibar: [REDACTED:email]", hidden: "[REDACTED]"}
    command("forget", id, *scope, "--actor", "agent:support")
    applied = command("review", "approve", "--all", "--apply", "--json", *scope)
    assert re.search(r'"erased": ?true', applied) and re.search(r'"kept": ?\[]', applied)
    assert not holding(tmp_path, "Zanzibar") and "storage.sqlite" in holding(tmp_path, "knows Bob")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give either"),
        ({"config": {}, "factory": "a:b"}, "give either"),
        ({"config": {"history_path": "h"}}, "no key 'history_path'"),
        ({"config": {"vector_store": {"provider": "quadrant"}}}, "config.vector_store: "),
        ({"factory": "no_such_module:open"}, "cannot be imported"),
        ({"factory": "builtins:dict"}, "must return"),
        ({"factory": "builtins:len"}, r"failed \(TypeError\)"),
    ],
)
def test_a_bad_table_is_explained(options, message):
    with pytest.raises(ConfigError, match=message):
        open_backend(**options)
