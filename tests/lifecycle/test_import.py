"""What goes into a store comes out whole, and an import is no way round a review."""

import io
import json
import tracemalloc

import orjson
import pytest

from phase_memory import InvalidInput, MemoryGraph, NotFound, Runtime
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.digest import Key
from phase_memory.policy import write
from stores import (
    EVERYONE,
    STORES,
    backup,
    carry_out,
    of,
    open_store,
    pending,
    recalled,
    refusal,
    rows,
    stocked,
)
from support import EMAIL, TOKEN, denials, jsonl, node

NODES = [
    node("a", f"write to {EMAIL}", score=0.5, metadata={"big": 2**70, "deep": [{"x": None}]}),
    node("b", "é\n🙂", tenant="t", Labels="HR", phase="rigid", expires_at="2099-01-01T00:00:00Z"),
    node("c", "from both", user_id="t", derived_from=["a", "b"]),
    {"id": 7, "content": "secret", "metadata": {"secret": "true", "trustZone": "web"}},
    node("b", "another tenant's", tenant="u", archived=True),
]
EDGES = [{"source": "a", "target": "c", "kind": "about"}] * 2
CONTEXTS = [{}, {"tenant": "t"}, {"tenant": "t", "denied_labels": ["hr"]}, {"tenant": "u"}]


def raw_bytes(runtime):
    runtime.export_graph("g", output := io.BytesIO(), raw=True)
    return output.getvalue()


@pytest.mark.parametrize("store", STORES)
def test_a_raw_export_loses_nothing_in_a_new_workspace(tmp_path, store):
    first = stocked(*NODES, edges=EDGES)
    saved = raw_bytes(first)
    lines = [json.loads(line) for line in saved.splitlines()]
    assert lines[2].pop("source_classes")["b"][0]["labels"] == ["hr"]
    assert lines == NODES + EDGES
    with Runtime(store=open_store(store, tmp_path), key=Key.generate()) as second:
        second.import_graph(io.BytesIO(saved), "g", **EVERYONE)
        assert raw_bytes(second) == saved
        for context in CONTEXTS:
            one, two = (each.export_graph("g", policy_context=context) for each in (first, second))
            assert one.data == two.data
        again = second.import_graph(io.BytesIO(saved), "g", **EVERYONE).data
        assert (again["unchanged"], again["added"], again["edges_added"]) == (5, 0, 0)


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_stored_graph_is_recalled_as_its_list_would_be(context):
    runtime = stocked(*NODES)
    stored, listed = (runtime.plan_activation(g, policy_context=context) for g in ("g", NODES))
    assert [n["text"] for n in stored.data["selected"]] == [
        n["text"] for n in listed.data["selected"]
    ]
    assert denials(stored) == denials(listed)
    assert stored.data["out_of_scope"] == 0


def test_a_recall_reads_neither_other_tenants_nor_withheld_text():
    runtime = stocked(node("a"), node("b", "zebra", secret=True), node("c", "zebra", tenant="u"))
    read, seen = runtime.store.read, []
    runtime.store.read = lambda *given: seen.append(found := read(*given)) or found
    assert recalled(runtime, **of("t")) == ["a"]
    bodies = [row.body for rows in seen for row in rows if row.shelf == "node"]
    assert bodies[-2:] == [b'{"id":"a","text":"a memory"}', b""]


def test_a_recall_sees_what_another_runtime_has_committed():
    runtime = stocked(node("a"))
    assert recalled(runtime, **of("t")) == ["a"]
    other = Runtime(store=runtime.store)
    other.import_graph([node("b")], "g", **of("t"))
    other.archive("g", "a")
    assert recalled(runtime, **of("t")) == ["b"]


def test_an_mcp_file_keeps_its_entities_and_relations():
    entities = [
        {"type": "entity", "name": "Ada", "entityType": "person", "observations": ["x", "y"]},
        {"type": "entity", "name": "Ada", "entityType": "ship", "observations": ["two\n- lines"]},
    ]
    relation = {"type": "relation", "from": "Ada", "to": "Nobody", "relationType": "knows"}
    runtime = Runtime()
    runtime.import_graph(io.BytesIO(jsonl([*entities, relation])), "g", **of("t"))
    data = runtime.export_graph("g", **of("t")).data
    assert [(n["kind"], n["text"]) for n in data["nodes"]] == [
        ("person", "Ada\n- x\n- y"),
        ("ship", "Ada\n- two\n- lines"),
    ]
    assert data["nodes"][1]["observations"] == ["two\n- lines"]
    assert [(e["from"], e["kind"], e["to"]) for e in data["edges"]] == [("Ada", "knows", "Nobody")]


@pytest.mark.parametrize("form", [list, lambda records: io.BytesIO(jsonl(records))])
def test_records_without_ids_do_not_overwrite_those_of_an_earlier_file(form):
    runtime = Runtime()
    for texts in (["x", "x"], ["y"], ["x", "x"]):
        runtime.import_graph(
            form([{"text": text, "tenant": None} for text in texts]), "g", **of("t")
        )
    assert [each["text"] for each in backup(runtime).values()] == ["x", "x", "y"]


def test_a_mapped_restriction_outlives_its_mapping():
    fields = {"labels": "meta.tags", "text": "body", "id": "key"}
    runtime = Runtime()
    runtime.import_graph(
        MemoryGraph([{"key": "a", "body": "x", "meta": {"tags": ["hr"]}}], fields=fields), "g"
    )
    assert denials(runtime.plan_activation("g", policy_context={"denied_labels": "hr"})) == {
        "a": ["denied_label"]
    }


def test_one_bad_record_stops_the_whole_import():
    runtime = Runtime()
    with pytest.raises(InvalidInput, match="line 2"):
        runtime.import_graph(io.BytesIO(jsonl([node("a"), node("b", secret="perhaps")])), "g")
    assert rows(runtime) == []


def test_an_unreviewed_edit_keeps_the_earlier_version():
    runtime = stocked(node("a", TOKEN))
    assert runtime.import_graph([node("a", "new")], "g").data["updated"] == 1
    assert TOKEN not in str(runtime.read_node("g", "a", revision=1).data)
    runtime.refresh("g", "a", restore=1)
    assert backup(runtime)["a"]["text"] == TOKEN
    assert [e["kind"] for e in runtime.read_events("g", "a").data["events"]] == [
        "import",
        "refresh",
        "refresh",
    ]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ({"phase": "stabilized"}, {"phase": "stabilized", "score": 1}, "stable_node"),
        ({"labels": ["hr"]}, {"labels": []}, "policy_fields"),
        ({}, {"metadata": {"trustZone": "web"}}, "policy_fields"),
        ({}, {"phase": "ephemeral"}, "phase"),
        ({"derived_from": ["s"]}, {"derived_from": []}, "lineage"),
        (
            {"derived_from": ["s"]},
            {"derived_from": ["s"], "source_classes": {"s": {"labels": "x"}}},
            "lineage",
        ),
        ({}, {"expires_at": "2000-01-01"}, "expiry"),
        ({"secret": True}, {"secret": True, "score": 1}, "withheld_node"),
    ],
)
def test_an_import_that_needs_a_review_becomes_a_pending_action(old, new, reason):
    runtime = stocked(node("s"), node("a", **old))
    before = runtime.store.read(["node"], "g", None, ["a"])
    envelope = runtime.import_graph([node("a", **new), node("b")], "g")
    assert reason in envelope.diagnostics[0]["reasons"]
    assert before and runtime.store.read(["node"], "g", None, ["a"]) == before
    assert envelope.data["added"] == 1
    carry_out(runtime, envelope)
    assert backup(runtime)["a"].items() >= new.items()


def test_an_edit_keeps_the_restrictions_that_it_does_not_state():
    runtime = stocked(node("a", metadata={"labels": ["hr"], "n": 1}))
    assert runtime.refresh("g", "a", fields={"metadata": {"n": 2}}).data["applied"]
    assert recalled(runtime, policy_context={"denied_labels": "hr"}) == []
    carry_out(runtime, runtime.refresh("g", "a", fields={"metadata": {"labels": "open"}}))
    assert recalled(runtime, policy_context={"denied_labels": "hr"}) == ["a"]


def test_a_new_node_cannot_stand_in_for_a_restricted_source():
    runtime = stocked(node("d", derived_from=["s"], source_classes={"s": {"secret": True}}))
    assert runtime.import_graph([node("s")], "g", **of("t")).data["pending"]
    assert recalled(runtime, **of("t")) == []


def test_nothing_that_was_redacted_can_be_written_back():
    runtime = stocked(node("a", EMAIL), node("b", secret=True), node("c", user_id=EMAIL))
    before = rows(runtime)
    scrubbed, *redacted = runtime.export_graph("g", **EVERYONE).data["nodes"]
    assert runtime.import_graph([scrubbed], "g", **EVERYONE).data["unchanged"] == 1
    for record in redacted:
        with pytest.raises(InvalidInput, match=r"placeholder"):
            runtime.import_graph([record], "g", **EVERYONE)
    with pytest.raises(InvalidInput, match="placeholder"):
        runtime.refresh("g", "a", "[REDACTED:phone] is new")
    assert rows(runtime) == before


def test_an_old_placeholder_does_not_cover_for_a_new_one():
    runtime = stocked(node("a", f"was [REDACTED:email], is {EMAIL}"), node("b", "[REDACTED:email]"))
    runtime.refresh("g", "a", "is [REDACTED:email]")
    assert backup(runtime)["a"]["text"] == f"is {EMAIL}"
    assert runtime.refresh("g", "b", "[REDACTED:email] has moved").data["applied"]


def test_scrubbed_writes_keep_secrets_out_of_the_store_and_tenants_apart():
    runtime, own = Runtime(writes={"scrub": True}), of(EMAIL)
    graph = {
        "nodes": [node("a", TOKEN), node("b")],
        "edges": [{"source": "a", "target": "b", "why": TOKEN}],
    }
    runtime.import_graph(graph, "g", **own)
    assert runtime.import_graph(graph, "g", **own).data["unchanged"] == 2
    runtime.refresh("g", "b", f"now {TOKEN}", **own)
    runtime.compact("g", ["a", "b"], f"both {TOKEN}", **own)
    assert TOKEN not in str(rows(runtime, "case"))
    assert recalled(runtime, **own) == ["a", "b"]


def test_a_tenant_cannot_change_what_is_shared_or_write_as_another():
    runtime = stocked(node("a"))
    before = rows(runtime, "case")
    for method in (runtime.archive, runtime.refresh, runtime.stabilize, runtime.request_delete):
        assert refusal(method, "g", "a", **of("t")) == "out_of_scope"
    assert refusal(runtime.import_graph, [node("b", tenant="u")], "g", **of("t")) == "out_of_scope"
    assert refusal(runtime.import_graph, [node("b", tenant="u")], "g") == "out_of_scope"
    assert refusal(runtime.import_profile, {"id": "p"}, **of("t")) == "out_of_scope"
    assert rows(runtime, "case") == before
    runtime.import_graph([node("a", "mine")], "g", **of("t"))
    assert runtime.read_node("g", "a").data["node"] == node("a")
    with pytest.raises(InvalidInput, match="tenant"):
        runtime.refresh("g", "a", fields={"tenant": "u"}, **of("t"))


def test_a_tenant_learns_nothing_of_another():
    def observe(theirs):
        runtime, seen = (
            stocked(node("s"), *theirs, edges=[{"source": "s", "target": "x"}] * bool(theirs)),
            [],
        )
        if theirs:
            carry_out(runtime, runtime.request_delete("g", "gone", **of("u")), **of("u"))
            action = pending(runtime.request_delete("g", "x", **of("u")))
            assert (
                refusal(runtime.apply_lifecycle, [action], approval_marker="m", **of("t"))
                == "out_of_scope"
            )
            with pytest.raises(NotFound):
                runtime.show_review(action["id"], **of("t"))
        with pytest.raises(NotFound) as caught:
            runtime.request_delete("g", "x", **of("t"))
        for method in (
            runtime.plan_activation,
            runtime.export_graph,
            runtime.list_reviews,
            runtime.plan_lifecycle,
            runtime.diagnose_store,
        ):
            seen.append(method("g", **of("t")).data)
        seen.append(runtime.import_graph([node("x"), node("gone", "zebra")], "g", **of("t")).data)
        seen.append(runtime.export_graph("g", raw=True, **of("t")).data)
        return (
            seen,
            str(caught.value),
            [e["nodes"] for e in runtime.read_events("g", **of("t")).data["events"]],
        )

    assert observe([node("x", tenant="u"), node("gone", "zebra", tenant="u")]) == observe([])


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        ({"ID": "a", "content": "old"}, {}),
        ({"key": "a", "body": "old"}, {"id": "key", "text": "body"}),
    ],
)
def test_a_node_of_any_spelling_can_be_edited(record, fields):
    runtime = Runtime(fields=fields)
    runtime.import_graph(io.BytesIO(jsonl([record])), "g")
    runtime.refresh("g", "a", "new")
    data = runtime.read_node("g", "a").data
    assert (data["node"]["text"], data["revision"], "old" in str(data)) == ("new", 2, False)


def test_a_withheld_revision_cannot_be_restored_under_looser_labels():
    runtime = stocked(node("a", "zebra", labels=["hr"]), policy={"denied_labels": ["hr"]})
    carry_out(runtime, runtime.refresh("g", "a", "harmless", fields={"labels": []}))
    assert refusal(runtime.refresh, "g", "a", restore=1, fields={"labels": []}) == "node_withheld"
    assert "zebra" not in str(
        runtime.show_review(pending(runtime.refresh("g", "a", restore=1))).data
    )


def item(namespace, key, **value):
    return {"namespace": namespace, "key": key, "value": value}


ITEMS = [
    item(["memories", "ann"], "k", text="likes tea", phase="beta"),
    item(["ann", "memories"], "k", food="pizza", contact=EMAIL),
    item(["memories", "ann"], "pay", text="salary", labels=["restricted"]),
    item(["memories", "ann"], "sum", text="summary", derived_from=["pay"]),
    item(["memories", "ann"], "tea", text="drinks", derived_from=["k"]),
    item(["memories", "ann"], "old", text="expired", expires_at="2020-01-01"),
    item(["memories", "bob"], "k", text="likes coffee"),
    item(["memories"], "k", content="shared"),
]


@pytest.mark.parametrize("fields", [{}, {"kind": "value.type"}])
def test_langgraph_items_keep_their_tenants_restrictions_and_lineage(fields):
    runtime, restored = Runtime(fields=fields), Runtime(fields=fields)
    runtime.import_graph(ITEMS, "g", **EVERYONE)
    assert runtime.import_graph(ITEMS, "g", **EVERYONE).data["unchanged"] == len(ITEMS)
    restored.import_graph(list(backup(runtime).values()), "g", **EVERYONE)
    assert backup(restored) == backup(runtime)
    ann = of("ann", denied_labels=["restricted"])
    pizza = '{"food":"pizza","contact":"[REDACTED:email]"}'
    for graph in (ITEMS, "g"):
        selected = restored.plan_activation(graph, **ann).data["selected"]
        assert [each["text"] for each in selected] == ["likes tea", pizza, "drinks", "shared"]
    (pay,) = (id for id, each in backup(restored).items() if each["key"] == "pay")
    carry_out(restored, restored.request_delete("g", pay, **ann), **ann)
    assert {"pay", "sum"}.isdisjoint(each["key"] for each in backup(restored).values())


def test_a_restriction_beside_a_mapped_field_is_stored_with_its_node():
    runtime = Runtime(fields={"text": "payload.body"})
    runtime.import_graph([{"id": "a", "payload": {"body": "salary", "secret": True}}], "g")
    assert runtime.read_node("g", "a").data["reasons"] == ["secret"]
    assert runtime.diagnose_store().data["healthy"]


def test_a_record_that_could_not_be_read_back_is_not_stored():
    runtime = Runtime(fields={"phase": "state.phase"})
    with pytest.raises(InvalidInput, match="phase"):
        runtime.import_graph([node("a", phase="beta")], "g")


@pytest.mark.parametrize("imports", ["together", "edge later", "edge first"])
@pytest.mark.parametrize(
    ("hidden", "edge"),
    [
        ({"name": "Al", "observations": ["2"]}, {"from": "Bo", "to": "Al", "relationType": "owns"}),
        ({"name": "Al", "observations": ["2"]}, {"source": "Bo", "target": "Al"}),
        ({"name": "Bo", "observations": []}, {"from": "Bo", "to": "Al", "relationType": "knows"}),
        (
            {"name": "Cy", "entityType": "x", "text": "t"},
            {"from": "Cy", "to": "Al", "relationType": "r"},
        ),
        ({"name": "Cy", "observations": [], "id": "c"}, {"source": "c", "target": "Al"}),
        ({"name": "Cy", "observations": []}, {"source": "Cy", "target": "Al"}),
        (node("c"), {"source": "Al", "target": "Bo", "derived_from": ["c"]}),
    ],
)
def test_an_edge_is_withheld_and_deleted_with_a_node_by_whatever_name_it_knows_it(
    hidden, edge, imports
):
    nodes = [{"name": name, "observations": []} for name in ("Al", "Bo")]
    nodes.append(hidden | {"secret": True})
    files = {"edge later": [nodes, [edge]], "edge first": [[edge], nodes]}
    runtime = Runtime()
    for file in files.get(imports, [[*nodes, edge]]) * 2:
        runtime.import_graph(file, "g")
        runtime.export_graph("g")  # so that an index is kept
    saved = runtime.export_graph("g", raw=True).data
    assert (len(saved["edges"]), Runtime().redact(saved).data["edges"]) == (1, [])
    assert runtime.export_graph("g").data["edges"] == []
    assert runtime.export_graph("g", policy_context={"secrets_allowed": True}).data["edges"]
    (id,) = (id for id, each in backup(runtime).items() if each.get("secret"))
    carry_out(runtime, runtime.request_delete("g", id))
    assert runtime.export_graph("g", raw=True).data["edges"] == []
    assert runtime.store.read(["link"], None, None) == []


NAMESAKES = [{"name": "Al", "observations": [each]} for each in "abc"]
SELF_TAUGHT = {"from": "Al", "to": "Al", "relationType": "taught"}


def edges_shown(runtime, **caller):
    return len(runtime.export_graph("g", **caller).data["edges"])


def test_a_relation_finds_a_namesake_after_the_deletion_of_another():
    runtime = stocked(*NAMESAKES[:2], NAMESAKES[2] | {"secret": True})
    carry_out(runtime, runtime.request_delete("g", [*backup(runtime)][1]))
    assert runtime.import_graph([SELF_TAUGHT], "g").data["edges_added"] == 1
    assert edges_shown(runtime) == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_relation_is_tied_to_shared_namesakes_and_not_to_another_tenants(order):
    for owner, shown in ({}, 0), (of("u"), 1):
        runtime, hidden = Runtime(), [NAMESAKES[0], NAMESAKES[1] | {"secret": True}]
        for records, caller in [(hidden, owner), ([SELF_TAUGHT], of("t"))][::order]:
            runtime.import_graph(records, "g", **caller)
        assert edges_shown(runtime, **of("t")) == shown


def test_a_namesake_that_waited_for_a_review_guards_the_relation_from_then_on():
    runtime = stocked(NAMESAKES[0], SELF_TAUGHT, node("gone", "Al\n- b"))
    carry_out(runtime, runtime.request_delete("g", "gone"))
    waiting = runtime.import_graph([NAMESAKES[0], NAMESAKES[1] | {"secret": True}], "g")
    assert edges_shown(runtime) == 1
    carry_out(runtime, waiting)
    assert edges_shown(runtime) == 0


def test_a_namesake_is_found_though_its_name_was_scrubbed_for_keeping():
    name = "al@example.com"
    entities = [each | {"name": name} for each in (NAMESAKES[0], NAMESAKES[1] | {"secret": True})]
    runtime = stocked(*entities, writes={"scrub": True})
    runtime.import_graph([SELF_TAUGHT | {"to": name}], "g")
    assert edges_shown(runtime) == 0


def test_importing_the_entities_again_ties_a_relation_that_was_stored_untied(monkeypatch):
    runtime = stocked(*(entities := [NAMESAKES[0], NAMESAKES[1] | {"secret": True}]))
    with monkeypatch.context() as untied:
        untied.setattr("phase_memory.store.entities.to_stored_entities", lambda *given: given[-1])
        runtime.import_graph([SELF_TAUGHT], "g")
    assert edges_shown(runtime) == 1
    assert runtime.import_graph(entities, "g").data["unchanged"] == 2
    assert edges_shown(runtime) == 0


@pytest.mark.parametrize("field", ["tags", "labels"])
@pytest.mark.parametrize("together", [True, False])
def test_a_key_in_a_label_is_not_copied_in_lower_case(field, together):
    key = "AKIA" + "Q3ZT7RNW" + "5XK2M4VB"
    runtime = Runtime()
    sources = [{"id": id, "text": "Tea", field: [key]} for id in "ab"]
    derived = {"id": "c", "text": "Drinks", "derived_from": ["a"]}
    for batch in [[*sources, derived]] if together else [sources, [derived]]:
        runtime.import_graph(batch, "g")
    shown = runtime.export_graph("g").data
    assert shown["allowed"] == 3
    assert key.lower() not in str(shown).lower()
    with pytest.raises(InvalidInput, match="holds a secret"):
        runtime.compact("g", ["a", "b"])
    assert not runtime.plan_lifecycle("g").data["actions"]


def many_derived(count, **fields):
    sources = [node(f"s{n}", labels=[f"a {{team}} {n % 3}"]) for n in range(count)]
    return sources + [node(f"d{n}", derived_from=[f"s{n}", "s0"], **fields) for n in range(count)]


@pytest.mark.parametrize("fields", [{}, {"source_classes": None}])
@pytest.mark.parametrize("ending", ["\n", " \r\n"])
def test_a_large_import_stores_derived_nodes_as_small_ones_do(fields, ending):
    nodes, large, small = many_derived(60, **fields), Runtime(), Runtime()
    file = "".join(json.dumps(each) + ending for each in nodes).encode()
    large.import_graph(io.BytesIO(file), "g", **of("t"))
    for each in nodes:
        small.import_graph([each], "g", **of("t"))

    def stored(runtime):
        found = sorted(runtime.store.read(["node", "link"], None, None))
        return [
            (*row[:4], row.group, json.loads(row.body, object_pairs_hook=list)) for row in found
        ]

    assert stored(large) == stored(small)
    assert backup(large)["d1"]["source_classes"]["s1"][0]["labels"] == ["a {team} 1"]
    action = pending(large.request_delete("g", "s1", **of("t")))
    assert sorted(action["nodes"]) == ["d1", "s1"]


def test_more_derived_nodes_take_no_more_reads_of_the_store(monkeypatch):
    def reads(count):
        runtime, calls = stocked(node("a")), []
        read = runtime.store.read
        monkeypatch.setattr(runtime.store, "read", lambda *args: calls.append(1) or read(*args))
        runtime.import_graph(many_derived(count), "g")
        return len(calls)

    assert reads(120) == reads(60)


def test_lineage_adds_little_to_the_memory_that_an_import_takes(tmp_path, monkeypatch):
    def peak(nodes, name):
        (file := tmp_path / "nodes.jsonl").write_text("\n".join(map(json.dumps, nodes)))
        with Runtime(store=SqliteStore(tmp_path / name)) as runtime:
            tracemalloc.start()
            runtime.import_graph(file, "g")
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return most

    monkeypatch.setattr("phase_memory.formats.input.CHUNK_BYTES", 1 << 14)
    monkeypatch.setenv("PHASE_MEMORY_THREADS", "1")
    plain = [node(f"n{at}", labels=[f"w{at % 40}"]) for at in range(1500)]
    chains = [n | {"derived_from": [f"n{at - 1}"] if at % 20 else []} for at, n in enumerate(plain)]
    Runtime().import_graph(chains, "g")  # fills the caches, whose size is fixed
    assert (peak(chains, "chains.db") - peak(plain, "plain.db")) / len(plain) < 1300


def test_what_derives_from_deleted_text_waits_however_far_apart_they_stand(monkeypatch):
    monkeypatch.setattr(write, "_CHECKED_TOGETHER", 2)
    runtime = stocked(node("gone", "Likes tea"))
    carry_out(runtime, runtime.request_delete("g", "gone"))
    others = [node(f"n{at}", f"Note {at}") for at in range(3)]
    nodes = [node("back", "Likes tea"), *others, node("child", "Drinks", derived_from=["back"])]
    assert pending(runtime.import_graph(nodes, "g"))["nodes"] == ["back", "child"]


@pytest.mark.parametrize(
    "line", [b'\xef\xbb\xbf{"id":"b","text":"x"}', rb'{"id":"b","text":"x\uD83D"}']
)
def test_a_line_that_needs_mending_is_stored_mended(line):
    (runtime := Runtime()).import_graph(io.BytesIO(b'{"id":"a","text":"y"}\n' + line), "g")
    stored = [orjson.loads(row.body)["text"] for row in runtime.store.read(["node"], "g", None)]
    assert stored == ["y", "x\ufffd" if b"D83D" in line else "x"]


def test_a_kind_that_is_scrubbed_on_the_way_in_is_nowhere_in_the_store():
    nodes = node("a", kind=EMAIL), node("b", kind=EMAIL, derived_from=["a"])
    assert EMAIL not in repr(rows(stocked(*nodes, writes={"scrub": True})))


@pytest.mark.parametrize("batch", [1, 100])
def test_a_long_chain_stays_small_and_is_withheld_with_its_first_source(batch):
    chain = [node(f"s{at}", labels=[f"w{at}"], derived_from=[f"s{at - 1}"]) for at in range(1, 100)]
    runtime = stocked(node("s0", labels=["first"]))
    for start in range(0, len(chain), batch):
        runtime.import_graph(chain[start : start + batch], "g")
    denying = {"policy_context": {"denied_labels": ["first"]}}
    assert (len(recalled(runtime)), recalled(runtime, **denying)) == (100, [])
    stored = runtime.export_graph("g", raw=True).data["nodes"]
    assert [len(each["source_classes"][f"s{at}"]) for at, each in enumerate(stored[1:33])] == [
        *range(1, 33)
    ]
    assert not any("source_classes" in each for each in stored[33:])
    for each in stored[1:]:
        assert runtime.plan_activation([each], **denying).data["selected"] == []
