"""An import can leave out bad lines, and then stores nothing that may stem from one."""

import io
import json

import pytest

from commands import run
from phase_memory import Denied, InvalidInput, Runtime
from phase_memory.formats import input
from phase_memory.testing import RecordingSink
from stores import EVERYONE, backup, of, recalled, refusal, rows, stocked
from support import jsonl, node

BAD = node("bad", "hidden", secret="maybe")
FAMILY = [
    node("good"),
    BAD,
    node("grandchild", "hidden", derived_from=["child"]),
    node("child", "hidden", derived_from=["good", "bad"], source_classes={"bad": {}}),
    node("sibling", derived_from=["good"]),
    {"source": "good", "target": "bad", "kind": "hidden"},
    {"source": "grandchild", "target": "good", "kind": "hidden"},
    {"source": "good", "target": "sibling", "kind": "hidden", "derived_from": ["child"]},
    {"source": "good", "target": "sibling"},
]


def skipping(runtime, data, **caller):
    stream = io.BytesIO(data if isinstance(data, bytes) else jsonl(data))
    return runtime.import_graph(stream, "g", skip_invalid=True, **caller)


def lines_named(envelope):
    notices = [each for each in envelope.diagnostics if each["code"] == "skipped_line"]
    return [int(each["place"].split()[-1]) for each in notices]


@pytest.mark.parametrize("chunk_bytes", [1, 150, 1 << 20])
def test_a_bad_line_is_left_out_with_all_that_refers_to_it(monkeypatch, chunk_bytes):
    monkeypatch.setattr(input, "CHUNK_BYTES", chunk_bytes)
    runtime = Runtime(sinks=[sink := RecordingSink()])
    envelope = skipping(runtime, jsonl(FAMILY) + b'\n[1]\n{"text": "hidden\xff"}\n{"text": "hidden')
    assert [envelope.data[each] for each in ("added", "edges_added", "skipped")] == [2, 1, 9]
    assert lines_named(envelope) == [2, 3, 4, 6, 7, 8, 11, 12, 13]
    assert "secret" in envelope.diagnostics[0]["message"]
    assert json.loads(sink.events[-1].line)["details"]["skipped"] == 9
    assert "hidden" not in str([rows(runtime, "case"), envelope.to_dict(), sink.events[-1].line])
    assert recalled(runtime) == ["good", "sibling"]


def test_a_bad_edge_of_a_document_is_left_out_and_named_in_its_turn():
    edges = [{"source": "a", "target": "b"}, {}, {"source": "b", "target": "a"}]
    graph = {"nodes": [node("a"), BAD, node("b")], "edges": edges}
    envelope = Runtime().import_graph(graph, "g", skip_invalid=True)
    assert [envelope.data[each] for each in ("added", "edges_added", "skipped")] == [2, 2, 2]
    notices = Runtime().redact(graph, skip_invalid=True).diagnostics
    assert [each["place"] for each in notices] == ["nodes[1]", "edges[1]"]


def test_the_mended_file_adds_the_rest():
    mended = [each | {"secret": True} if each is BAD else each for each in FAMILY]
    skipping(runtime := Runtime(), FAMILY)
    data = skipping(runtime, mended).data
    assert (data["skipped"], data["unchanged"], data["pending"]) == (0, 2, [])
    skipping(at_once := Runtime(), mended)
    assert backup(runtime) == backup(at_once)
    assert runtime.export_graph("g", raw=True).data["edges_kept"] == 4


def test_a_stored_node_does_not_stand_in_for_a_line_that_cannot_be_read():
    runtime, child = stocked(node("source")), jsonl([node("child", derived_from=["source"])])
    assert skipping(runtime, b'{"id": "source", "secret": tru\n' + child).data["skipped"] == 2
    assert skipping(runtime, child).data["added"] == 1


def test_a_namesake_does_not_stand_in_for_a_bad_line():
    records = [node("bad"), BAD | {"tenant": "t"}, node("child", tenant="t", derived_from=["bad"])]
    assert lines_named(skipping(Runtime(), records, **EVERYONE)) == [1, 2, 3]
    records = [node("a", tenant="u"), node("child", tenant="t", derived_from=["a"]), {}]
    assert lines_named(skipping(Runtime(), records, **EVERYONE)) == [2, 3]


def test_rows_and_lines_keep_their_numbers():
    records = [{}, {"text": "hidden", "secret": True}, {"text": "open"}]
    skipping(runtime := Runtime(), [*records, node("child", derived_from=[2])])
    assert runtime.explain_node("g", "child").data["reasons"] == ["denied_source"]
    assert sorted(backup(runtime))[:2] == ["2", "child"]
    with pytest.raises(Denied, match="line 5: this record's tenant"):
        skipping(runtime, b"{}\n" + jsonl([node("a")]) + b"\n\n" + jsonl([node("b", tenant="t")]))


def test_repeated_ids_and_redacted_records_are_bad_lines():
    (redacted,) = Runtime().redact([node("r", secret=True)]).data["nodes"]
    records = [node("a"), redacted, node("a", tenant="t", secret=True), node("b")]
    assert lines_named(skipping(runtime := Runtime(), records, **of("t"))) == [1, 2, 3]
    assert recalled(runtime, **of("t")) == ["b"]


def test_a_relation_goes_with_its_entity():
    entities = [{"name": name, "entityType": "person", "observations": []} for name in "ABC"]
    entities[1]["observations"] = [{}]
    relations = [{"from": "A", "to": name, "relationType": "knows"} for name in "BC"]
    envelope = skipping(Runtime(), entities + relations)
    assert (lines_named(envelope), envelope.data["edges_added"]) == ([2, 4], 1)
    namesake = entities[2] | {"secret": "maybe"}
    assert lines_named(skipping(Runtime(), [*entities[::2], namesake, relations[1]])) == [2, 3, 4]


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    "first",
    [
        b'{"name": "F\\u00e9", "observations": ["one"], "secret": "maybe"}\n',
        b'{"name": "F\\u00e9", "observations": ["on\n',
        b'{"name": "F\\u00e9", "observations": ["one"], "derived_from": ["absent"]}\n',
    ],
)
def test_an_entity_does_not_take_the_place_of_a_skipped_namesake(monkeypatch, chunk_bytes, first):
    monkeypatch.setattr(input, "CHUNK_BYTES", chunk_bytes)
    one, two = ({"name": "Fé", "observations": [each]} for each in ("one", "two"))
    before = backup(runtime := stocked(node("a"), one, two))
    relation = {"from": "Fé", "to": "Fé", "relationType": "is"}
    envelope = skipping(runtime, jsonl([node("a")]) + first + jsonl([two, relation]) + b"{}")
    assert (lines_named(envelope), backup(runtime)) == ([2, 3, 4, 5], before)


@pytest.mark.parametrize(
    "twin", [b'{"id": 7, "text": "", "secret": "?"}', b'{"id": 7, "secret": t']
)
def test_a_node_is_left_out_if_a_bad_line_may_restrict_it(twin):
    assert lines_named(skipping(Runtime(), jsonl([node("7"), node("8")]) + twin)) == [1, 3]


def test_another_tenants_record_still_stops_the_import():
    assert refusal(skipping, Runtime(), [BAD, node("a", tenant="u")], **of("t")) == "out_of_scope"


def test_a_node_that_gets_the_callers_tenant_cannot_replace_its_namesake_unnoticed():
    with pytest.raises(InvalidInput, match=r"nodes\[1\]: has the same id.*nodes\[0\]"):
        Runtime().import_graph([node("a", tenant="t", secret=True), node("a")], "g", **of("t"))


def test_the_command_counts_and_names_the_lines(tmp_path):
    run("init", cwd=tmp_path)
    (tmp_path / "in.jsonl").write_bytes(jsonl(FAMILY))
    assert run("import", "in.jsonl", "--graph", "g", cwd=tmp_path).returncode == 2
    done = run("import", "in.jsonl", "--graph", "g", "--skip-invalid", cwd=tmp_path)
    assert done.stdout == "Graph g: 2 added, 1 edges added, 6 lines skipped.\n"
    assert "in.jsonl, line 2" in done.stderr
