"""mem0's own adapters for other vector stores. Those that need a server get a fake client."""

import logging
from contextlib import nullcontext
from types import SimpleNamespace as Fake

import pytest
import sqlalchemy as sql
from sqlalchemy.orm import sessionmaker

from wrapping import RESTRICTED, approve_all, offline, strict, waiting

# isort: split
from mem0.vector_stores.faiss import FAISS
from mem0.vector_stores.opensearch import OpenSearchDB
from mem0.vector_stores.pgvector import PGVector
from mem0.vector_stores.supabase import Supabase
from mem0.vector_stores.valkey import ValkeyDB
from mem0.vector_stores.weaviate import Weaviate
from valkey.commands.search.query import Query

from phase_memory.integrations.mem0 import GovernedMemory
from phase_memory.model.errors import NotFound, StoreError

UNKNOWN = "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def inner(tmp_path):
    memory = offline.open_memory(tmp_path)
    qdrant = memory.vector_store
    yield memory
    memory.vector_store = qdrant
    offline.close(memory)


@pytest.fixture
def runtime():
    return strict()


@pytest.fixture
def memory(inner, runtime):
    return GovernedMemory(inner, runtime, {"tenant": "a"})


def connect(inner, adapter, **attributes):
    inner.vector_store = store = object.__new__(adapter)
    vars(store).update(attributes, collection_name="c", embedding_model_dims=offline.Words.size)


def texts(found):
    return sorted(each["memory"] for each in found["results"])


def add(memory, text, **metadata):
    return memory.add(text, user_id="a", metadata=metadata, infer=False)["results"][0]["id"]


def facts(count):
    return {f"id{n}": {"data": f"fact {n}", "user_id": "a"} for n in range(count)}


def weaviate(inner):
    rows = {}

    def one(uuid, return_properties):
        if uuid not in rows:
            return None
        names = return_properties or {key for row in rows.values() for key in row}
        properties = {name: rows[uuid].get(name) for name in names}
        return Fake(uuid=uuid, properties=properties, metadata=Fake(distance=0.1, score=0.9))

    def many(return_properties, **_):
        return Fake(objects=[one(id, return_properties) for id in rows])

    def write(uuid, properties=(), **_):
        rows.setdefault(uuid, {}).update(properties)

    query = Fake(hybrid=many, bm25=many, fetch_objects=many, fetch_object_by_id=one)
    collection = Fake(query=query, data=Fake(update=write, delete_by_id=rows.pop))
    batch = Fake(fixed_size=lambda **_: nullcontext(Fake(add_object=write)))
    connect(inner, Weaviate, client=Fake(collections=Fake(get=lambda _: collection), batch=batch))


def supabase(inner, rows):
    class Record(tuple):
        id, metadata = property(lambda self: self[0]), property(lambda self: self[2])

    def fetch(ids):
        ids = [id if isinstance(id, str) else id[0] for id in ids]
        return [Record((id, None, rows[id])) for id in ids if id in rows]

    def query(limit, **_):
        return [(id,) for id in list(rows)[:limit]]

    collection = Fake(query=query, fetch=fetch, delete=lambda ids: rows.pop(ids[0][0]))
    connect(inner, Supabase, collection=collection)


def opensearch(inner, rows, window=10_000):
    def search(index, body):
        if (size := body.get("size", 10)) > window:
            raise ConnectionError("refused")
        ids = [*body["query"]["term"].values()] if "term" in body["query"] else list(rows)[:size]
        hits = [{"_source": {"id": id, "payload": rows[id]}} for id in ids if id in rows]
        return {"hits": {"hits": hits}}

    connect(inner, OpenSearchDB, client=Fake(search=search, index=Fake), auto_refresh=False)


def valkey(inner):
    rows = {}

    def search(query, query_params):
        limit = (Query(query) if isinstance(query, str) else query).get_args()[-1]
        return Fake(docs=[Fake(**row, vector_score=0.1) for row in rows.values()][:limit])

    client = Fake(
        hgetall=lambda key: {k: v for k, v in rows.get(key, {}).items() if k != "embedding"},
        hset=lambda key, mapping: rows.update({key: mapping}),
        ft=lambda _: Fake(search=search),
    )
    connect(inner, ValkeyDB, client=client, prefix="mem0:c", timezone="UTC", index_type="flat")
    return client


def test_weaviate_shows_nothing_restricted_whoever_wrote_it(inner, memory, runtime):
    weaviate(inner)
    hidden = [add(writer, "leaving", **RESTRICTED) for writer in (inner, memory)]
    id = add(memory, "tea", n=1)
    assert texts(memory.get_all()) == texts(memory.search("leaving")) == ["tea"]
    assert [*map(memory.get, hidden)] == [None, None] and memory.get(id)["metadata"] == {"n": 1}
    memory.add("anything")
    assert '"leaving"' not in inner.llm.langchain_model.prompts[-1]
    memory.update(id, metadata=RESTRICTED)
    approve_all(runtime)
    memory.apply_approved()
    assert memory.get(id) is None


def dropping(inner, monkeypatch, key):
    """Has the store lose `key` from each payload."""
    insert, update = inner.vector_store.insert, inner.vector_store.update

    def without(payload):
        return {k: v for k, v in payload.items() if k != key}

    def lossy_insert(payloads, **rest):
        insert(payloads=[*map(without, payloads)], **rest)

    def lossy_update(payload, **rest):
        update(payload=without(payload), **rest)

    monkeypatch.setattr(inner.vector_store, "insert", lossy_insert)
    monkeypatch.setattr(inner.vector_store, "update", lossy_update)


@pytest.mark.parametrize(
    "metadata",
    [RESTRICTED, {"secret": True}, {"policy": RESTRICTED}, {"expiration_date": "2999-01-01"}],
)
def test_a_write_whose_restriction_is_lost_fails_and_leaves_nothing(
    inner, memory, monkeypatch, metadata
):
    dropping(inner, monkeypatch, *metadata)
    with pytest.raises(StoreError, match="not kept"):
        add(memory, "leaving", **metadata)
    add(memory, "tea")
    assert texts(inner.get_all(filters={"user_id": "a"})) == ["tea"]


def test_an_update_whose_restriction_is_lost_leaves_the_old_text(
    inner, memory, runtime, monkeypatch
):
    id = add(memory, "tea")
    dropping(inner, monkeypatch, "labels")
    memory.update(id, "leaving", RESTRICTED)
    approve_all(runtime)
    with pytest.raises(StoreError, match="not kept"):
        memory.apply_approved()
    assert inner.get(id)["memory"] == "tea"


def test_a_store_that_shows_writes_late_takes_them(inner, memory):
    opensearch(inner, {})
    assert add(memory, "leaving", **RESTRICTED)


def test_supabase_is_listed_from_its_table(inner, runtime):
    engine, schema = sql.create_engine("sqlite://"), sql.MetaData()
    table = sql.Table("c", schema, sql.Column("id", sql.Text), sql.Column("metadata", sql.JSON))
    schema.create_all(engine)
    with engine.begin() as connection:
        connection.execute(
            table.insert(), [{"id": k, "metadata": v} for k, v in facts(1200).items()]
        )
    supabase(inner, facts(1200))
    vars(inner.vector_store.collection).update(
        table=table, client=Fake(Session=sessionmaker(engine))
    )
    assert len(texts(GovernedMemory(inner, runtime, {"all_tenants": True}).get_all())) == 1200
    engine.dispose()


def test_a_capped_listing_is_an_error_unless_it_fills_the_page(inner, memory):
    supabase(inner, facts(1001))
    assert len(texts(memory.get_all(top_k=900))) == 900
    with pytest.raises(StoreError, match="only 1,000"):
        memory.get_all()


@pytest.mark.parametrize("ask", [lambda m: m.reset(), lambda m: m.delete_all("a")])
def test_deleting_all_from_a_capped_store_says_when_it_is_not_done(
    inner, memory, runtime, monkeypatch, ask
):
    monkeypatch.setattr("mem0.vector_stores.supabase.VECS_MAX_QUERY_LIMIT", 5)
    monkeypatch.setattr("phase_memory.integrations.mem0.vector_store._MOST_ROWS", {"supabase": 5})
    supabase(inner, rows := facts(7))
    with pytest.raises(StoreError, match="call this again"):
        ask(memory)
    approve_all(runtime)
    ask(memory)
    approve_all(runtime)
    memory.apply_approved()
    assert rows == {}


@pytest.mark.parametrize(("count", "window"), [(8000, 10_000), (10_001, 50_000)])
def test_a_listing_gets_all_that_fits_the_servers_window(inner, memory, count, window):
    opensearch(inner, facts(count), window)
    assert len(texts(memory.get_all())) == count


def test_a_listing_beyond_the_servers_window_is_an_error(inner, memory):
    opensearch(inner, facts(10_001))
    with pytest.raises(StoreError, match="only 10,000"):
        memory.get_all()


@pytest.mark.parametrize(
    "ask", [lambda m: m.get_all(), lambda m: m.reset(), lambda m: m.get("id0")]
)
def test_a_failure_that_an_adapter_only_logs_is_an_error(inner, memory, ask):
    opensearch(inner, facts(3), window=0)
    logging.disable()
    try:
        with pytest.raises(StoreError) as raised:
            ask(memory)
    finally:
        logging.disable(logging.NOTSET)
    assert isinstance(raised.value.__cause__, ConnectionError)


def test_valkey_takes_writes_and_lists_more_than_ten(inner, memory, runtime):
    valkey(inner)
    for n in range(12):
        add(memory, f"fact {n}")
    assert len(texts(memory.get_all())) == len(texts(memory.search("fact"))) == 12
    memory.reset()
    assert len(waiting(runtime)) == 12 and memory.get(UNKNOWN) is None


@pytest.mark.parametrize("failure", [ConnectionError("refused"), KeyError("other")])
def test_an_outage_is_not_taken_for_absence(inner, memory, failure):
    def fail(key):
        raise failure

    valkey(inner).hgetall = fail
    with pytest.raises(type(failure)):
        memory.get(UNKNOWN)


@pytest.mark.parametrize("id", ["nope", 7, f"urn:uuid:{UNKNOWN}"])
@pytest.mark.parametrize("adapter", [PGVector, Weaviate])
def test_an_id_that_a_store_cannot_have_is_absent(inner, memory, adapter, id):
    connect(inner, adapter, connection_pool=None)
    assert memory.get(id) is None
    with pytest.raises(NotFound):
        memory.delete(id)


def kept_after_deleting(memory, runtime, id):
    memory.delete(id)
    approve_all(runtime)
    return memory.apply_approved()["receipts"][0]["kept"]


def test_a_receipt_names_what_a_server_cannot_vouch_for(inner, memory, runtime):
    weaviate(inner)
    assert kept_after_deleting(memory, runtime, add(memory, "tea")) == ["entities", "vector_store"]


@pytest.mark.parametrize("saves", [True, False])
def test_faiss_vouches_for_an_erasure_only_if_its_files_show_it(
    inner, memory, runtime, tmp_path, saves
):
    inner.vector_store = FAISS("c", str(tmp_path / "f"), embedding_model_dims=offline.Words.size)
    id = add(memory, "oolong")
    if not saves:
        inner.vector_store._save = lambda: None
    is_named = "vector_store" in kept_after_deleting(memory, runtime, id)
    assert is_named == ("oolong" in (tmp_path / "f" / "c.json").read_text()) == (not saves)
