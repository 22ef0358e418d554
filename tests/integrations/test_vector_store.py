import asyncio
import inspect
import runpy
import warnings
from contextvars import ContextVar
from pathlib import Path

import pytest
from hypothesis import given, settings
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

import graphs
from phase_memory import ConfigError, Denied, InvalidInput, StoreError
from phase_memory.guard import collect_notices
from phase_memory.integrations.langchain import GovernedVectorStore
from phase_memory.integrations.langchain.backend import VectorStoreBackend
from phase_memory.testing import MemoryBackendContract
from support import EMAIL
from ways_out import check, everything, memories
from wrapping import KEY, RESTRICTED, approve_all, last_event, strict

ANN = {"tenant": "ann"}
EMBEDDER = DeterministicFakeEmbedding(size=8)
VECTOR = EMBEDDER.embed_query("tea")


class Scoring(InMemoryVectorStore):
    def _select_relevance_score_fn(self):
        return lambda cosine: (cosine + 1) / 2


class Minimal(VectorStore):
    """Only what LangChain requires, a way to add, and filters. It gives no ids."""

    from_texts = None

    def __init__(self, *documents):
        self.documents = [*documents]

    def add_texts(self, texts, metadatas=None, **_):
        self.documents += [Document(t, metadata=m) for t, m in zip(texts, metadatas, strict=True)]

    def similarity_search(self, query, k=4, filter=None, contains=""):
        def holds(fields, condition):
            return all(
                any(holds(fields, each) for each in wanted)
                if key == "$or"
                else fields.get(key) == wanted
                for key, wanted in condition.items()
            )

        return [
            each
            for each in self.documents
            if holds(each.metadata | {"body": each.page_content}, filter or {})
            if contains in each.page_content
        ][:k]


@pytest.fixture
def inner():
    return Scoring(EMBEDDER)


@pytest.fixture
def runtime():
    return strict()


@pytest.fixture
def store(inner, runtime):
    return GovernedVectorStore(inner, runtime, ANN)


def texts(found):
    return sorted((each[0] if isinstance(each, tuple) else each).page_content for each in found)


class TestVectorStoreBackend(MemoryBackendContract):
    @pytest.fixture
    def backend(self, inner):
        return VectorStoreBackend(inner, "documents", "tenant")


@pytest.mark.parametrize(
    "read",
    [
        lambda store: store.as_retriever().invoke("wrote", k=8),
        lambda store: store.max_marginal_relevance_search("wrote", k=8),
        lambda store: store.get_by_ids(graphs.IDS),
    ],
)
@settings(max_examples=40)
@given(memories, graphs.contexts)
def test_exactly_what_the_oracle_allows_is_found(read, nodes, context):
    def way(runtime, nodes, context):
        inner = InMemoryVectorStore(EMBEDDER)
        for node in nodes:
            metadata = {key: each for key, each in node.items() if key != "text"}
            inner.add_texts([node["text"]], [metadata], ids=[node["id"]])
        return read(GovernedVectorStore(inner, runtime, context))

    check(way, everything, True, nodes, context, has_receipt=True)


SEARCHES = [name for name in dir(VectorStore) if "search" in name and not name.startswith("_")]
KINDS = ["similarity", "mmr", "similarity_score_threshold"]


@pytest.fixture
def crowded(inner, store):
    inner.add_texts(["tea"] * 60, [RESTRICTED, {"tenant": "bob"}] * 30)
    inner.add_texts(["shared", f"key {KEY}", "own"], [{}, ANN, ANN])
    return store


@pytest.mark.parametrize("name", SEARCHES)
def test_every_search_finds_k_allowed_documents_with_one_receipt(crowded, runtime, name):
    arguments = ["tea", "mmr"] if name in ("search", "asearch") else ["tea"]
    for k in (3, 2):
        found = getattr(crowded, name)(*([VECTOR] if "vector" in name else arguments), k=k)
        found = texts(asyncio.run(found) if inspect.iscoroutine(found) else found)
        assert len(found) == len(last_event(runtime)["details"]["selected"]) == k
        assert {*found} <= {"key [REDACTED:aws_token]", "own", "shared"}
    assert len(runtime.sinks[0].events) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_the_retriever_is_governed(crowded, kind):
    retriever = crowded.as_retriever(search_type=kind, search_kwargs={"score_threshold": 0.0})
    for found in (retriever.invoke("tea"), asyncio.run(retriever.ainvoke("tea"))):
        assert texts(found) == ["key [REDACTED:aws_token]", "own", "shared"]


def test_what_is_allowed_comes_as_from_the_bare_store(inner, store, runtime):
    store.add_texts([f"note {n}" for n in range(30)], [{"text": "its own", "page": 1}] * 30)
    for name in ("similarity_search_with_score", "max_marginal_relevance_search"):
        assert getattr(store, name)("tea") == getattr(inner, name)("tea")
    close = {"query": "note 3", "score_threshold": 0.99}
    (hit,) = store.similarity_search_with_relevance_scores(**close)
    assert [hit] == inner.similarity_search_with_relevance_scores(**close)
    assert hit[0].metadata == {"text": "its own", "page": 1, "tenant": "ann"}
    assert len(last_event(runtime)["details"]["selected"]) == 1


def test_a_score_out_of_range_quotes_no_document(crowded, inner):
    inner._select_relevance_score_fn = lambda: lambda cosine: 7
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(crowded.similarity_search_with_relevance_scores("tea")) == 3


def test_the_embedder_gets_no_secret_of_a_search(runtime):
    asked = []

    class Recording(DeterministicFakeEmbedding):
        def _get_seed(self, text):
            asked.append(text)
            return 1

    store = GovernedVectorStore(InMemoryVectorStore(Recording(size=8)), runtime, ANN)
    store.add_texts([KEY])
    asked.clear()
    store.max_marginal_relevance_search(f"Is it {KEY}?")
    assert asked and KEY not in str(asked)


def test_changing_a_result_does_not_change_the_store(inner, store):
    (id,) = store.add_texts(["tea"], [{"labels": ["a"]}])
    store.get_by_ids([id])[0].metadata["labels"].clear()
    assert inner.get_by_ids([id])[0].metadata["labels"] == ["a"]


def test_a_filter_function_sees_only_what_may_be_read(crowded):
    seen = []
    assert not crowded.similarity_search("tea", filter=seen.append)
    assert texts(seen) == ["key [REDACTED:aws_token]", "own", "shared"]
    assert not crowded.similarity_search("tea", filter=lambda each: KEY in each.page_content)


@pytest.mark.parametrize(
    "guess",
    [
        lambda mail: {"filter": {"mail": mail}},
        lambda mail: {"filter": {"$or": [{"mail": mail}, {"kind": "none"}]}},
        lambda mail: {"filter": {"body": f"Ask {mail}"}},
        lambda mail: {"contains": mail},
    ],
)
def test_a_right_guess_in_a_filter_finds_no_more_than_a_wrong_one(runtime, guess):
    inner = Minimal(Document(f"Ask {EMAIL}", metadata={"mail": EMAIL, "kind": "card"}))
    store = GovernedVectorStore(inner, runtime, ANN)
    assert inner.similarity_search("", **guess(EMAIL))
    assert store.similarity_search("", **guess(EMAIL)) == []
    assert texts(store.similarity_search("", filter={"kind": "card"})) == ["Ask [REDACTED:email]"]


@pytest.mark.parametrize("key", ["org", "tenant"])
def test_a_tenant_writes_only_its_own_documents(inner, runtime, key):
    user = ContextVar("user")
    store = GovernedVectorStore(inner, runtime, lambda: {"tenant": user.get()}, tenant_key=key)
    inner.add_texts(["theirs", "shared", "lost"], [{key: 7}, {}, {key: ""}], ids=[*"tsl"])
    user.set(EMAIL)
    (id,) = asyncio.run(store.aadd_texts(["ours"]))
    (ours,) = asyncio.run(store.aget_by_ids([id, "t", "l", "absent"]))
    ours.page_content = "edited"
    store.add_documents([ours])
    assert inner.get_by_ids([id]) == [Document("edited", id=id, metadata={key: EMAIL})]
    for arguments in ({"ids": ["t"]}, {"ids": ["s"]}, {"metadatas": [{key: 7}]}):
        with pytest.raises(Denied):
            store.add_texts(["mine now"], **arguments)
    assert store.delete(["t"]) == store.delete(["absent"])
    user.set("7")
    assert texts(store.similarity_search("tea")) == ["shared", "theirs"]


def test_an_overwrite_keeps_the_restrictions_and_the_hidden_values(inner, store):
    store.add_texts([f"Ask {EMAIL}"], [{"labels": ["a"]}], ids=["1"])
    store.add_texts(["Ask [REDACTED:email] today"], ids=["1"])
    (stored,) = inner.get_by_ids(["1"])
    assert stored.page_content == f"Ask {EMAIL} today" and stored.metadata["labels"] == ["a"]


def test_a_deletion_waits_and_so_does_the_texts_return(runtime):
    inner = InMemoryVectorStore(EMBEDDER)
    store = GovernedVectorStore(inner, runtime, ANN)
    ids = store.add_texts(["tea", "coffee"])
    assert asyncio.run(store.adelete(ids[:1])) is None
    assert texts(store.similarity_search("tea")) == ["coffee"] and len(inner.store) == 2
    approve_all(runtime)
    (receipt,) = asyncio.run(store.aapply_approved())["receipts"]
    assert receipt["kept"] == [] and [*inner.store] == ids[1:]
    with collect_notices() as notices:
        store.add_texts(["tea", "milk"])
    assert "waits" in notices[0] and texts(store.similarity_search("tea")) == ["coffee", "milk"]


def test_a_document_that_a_deletion_cannot_reach_is_reported(inner, store):
    inner.add_texts(["tea"], [{"user_id": "ann"}], ids=["1"])
    assert store.delete(["1"]) is False


def test_langchains_indexing_works(store):
    records = InMemoryRecordManager("notes")
    for notes in (["tea", "coffee"], ["tea", "milk"]):
        index([*map(Document, notes)], records, store, cleanup="full", key_encoder="sha256")
    assert texts(store.similarity_search("tea")) == ["milk", "tea"]


def test_the_least_store_can_be_searched_and_says_what_it_lacks(runtime):
    hidden = [Document(f"pay {n}", metadata=RESTRICTED) for n in range(20)]
    inner = Minimal(Document("first"), *hidden, Document("sum", metadata={"derived_from": ["x"]}))
    store = GovernedVectorStore(inner, runtime, ANN)
    store.add_texts(["last"])
    assert store.similarity_search("") == [Document("first"), Document("last", metadata=ANN)]
    for lacking, attempt in [
        ("get_by_ids", lambda: store.get_by_ids(["1"])),
        ("get_by_ids", lambda: store.add_texts(["tea"], ids=["1"])),
        ("delete", lambda: store.delete(["1"])),
        ("listing", lambda: runtime.govern(runtime.backend("langchain")).search()),
        ("`embeddings`", lambda: store.max_marginal_relevance_search("tea")),
    ]:
        with pytest.raises(StoreError, match=f"Minimal has no {lacking}"):
            attempt()


def test_faiss_gets_no_overwrite_and_its_filters_get_metadata(runtime):
    store = GovernedVectorStore(type("FAISS", (InMemoryVectorStore,), {})(EMBEDDER), runtime, ANN)
    store.add_texts(["tea"], ids=["1"])
    with pytest.raises(StoreError, match="no overwrite"):
        store.add_texts(["coffee"], ids=["1"])
    assert texts(store.similarity_search("tea", filter=lambda fields: fields == ANN)) == ["tea"]


def test_nothing_goes_around_the_guard(inner, store):
    for attempt in (
        store.delete,
        lambda: store.delete("id"),
        lambda: store.delete(["1"], where={"tenant": "bob"}),
        lambda: store.add_texts(["tea"], namespace="bob"),
        lambda: store.add_documents([Document("tea")], ids=["1", "2"]),
        lambda: store.similarity_search("tea", doc_builder=print),
    ):
        with pytest.raises(InvalidInput):
            attempt()
    with pytest.raises(ConfigError):
        GovernedVectorStore.from_documents([Document("tea")], EMBEDDER)
    assert not inner.store and not hasattr(store, "store") and not hasattr(store, "dump")


def test_the_example_runs():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/langchain/retriever.py"))
    assert texts(example["found"]) == [
        "Refunds take five days",
        "Send invoices to [REDACTED:email]",
    ]
