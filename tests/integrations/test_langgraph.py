import asyncio
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wrapping import (
    KEY,
    OTHER_KEY,
    RESTRICTED,
    LoopSink,
    approve_all,
    last_event,
    offline,
    strict,
    waiting,
)

# isort: split
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from commands import run
from phase_memory import ConfigError, Denied, InvalidInput, Runtime
from phase_memory.integrations.langgraph import GovernedStore
from stores import refusal

A, B, DOCS = ("memories", "a"), ("memories", "b"), ("docs",)
INDEX = {"dims": offline.Words.size, "embed": offline.Words()}


def governed(inner, runtime=None, context=None, **options):
    options = {"tenant_position": 1, "shared": [DOCS], **options}
    return GovernedStore(inner, runtime or strict(), context or {"tenant": "a"}, **options)


def keys(items):
    return [item.key for item in items]


@pytest.fixture
def inner():
    store = InMemoryStore()
    store.put(B, "theirs", {"text": "of b"})
    store.put((*A, "plans"), "hidden", {"text": "leaving", **RESTRICTED})
    store.put(A, "plain", {"text": "tea", "phase": "moon", "score": "high", "id": []})
    store.put(A, "key", {"text": f"use {KEY}", "hash": "abc", "n": 1})
    store.put(DOCS, "faq", {"text": "shared"})
    return store


@pytest.fixture
def runtime():
    return strict()


@pytest.fixture
def store(inner, runtime):
    return governed(inner, runtime)


words = st.sampled_from(["tea", "rain", "é", "two words"])
leaves = st.none() | st.booleans() | st.integers(-2, 2) | st.just(0.5) | words
fields = st.sampled_from(["text", "phase", "id", "kind", "score", "metadata", "source", "hash"])
json = st.recursive(
    leaves, lambda v: st.lists(v, max_size=2) | st.dictionaries(fields, v, max_size=2), max_leaves=3
)
values = st.builds(
    lambda d, n: d | {"n": n}, st.dictionaries(fields, json, max_size=3), st.integers(0, 3)
)
labels = st.lists(st.sampled_from("ab"), max_size=3).map(tuple)
places = st.tuples(labels.filter(bool), st.sampled_from("xy"))
orders = st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$lte"]), st.integers(0, 3))
conditions = st.dictionaries(fields, json, max_size=1) | st.fixed_dictionaries({"n": orders})
paths = st.builds(
    MatchCondition, st.sampled_from(["prefix", "suffix"]), st.sampled_from([("a",), ("*", "b")])
)
counts = st.integers(0, 4)
puts = st.builds(lambda at, value: PutOp(*at, value), places, values)
ops = st.one_of(
    puts,
    places.map(lambda at: PutOp(*at, None)),
    places.map(lambda at: GetOp(*at)),
    st.builds(SearchOp, labels, st.none() | conditions, counts, counts, st.none() | words),
    st.builds(
        ListNamespacesOp,
        st.lists(paths, max_size=2).map(tuple),
        st.none() | st.integers(1, 3),
        counts,
        counts,
    ),
)


def timeless(result):
    if isinstance(result, list):
        return list(map(timeless, result))
    if hasattr(result, "dict"):
        found = result.dict() | {"created_at": None, "updated_at": None}
        return type(result), repr(found)
    return result


@settings(max_examples=120)
@given(st.lists(puts, max_size=8), st.lists(st.lists(ops, max_size=3), max_size=8), st.booleans())
def test_with_nothing_to_govern_it_is_the_store_inside(start, batches, indexed):
    runtime = Runtime()
    runtime.import_profile({"id": "open", "review": {"required": []}}, approval_marker="test")
    plain, inner = (InMemoryStore(index=INDEX if indexed else None) for _ in range(2))
    store = GovernedStore(inner, runtime, {"all_tenants": True}, tenant_position=0)
    for batch in [*([op] for op in start), *batches, [SearchOp((), limit=99), ListNamespacesOp()]]:
        if any(isinstance(op, PutOp) for op in batch) and runtime.store.read(
            ["tombstone"], "", None
        ):
            continue  # what was deleted comes back only with a review
        try:
            expected = plain.batch(deepcopy(batch))
        except ValueError:  # InMemoryStore cannot embed one text twice in a batch
            return
        assert timeless(store.batch(batch)) == timeless(expected)


def test_only_what_is_allowed_is_shown(store, inner):
    before = deepcopy(inner.search(()))
    assert keys(store.search(())) == ["plain", "key", "faq"]
    assert store.get(B, "theirs") is store.get((*A, "plans"), "hidden") is None
    assert store.list_namespaces() == [DOCS, A]
    assert store.list_namespaces(max_depth=1, offset=1) == [("memories",)]
    item = store.get(A, "key")
    assert KEY not in str(item) and item.value["hash"] == "[REDACTED]"
    store.get(A, "plain").value["id"].append("changed")
    assert inner.search(()) == before


@pytest.mark.parametrize(
    "condition",
    [KEY, {"$eq": KEY}, {"$ne": KEY}, {"$gt": "AKIAR"}, {"$lt": 1}, "[REDACTED:aws_token]"],
)
def test_a_filter_tells_nothing_of_a_scrubbed_or_withheld_value(condition):
    def found(key):
        inner = InMemoryStore()
        inner.put(A, "k", {"note": key, "hash": key[-3:]})
        inner.put(A, "hidden", {"note": key, **RESTRICTED})
        filters = ({"note": condition}, {"hash": KEY[-3:]})
        return [timeless(governed(inner).search(A, filter=each)) for each in filters]

    assert found(KEY) == found(OTHER_KEY)


def test_a_query_cannot_confirm_a_guess():
    inner = InMemoryStore(index=INDEX | {"fields": ["text"]})
    inner.put(A, "k", {"text": KEY})
    right, wrong = (governed(inner).search(A, query=key)[0].score for key in (KEY, OTHER_KEY))
    assert right == wrong


def test_pages_are_full_and_the_receipt_is_the_page(runtime):
    inner = InMemoryStore()
    for n in range(300):
        inner.put(A if n % 2 else B, str(n), {"text": f"t{n}", **(RESTRICTED if n % 25 else {})})
    store = governed(inner, runtime)
    pages = [keys(store.search((), limit=4, offset=at)) for at in (8, 0, 4)]
    assert pages == [[], ["25", "75", "125", "175"], ["225", "275"]]
    assert len(runtime.sinks[0].events) == 3
    digests = [each["digest"] for each in last_event(runtime)["details"]["selected"]]
    assert digests == [runtime._key.text_digest(text) for text in ("t225", "t275")]


@pytest.mark.parametrize(
    "value",
    [
        {"secret": "perhaps"},
        {"labels": {"a": 1}},
        {"tenant": "b"},
        {"x": object()},
        {"x": "\ud800"},
    ],
)
def test_an_unreadable_item_is_withheld_and_fails_no_search(store, inner, runtime, value):
    inner.put(A, "odd", value)
    inner.put(B, "odd", value)
    assert keys(store.search(A)) == ["plain", "key"]
    assert last_event(runtime)["details"]["withheld_by_reason"] == {"denied_label": 1, "invalid": 1}
    store.put(A, "odd", {"text": "mended"})
    assert inner.get(A, "odd").value == value
    approve_all(runtime)
    store.apply_approved()
    assert store.get(A, "odd").value == {"text": "mended"}


def test_expiry_mapped_fields_and_lineage_count(inner):
    inner.put(A, "old", {"text": "x", "expires_at": "2001-01-01"})
    inner.put(A, "tagged", {"text": "x", "tags": ["restricted"]})
    for key, source in (("child", "tagged"), ("grandchild", "child"), ("fine", "plain")):
        inner.put(A, key, {"text": "x", "derived_from": [source]})
    runtime = strict(fields={"labels": "value.tags", "tenant": "namespace.1"})
    assert keys(GovernedStore(inner, runtime, {"tenant": "a"}).search(())) == [
        "plain",
        "key",
        "fine",
    ]


@pytest.mark.parametrize("position", [None, 1, 5])
def test_a_namespace_that_shows_no_tenant_is_not_shared(inner, position):
    inner.put(("b", "notes"), "k", {"text": "of b"})
    inner.put(("b",), "k", {"text": "of b"})
    store = governed(inner, tenant_position=position)
    assert "of b" not in str(store.search(())) and store.get(("b",), "k") is None
    with pytest.raises((Denied, InvalidInput)):
        store.put(("b",), "new", {"text": "x"})


@pytest.mark.parametrize(
    "context", [lambda: None, dict, lambda: {"tenant": None}, lambda: {}["user"]]
)
def test_a_context_function_without_a_tenant_stops_the_call(inner, context):
    store = governed(inner, context=context)
    for call in (lambda: store.search(()), lambda: store.put(DOCS, "new", {"text": "x"})):
        with pytest.raises((InvalidInput, KeyError)):
            call()
    assert inner.get(DOCS, "new") is None


@pytest.mark.parametrize("place", [(B, "theirs"), (B, "absent"), (DOCS, "faq"), (DOCS, "absent")])
def test_a_tenant_changes_only_its_own(store, inner, runtime, place):
    before = deepcopy(inner.search(()))
    assert refusal(store.put, *place, {"text": "x", "tenant": "a"}) == "out_of_scope"
    assert refusal(store.delete, *place) == "out_of_scope"
    with pytest.raises(InvalidInput):
        store.put(A, "new", {"text": "x", "tenant": "b"})
    assert inner.search(()) == before and not waiting(runtime)


def test_a_deletion_waits_and_the_next_write_carries_it_out(store, inner, runtime):
    store.delete(A, "plain")
    assert inner.get(A, "plain") and store.get(A, "plain") is None
    approve_all(runtime)
    governed(inner, runtime, {"tenant": "b"}).put(B, "new", {"text": "x"})
    assert inner.get(A, "plain")
    store.put(A, "again", {"text": "Tea"})
    assert inner.get(A, "plain") is inner.get(A, "again") is None
    assert [action["kind"] for action in waiting(runtime)] == ["add"]  # it brings the text back
    approve_all(runtime)
    assert store.apply_approved()["applied"] and store.get(A, "again")


def test_an_approval_does_not_outlive_the_content(store, inner, runtime):
    store.delete(A, "plain")
    approve_all(runtime)
    inner.put(A, "plain", {"text": "coffee"})
    assert store.apply_approved() == {"applied": [], "receipts": []}
    assert store.get(A, "plain").value == {"text": "coffee"}
    store.delete(A, "plain")
    store.put(A, "plain", {"text": "juice"})
    assert store.get(A, "plain").value == {"text": "juice"} and not waiting(runtime)


def test_a_protected_overwrite_waits(store, inner, runtime):
    store.put((*A, "plans"), "hidden", {"text": "staying", "labels": []})
    store.put(A, "plain", {"text": "tea", "labels": ["new"]})
    store.batch([PutOp(A, "key", {"text": "soon gone"}, ttl=0.01)])
    assert (
        len(waiting(runtime)) == 3 and inner.get((*A, "plans"), "hidden").value["text"] == "leaving"
    )
    approve_all(runtime)
    assert len(store.apply_approved()["applied"]) == 3
    assert store.get((*A, "plans"), "hidden").value == {"text": "staying", "labels": []}


def test_writing_back_what_was_scrubbed_keeps_the_original(store, inner):
    shown = store.get(A, "key").value
    store.put(A, "key", shown | {"n": 2})
    original = {"text": f"use {KEY}", "hash": "abc", "n": 2}
    assert inner.get(A, "key").value == original
    for change in ({"text": shown["text"] * 2}, {"text": "clean, to have the hash shown"}):
        with pytest.raises(InvalidInput, match="placeholder"):
            store.put(A, "key", shown | change)
    assert inner.get(A, "key").value == original
    store.put(A, "list", {"keys": [KEY, OTHER_KEY]})
    store.put(A, "list", {"keys": [*store.get(A, "list").value["keys"], "more"]})
    assert inner.get(A, "list").value == {"keys": [KEY, OTHER_KEY, "more"]}


def test_writes_can_be_scrubbed(inner):
    governed(inner, strict(writes={"scrub": True})).put(A, "new", {"text": KEY})
    assert inner.get(A, "new").value == {"text": "[REDACTED:aws_token]"}


def test_only_what_is_returned_has_its_life_renewed():
    renewed = []

    class Expiring(InMemoryStore):
        supports_ttl = True

        def batch(self, ops):
            renewed.extend(op[:2] for op in ops if getattr(op, "refresh_ttl", False))
            return super().batch(ops)

    inner = Expiring()
    inner.put(A, "k", {}, ttl=5)
    inner.put(A, "hidden", RESTRICTED)
    store = governed(inner)
    assert store.supports_ttl and keys(store.search(())) == ["k"] and renewed == [(A, "k")]


def test_async_calls_leave_the_loop_running():
    async def embed(texts):
        return offline.Words().embed_documents(texts)

    sink = LoopSink()
    store = governed(InMemoryStore(index=INDEX | {"embed": embed}), strict(sinks=[sink]))

    async def main():
        await asyncio.gather(*(store.aput(A, str(n), {"text": f"t{n}"}) for n in range(12)))
        await store.adelete(A, "0")
        await store.aapply_approved()
        return await store.asearch((), query="t1", limit=20)

    assert len(sink.run(main)) == 11


def test_an_agent_of_a_new_workspace_asks_and_a_person_approves(inner, tmp_path):
    def cli(*arguments):
        done = run(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    cli("init")
    with Runtime.from_config(tmp_path / "phase-memory.toml") as runtime:
        store = governed(inner, runtime)
        store.delete(A, "key")
        (action,) = waiting(runtime)
        assert action["id"].removeprefix("action:")[:8] in cli("review", "list", "--tenant", "a")
        cli("review", "approve", action["id"], "--tenant", "a")
        (receipt,) = store.apply_approved()["receipts"]
    assert receipt["erased"] and inner.get(A, "key") is None
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


@pytest.mark.parametrize(
    ("original", "edit"),
    [
        ({"text": KEY, "vector": [0.5]}, lambda shown: shown | {"text": "clean"}),
        ({"text": KEY, "old": "[REDACTED]"}, lambda shown: {"text": shown["text"] * 2}),
    ],
)
def test_no_stand_in_is_stored_in_place_of_an_original(store, inner, original, edit):
    inner.put(A, "k", deepcopy(original))
    store.put(A, "k", store.get(A, "k").value)
    with pytest.raises(InvalidInput, match="placeholder"):
        store.put(A, "k", edit(store.get(A, "k").value))
    assert inner.get(A, "k").value == original


def test_a_namespace_keyed_by_user_is_shared_only_if_listed(inner, runtime):
    inner.put(("users",), "b", {"text": "of b"})
    store = GovernedStore(inner, runtime, policy_context={"tenant": "a"})
    assert store.get(("users",), "b") is None and "of b" not in str(store.search(()))
    assert governed(inner, tenant_position=None, shared=[("users",)]).get(("users",), "b")


def test_a_dotted_filter_is_a_path(store, inner):
    inner.put(A, "deep", {"size": {"cups": 2}})
    assert keys(store.search(A, filter={"size.cups": {"$gt": 1}})) == ["deep"]


def test_bad_arguments_are_named(store, inner):
    with pytest.raises(ConfigError, match="Runtime"):
        GovernedStore(inner, {"tenant": "a"})
    with pytest.raises(InvalidInput, match="limit"):
        store.search(A, limit=None)
