import asyncio
import hashlib
import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dict_backend import DictBackend, ref
from phase_memory import Denied, InvalidInput, MemoryGraph, Runtime, StoreError, _kernels
from phase_memory.config.plugins import activate
from phase_memory.formats import input as input_module
from phase_memory.formats.fast_path import fast_path_for
from phase_memory.formats.layout import layout_for
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.ports import Span
from twins import assert_twins_agree

TOKEN = "ghp" + "_" + "a1B2c3D4e5F6g7H8i9J0" + "k1L2m3N4o5P6q7R8"
EMAIL, CARD = "ann@example.com", "4111 1111 1111 1111"
NODES = [
    {"id": "key", "tenant": "a", "labels": ["restricted"], "text": f"Use {TOKEN}, says {EMAIL}"},
    {"id": "card", "tenant": "b", "labels": ["x"], "text": "Pays", "metadata": {"pay": CARD}},
    {"id": "slip", "tenant": "a", "labels": ["restriced"], "text": "Pays"},
    {"id": "old", "tenant": "a", "text": "Pays", "expires_at": "2020-01-01T00:00:00Z"},
    {"id": "all", "labels": ["x"], "text": "For all", "expires_at": "2999-01-01T00:00:00Z"},
    {"id": "whose", "owner": "bo", "labels": ["x"], "text": "Mine"},
]
EXPECTED = {
    "github_token": ["key"],
    "card": ["card"],
    "email": ["key"],
    "near_label": ["slip"],
    "unclear_owner": ["whose"],
    "shared": ["all"],
    "unlabelled": ["old"],
    "expired": ["old"],
    "duplicate": ["old"],
}


def jsonl(*records):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in records)
    return io.BytesIO("\n".join(lines).encode() + b"\n")


def listed(data, field="id"):
    return {found["kind"]: [each[field] for each in found["listed"]] for found in data["findings"]}


def everything_said(runtime, envelope):
    return json.dumps([envelope.to_dict(), runtime.sinks[0].events], default=str).lower()


@pytest.mark.parametrize("form", [list, MemoryGraph, lambda nodes: jsonl(*nodes)])
def test_each_finding_is_listed_and_values_are_counted_by_tenant(form):
    data = Runtime().scan(form(NODES)).data
    assert listed(data) == EXPECTED
    assert listed(data, "detail")["card"] == ["metadata.pay"]
    assert listed(data, "detail")["unclear_owner"] == ["'owner' may be its tenant"]
    assert data["tenants"] == [
        {"tenant": "a", "memories": 3, "credential": {"github_token": 1}, "personal": {"email": 1}},
        {"tenant": "b", "memories": 1, "credential": {}, "personal": {"card": 1}},
        {"tenant": None, "memories": 2, "credential": {}, "personal": {}},
    ]


def test_it_can_be_awaited():
    assert listed(asyncio.run(Runtime().aio.scan(NODES)).data) == EXPECTED


def test_a_stored_graph_is_scanned_and_left_as_it_was():
    store = activate("stores", "memory")
    runtime = Runtime(store=store, redactors=[])
    runtime.import_graph(NODES[:5], "g", policy_context={"all_tenants": True})
    before = runtime.export_graph("g", raw=True).data, runtime.read_events("g").data
    assert listed(runtime.scan("g").data) | {"unclear_owner": ["whose"]} == EXPECTED
    assert (runtime.export_graph("g", raw=True).data, runtime.read_events("g").data) == before


def test_a_backend_is_only_listed_and_its_keys_are_looked_into():
    backend = DictBackend(one={"text": TOKEN}, bad={"text": "x", "secret": "perhaps"})
    backend.items[ref(EMAIL, "bo")] = {"text": "y", "labels": ["x"]}
    runtime = Runtime()
    runtime.govern(backend)
    envelope = runtime.scan("notes")
    assert listed(envelope.data)["github_token"] == ["notes.ann/one"]
    assert listed(envelope.data, "detail")["email"] == ["key"]
    assert "secret" in listed(envelope.data, "detail")["unreadable"][0]
    assert set(backend.calls) == {"list_items"}
    assert EMAIL not in everything_said(runtime, envelope)


@pytest.mark.parametrize("form", [list, lambda nodes: jsonl(*nodes)])
def test_a_named_tenant_hears_nothing_of_the_others(form):
    data = Runtime(policy={"tenant": "b"}).scan(form(NODES)).data
    assert listed(data) == {"card": ["card"], "unclear_owner": ["whose"], "shared": ["all"]}
    assert (data["memories"], data["out_of_scope"], data["all_tenants"]) == (3, 3, False)


def test_it_needs_what_a_raw_export_needs_and_is_logged():
    allow = {"ops": ["graph.export", "memory.reveal"], "dev": ["graph.export"]}
    runtime = Runtime(gateway=activate("gateways", "rules", {"allow": allow}))
    with pytest.raises(Denied):
        runtime.scan(NODES, actor="dev", policy_context={"tenant": "a"})
    with pytest.raises(Denied):
        runtime.bind(tenant="a").scan(NODES, actor="ops")
    runtime.scan(NODES, actor="ops")
    assert runtime.sinks[0].events[-1]["details"]["scan"]["credential"] == {"github_token": 1}


@pytest.mark.parametrize("redactors", [None, []])
def test_no_value_is_told_wherever_it_stands(redactors):
    digest = hashlib.sha256(f"Card {CARD}".encode()).hexdigest()
    records = [
        {"id": TOKEN, "tenant": EMAIL, "text": "a"},
        {"id": "n", "text": "b", "labels": [TOKEN], "metadata": {EMAIL: {TOKEN: CARD}}},
        {"id": "Tr0ub4dor-77", "text": "c", "password": "Tr0ub4dor-77"},
        {"id": "t", "tenant": "Tr0ub4dor-88", "text": "f", "password": "Tr0ub4dor-88"},
        {"id": digest, "text": f"Card {CARD}"},
        {"namespace": ["users", EMAIL], "key": TOKEN, "value": {"text": "d"}},
        {"source": EMAIL, "target": "n"},
        f'{{"text": "e", "{EMAIL}": 1, "{EMAIL}": 2}}',
        f'{{"text": "cut {TOKEN}',
    ]
    runtime = Runtime(redactors=redactors)
    envelope = runtime.scan(jsonl(*records), source_ref=f"{EMAIL}.jsonl")
    assert envelope.data["credential"] == {"github_token": 5, "password": 2}
    said = everything_said(runtime, envelope)
    for value in (TOKEN, EMAIL, CARD, "Tr0ub4dor", digest):
        assert value.lower() not in said


def test_no_value_is_told_in_an_error():
    with pytest.raises(InvalidInput) as caught:
        Runtime().scan(NODES, fail_on=[EMAIL])
    assert EMAIL not in str(caught.value)
    with pytest.raises(InvalidInput) as caught:
        Runtime().scan({"nodes": NODES, EMAIL: [{"text": "a memory"}]})
    assert EMAIL not in str(caught.value)


def test_bad_records_are_listed_and_the_scan_goes_on():
    too_long = '{"text": "' + "a" * (MAX_LINE_BYTES + (3 << 20)) + '"}'
    file = jsonl(NODES[1], "{oops", {"id": "x"}, too_long, NODES[0], NODES[0])
    data = Runtime(policy={"tenant": "a"}).scan(file, fail_on=["card", "email"]).data
    places = {kind: [it.split()[-1] for it in own] for kind, own in listed(data, "place").items()}
    assert (places["unreadable"], places["duplicate_id"]) == (["2", "3", "4"], ["6"])
    assert data["failed"] == ["card", "email"]


def test_objects_that_are_no_json_are_unreadable():
    data = Runtime().scan([{"text": "a", "x": object()}, 7, {"text": f"\ud800 {EMAIL}"}]).data
    assert (data["counts"]["unreadable"], data["personal"]) == (2, {"email": 1})


def test_lists_are_capped_and_counts_are_whole(monkeypatch):
    monkeypatch.setattr(input_module, "CHUNK_BYTES", 3000)
    records = [{"text": f"{EMAIL} {EMAIL}"}] * 250 + [{"text": CARD}]
    data = Runtime().scan(jsonl(*records)).data
    email = next(each for each in data["findings"] if each["kind"] == "email")
    assert (email["records"], email["unlisted"], data["personal"]["email"]) == (250, 150, 500)
    assert listed(data)["email"] == [str(row) for row in range(1, 101)]
    assert (listed(data)["card"], data["counts"]["duplicate"]) == (["251"], 249)


@pytest.mark.parametrize(
    ("label", "is_near"),
    [
        *[(each, True) for each in ("restrcited", "top_secret", "hr:restriced", "secert")],
        *[(each, False) for each in ("unrestricted", "non-restricted", "tier-2", "phi", "Secret")],
    ],
)
def test_a_slip_is_told_from_another_label(label, is_near):
    denied = ["restricted", "top secret", "tier-1", "pii", "secret"]
    data = Runtime(policy={"denied_labels": denied}).scan([{"text": "a", "labels": [label]}]).data
    assert data["counts"]["near_label"] == is_near


def test_fail_on_names_what_was_found_and_refuses_a_mistyped_kind():
    asked = ["credential", "iban", "card", "unreadable"]
    assert Runtime().scan(NODES, fail_on=asked).data["failed"] == ["credential", "card"]
    with pytest.raises(InvalidInput, match="did you mean 'credential'"):
        Runtime().scan(NODES, fail_on="credentails")


def test_an_empty_or_unreachable_source_is_an_error():
    class Down(DictBackend):
        def list_items(self, query, cursor):
            raise StoreError("it is down")

    runtime = Runtime()
    runtime.govern(Down())
    for source in ([], io.BytesIO(b"\n"), "no-such-graph"):
        with pytest.raises(InvalidInput):
            runtime.scan(source)
    with pytest.raises(StoreError):
        runtime.scan("notes")


def test_a_plugin_looks_beside_the_rules():
    class Codes:
        def find(self, texts):
            return [[Span(0, 4, "door_code", True)] if t == "Pays" else [] for t in texts]

    data = Runtime(redactors=[Codes()]).scan(jsonl(*NODES)).data
    assert data["credential"] == {"door_code": 3, "github_token": 1}


@pytest.mark.parametrize("source", ["list", "file", "stored", "notes"])
def test_a_memory_that_a_classifier_labels_is_not_unlabelled(source):
    nodes = [{"id": "ill", "text": "Takes insulin"}, {"id": "tea", "text": "Takes tea"}]
    health = activate("classifiers", "match", {"label": "health", "terms": ["insulin"]})
    runtime = Runtime(classifiers=[health])
    runtime.import_graph(nodes, "stored")
    runtime.govern(DictBackend(**{node["id"]: {"text": node["text"]} for node in nodes}))
    data = runtime.scan({"list": nodes, "file": jsonl(*nodes)}.get(source, source)).data
    assert [id[-3:] for id in listed(data)["unlabelled"]] == ["tea"]


def test_what_a_folder_hides_in_names_is_not_told_and_what_was_not_read_is(tmp_path):
    for name in (f"{EMAIL}/{TOKEN}.md", f"{EMAIL}/{TOKEN}.bin", "Tr0ub4dor-77/a.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("password: Tr0ub4dor-77")
    runtime = Runtime()
    envelope = runtime.scan(tmp_path, fail_on="card")
    assert (envelope.data["counts"]["unreadable"], envelope.data["failed"]) == (1, ["card"])
    said = everything_said(runtime, envelope)
    assert not any(value.lower() in said for value in (EMAIL, TOKEN, "Tr0ub4dor"))


def test_the_kernel_settles_clean_lines():
    with _kernels.using("rust"):
        chunk = fast_path_for(layout_for()).scan(jsonl(*NODES).read(), Runtime().scrubber.scanner)
        alike, *_, slow_path = _kernels.active.survey(chunk, 1, [0] * len(NODES), [2])
    assert slow_path == [2]
    assert (0, (("card", 1),)) in [each[:2] for each in alike]


TEXTS = st.sampled_from(["", "a", "é\n", EMAIL, f"{TOKEN} and {CARD}", "Tr0ub4dor-77"])
RECORDS = st.fixed_dictionaries(
    {"text": TEXTS},
    optional={
        "id": st.sampled_from(["1", 2, "n", EMAIL]),
        "tenant": st.sampled_from(["a", "b", 7, EMAIL]),
        "owner": st.just("bo"),
        "labels": st.sampled_from([[], ["restriced"], ["restricted"], {"no": 1}]),
        "expires_at": st.sampled_from(["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z", 5e8]),
        "derived_from": st.sampled_from([["n"], [[]]]),
        "archived": st.booleans(),
        "metadata": st.dictionaries(
            st.sampled_from(["password", "x", EMAIL]), TEXTS | st.just(4111111111111111)
        ),
    },
)
OTHERS = st.sampled_from(["{cut", {"source": "n", "target": EMAIL}, {"id": "x"}])


@settings(max_examples=60)
@given(
    st.lists(RECORDS | RECORDS | OTHERS, max_size=25),
    st.sampled_from([None, "a"]),
    st.lists(st.sampled_from(["restricted", "restrcited"]), max_size=1),
)
def test_the_twins_agree(monkeypatch, records, tenant, labels):
    monkeypatch.setattr(input_module, "CHUNK_BYTES", 700)

    def scan():
        matches = [{"label": label, "terms": ["and", "a"], "ids": ["n"]} for label in labels]
        runtime = Runtime(
            policy={"tenant": tenant},
            classifiers=[activate("classifiers", "match", each) for each in matches],
            clock=lambda: datetime(2027, 1, 1, tzinfo=UTC),
        )
        return runtime.scan(jsonl({"text": "first"}, {"text": "second"}, *records)).data

    assert assert_twins_agree(scan)["memories"] >= 2


@pytest.mark.parametrize(
    ("name", "content", "field"),
    [
        ("a.json", {"memories": ["hi"], "config": {"llm": {"key": TOKEN}}}, "config.llm.key"),
        ("a.json", {"memories": ["hi"], "api_key": TOKEN}, "api_key"),
        ("a.json", {"memories": ["hi"], TOKEN: 1}, "a key of the record"),
        ("a.json", {"id": TOKEN, "nodes": [{"text": "hi"}]}, "id"),
        ("a.json", {"ids": ["a"], "documents": ["hi"], "token": TOKEN}, "token"),
        ("a.af", {"agents": [{"about": TOKEN}], "blocks": [{"value": "hi"}]}, "about"),
        ("a.md", f"---\n# {TOKEN}\ntitle: '# one'\n---\nhi", "comments"),
        ("a.md", f"--- # {TOKEN}\n---\nhi", "comments"),
    ],
)
def test_what_stands_beside_the_records_is_scanned_too(tmp_path, name, content, field):
    (file := tmp_path / name).write_text(content if name == "a.md" else json.dumps(content))
    runtime = Runtime()
    envelope = runtime.scan(file, fail_on=["credential", "personal"])
    data = envelope.data
    assert (data["memories"], data["credential"]) == (1, {"github_token": 1})
    assert data["failed"] == ["credential"]
    assert listed(data, "detail")["github_token"] == [field]
    assert TOKEN.lower() not in everything_said(runtime, envelope)


@pytest.mark.parametrize(
    ("record", "value"),
    [
        ({"id": "u_4111111111111111", "text": f"card {CARD}"}, "4111111111111111"),
        ({"id": "note_123-45-6789", "text": "SSN 123-45-6789"}, "45-6789"),
        ({"tenant": "wa_14155552671", "text": "Call +1 415 555 2671"}, "5552671"),
        ({"text": "hi", "plumtree42": "password: plumtree42"}, "plumtree42"),
    ],
)
def test_a_name_that_holds_a_found_value_is_not_shown(record, value):
    runtime = Runtime()
    envelope = runtime.scan([record])
    assert envelope.data["credential"] or envelope.data["personal"]
    assert value not in everything_said(runtime, envelope)


def test_repeats_are_counted_whole_and_the_first_are_listed_across_chunks(monkeypatch):
    monkeypatch.setattr(input_module, "CHUNK_BYTES", 4096)
    monkeypatch.setattr("phase_memory.scan.repeats._IN_MEMORY", 64)
    nodes = [{"id": f"n{n % 1400}", "text": f"note {n % 900}"} for n in range(1500)]
    nodes[3] |= {"text": "n3"}  # an id and a text are not compared
    data = Runtime().scan(jsonl(*nodes)).data
    assert (data["counts"]["duplicate_id"], data["counts"]["duplicate"]) == (100, 599)
    assert listed(data)["duplicate"] == [f"n{n}" for n in range(900, 1001) if n != 903]
    assert listed(data, "place")["duplicate_id"][0].endswith("line 1401")
    assert listed(data) == listed(Runtime().scan(nodes).data)
