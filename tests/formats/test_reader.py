import enum
import gzip
import io
import json
from collections import OrderedDict
from datetime import UTC, datetime

import pytest

from phase_memory import ConfigError, InvalidInput, MemoryGraph, Runtime
from phase_memory.model.limits import MAX_DEPTH, MAX_LINE_BYTES
from support import EMAIL, activate, denials, jsonl, node, redact_bytes, selected_ids

MARK = "zqxmarkzqx"


@pytest.mark.parametrize(
    "restriction",
    [
        {"labels": "Restricted"},
        {"labels": "internal, restricted"},
        {"labels": ["a;RESTRICTED"]},
        {"labels": "['restricted']"},
        {"labels": [" restricted\u200b", None]},
        {"labels": ["STRASSE"]},
        {"labels": ["ｒｅｓｔｒｉｃｔｅｄ，ｘ\0"]},
        {"labels": ["cafe\u0301"]},
        {"labels": "['pii' 'restricted']"},
        {"labels": "('restricted',)"},
        {"labels": "pii\trestricted"},
        {"labels": json.dumps(["café"])},
        {"labels": ["owner:[REDACTED:email]"]},
        {"labels.0": "pii", "labels[1]": "restricted"},
        {"labels.999": "restricted"},
        {"metadata": {"Labels 40": "restricted"}},
        *({"labels": f"pii{end}restricted"} for end in "\r\v\x85\u2028"),
        *({"labels": [f"restri{unseen}cted"]} for unseen in "\ufe0f\u034f\u180e\U000e0020"),
        *(
            {"labels": each}
            for each in ("RESTRİCTED", "restrıcted", "`restricted`", "«restricted»")
        ),
        {"labels": ["#restricted"]},
        {"labels": '\\"restricted\\"'},
        {"labels": json.dumps(json.dumps(["café"]))},
        {"derived_from.0": "unknown", "derived_from.1": None},
        {"derived_from": [], "metadata.derivedFrom[12]": "unknown"},
        {"metadata": json.dumps('[ {"secret": true} ]')},
        {"metadata": [{"Key": "labels", "Value": "restricted"}]},
        {"Labels": ["restricted"]},
        {" LABELS ": ["restricted"]},
        {"label": "restricted", "labels": ["other"]},
        {"metadata": {"labels": ["restricted"]}, "labels": None},
        {"metadata": {"labels": ["restricted"]}, "labels": ["Restricted"]},
        {"Metadata": {"policy": {"labels": ["restricted"]}}},
        {"metadata": '{"labels": ["restricted"]}'},
        {"metadata.labels": ["restricted"]},
        {"policy": [{"secret": True}]},
        {"secret": "true"},
        {"secret": "Yes"},
        {"isSecret": 1},
        {"trustZone": "web"},
        {"trust-zone": "web"},
        {"reauthorisation": "manager"},
        {"tenantId": "acme"},
        {"metadata": {"userId": 42}},
        {"derivedFrom": ["unknown"]},
    ],
    ids=json.dumps,
)
def test_no_spelling_of_a_restriction_lets_a_node_through(restriction):
    nodes, context = [node("n", MARK, **restriction)], {"denied_labels": "restricted,straße,café"}
    assert selected_ids(activate(nodes, **context)) == []
    assert MARK.encode() not in redact_bytes(jsonl(nodes), **context)[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            '{"text": "M", "labels": ["a"], "Labels": ["b"]}',
            "field 'Labels': disagrees with 'labels'",
        ),
        ('{"text": "M", "secret": false, "policy": {"secret": true}}', "field 'policy.secret'"),
        ('{"text": "M", "secret": "M"}', "field 'secret': must be true or false"),
        ('{"text": "M", "labels": [{"M": 1}]}', "field 'labels': must be a string, not dict"),
        ('{"text": "M", "tenant": ""}', "field 'tenant': is empty"),
        ('{"text": "M", "score": "M"}', "field 'score': must be a finite number"),
        ('{"text": "M", "score": 1e999}', "field 'score': must be a finite number"),
        ('{"text": "M", "phase": "M"}', "field 'phase': must be one of"),
        ('{"text": "M", "expires_at": "01/02/2027"}', "field 'expires_at': must be an RFC 3339"),
        (
            '{"text": "M", "metadata": "{\'secret\': True}"}',
            "field 'metadata': looks like an object",
        ),
        ('{"text": "M", "source_classes": {"a": "M"}}', "field 'source_classes'"),
        ('{"text": ["M"]}', "field 'text': must be a string, not list"),
        ('{"body": "M"}', "field 'text': is missing"),
        ('{"text": "M", "x": {"M": 1, "M": 2}}', "repeats a key"),
        ('{"text": "M', "is not valid JSON"),
        ('{"text": "M", "x": NaN}', "is not valid JSON"),
        ('{"text": "M", "labels": "\\u001b[1mx"}', "field 'labels': holds a control character"),
        ('{"text": "M", "nodes": [{"text": "M"}]}', "field 'nodes': is a graph inside a node"),
        ('"M"', "must be an object, not str"),
        ('{"text": "M", "x": ' + "[" * MAX_DEPTH + "]" * MAX_DEPTH + "}", "is nested deeper"),
        ('{"text": "M", "x": ' + "[" * 100_000, "is nested deeper"),
        ('{"text": "M' + " " * MAX_LINE_BYTES + '"}', "is longer than 16 MiB"),
    ],
    ids=lambda value: value[:60],
)
def test_a_bad_record_is_named_by_line_and_field_and_never_quoted(line, message):
    data = b'{"text": "fine"}\n\n' + line.replace("M", MARK).encode() + b'\n{"text": 5}'
    for run in (redact_bytes, lambda data: activate(io.BytesIO(data))):
        with pytest.raises(InvalidInput) as raised:
            run(data)
        assert str(raised.value).startswith(f"<stream>, line 3: {message}")
        assert MARK not in repr((raised.value, raised.value.__context__))


def test_a_label_keeps_the_signs_that_tell_it_from_another():
    nodes = [node(label, labels=[label]) for label in ("c", "c#", "#c", ".c", "labels1")]
    assert selected_ids(activate(nodes, denied_labels=["c"])) == ["c#", ".c", "labels1"]


def test_flattened_sources_hold_in_a_store():
    runtime = Runtime()
    flat = {"derived_from.0": "open", "derived_from.1": "closed"}
    runtime.import_graph([node("open"), node("closed", secret=True), node("n", **flat)], "g")
    assert denials(activate("g", runtime)) == {"closed": ["secret"], "n": ["denied_source"]}


def test_flattened_sources_beside_a_mapped_field_hold_in_a_store():
    runtime, flat = Runtime(fields={"text": "payload.body"}), {"derived_from.0": "closed"}
    payloads = {"closed": {"secret": True}, "imported": flat, "edited": {}}
    nodes = [{"id": id, "payload": {"body": "x", **more}} for id, more in payloads.items()]
    runtime.import_graph(nodes, "g")
    runtime.refresh("g", "edited", fields={"payload": {"body": "y", **flat}}, approval_marker="m")
    assert selected_ids(activate("g", runtime)) == []


def test_a_bad_record_in_minified_json_is_named_by_its_position():
    data = json.dumps({"nodes": [node("a"), node("b", 5), node("c")]}).encode()
    with pytest.raises(InvalidInput, match=r"line 1, nodes\[1\]: field 'text'"):
        activate(io.BytesIO(data))


NODES = [node("a", "記憶", score=2), node("b", labels=["x"]), node("c", kind="fact")]
SAVED = {
    "BOM and CRLF": b"\xef\xbb\xbf" + jsonl(NODES).replace(b"\n", b"\r\n"),
    "blank lines": b"\n \n" + jsonl(NODES).replace(b"\n", b"\n\t\n").rstrip(),
    "joined files": b"".join(b"\xef\xbb\xbf" + jsonl([each]) for each in NODES),
    "array": json.dumps(NODES).encode(),
    "indented array": b"\xef\xbb\xbf" + json.dumps(NODES, indent=2).encode(),
    "graph": json.dumps({"id": "g", "nodes": NODES}).encode(),
    "graph with a text": json.dumps({"content": "an export", "nodes": NODES}).encode(),
    "indented graph": json.dumps({"Nodes": NODES, "edges": None}, indent="\t").encode(),
    "a node a line": b'{"nodes": [\n' + jsonl(NODES).rstrip().replace(b"\n", b",\n") + b"]}",
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    envelope = activate(io.BytesIO(data), denied_labels=["x"])
    assert envelope.data["selected"] == [NODES[0], NODES[2]]
    assert denials(envelope) == {"b": ["denied_label"]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (jsonl(NODES).decode().encode("utf-16"), "line 1: is not UTF-8"),
        ('{"text": "a"}\n{"text": "café"}'.encode("cp1252"), "line 2: is not UTF-8"),
        (b'{"text": "a"\n{"text": "b"}', "line 1: is not valid JSON"),
        (b'{\n"edges": [],\n"nodes": [\n{"text": "[a"},\n\n{"text": 1}]}', "line 6: field 'text'"),
        (b'{"nodes": [],\n"edges": [\n{"source": "a"}]}', "line 3: field 'target'"),
        (b"```json\n[]\n```", "line 1: .* remove the Markdown fence"),
        (b'{"text": "a"}\r{"text": "b"}', "line 1: .* LF or CRLF"),
        (b'[\n{"text": "a",\n"score": NaN}]', "line 3: .* write null"),
        (b'{\n"text": "a"\n}\n{\n"text": "b"\n}', "line 4: .*jq -c"),
        (gzip.compress(b"[]"), "line 1: is compressed"),
        (b'{"tenant": "acme", "nodes": []}', "field 'tenant': restricts nothing"),
        (b'{\n"edges": []}', "field 'nodes': is missing"),
        (
            jsonl([node("a"), node("b"), node("a")]),
            "line 3: field 'id': is the same as at .* line 1",
        ),
    ],
)
def test_a_bad_file_gets_its_cause(data, message):
    with pytest.raises(InvalidInput, match=message):
        activate(io.BytesIO(data))


def test_other_names_for_text_and_missing_ids_are_filled_in():
    nodes = [{"memory": "m", "Kind": "fact"}, {"id": 7, "content": "c"}, {"_id": {}, **node("x")}]
    selected = activate(nodes).data["selected"]
    assert [(each["id"], each["text"]) for each in selected[:2]] == [("1", "m"), ("7", "c")]
    assert (selected[0]["kind"], selected[2]["id"]) == ("fact", "x")


def test_python_values_become_json_so_that_none_hides_from_the_scrubber():
    contact = enum.Enum("Contact", {"DANA": EMAIL})
    given = {"at": datetime(2027, 1, 1, tzinfo=UTC), 5: (EMAIL,), "who": {contact.DANA}}
    (selected,) = activate([OrderedDict(node("n", labels=("a",), metadata=given))]).data["selected"]
    hidden = ["[REDACTED:email]"]
    assert selected["metadata"] == {"at": "2027-01-01T00:00:00+00:00", "5": hidden, "who": hidden}


def test_a_value_that_cannot_be_scrubbed_is_an_error():
    cycle = []
    cycle.append(cycle)
    bad = {"type bytes": b"x", "nested deeper": cycle, "too long": 10**5000}
    for message, value in bad.items():
        with pytest.raises(InvalidInput, match=rf"nodes\[1\]: .*{message}"):
            activate([node("a"), node("b", extra=value)])


def test_fields_map_another_layout_and_a_path_that_matches_nothing_is_reported():
    fields = {"text": "body.value", "labels": "metadata.tags", "tenant": "owner"}
    runtime = Runtime(fields=fields)
    nodes = [
        {"id": "a", "body": {"value": "open"}},
        {"id": "b", "body": {"value": MARK}, "metadata": {"tags": ["x"]}},
        {"id": "c", "body": {"value": MARK}, "labels": ["x"]},
        {"id": "d", "body": {"value": MARK, "labels": ["x"]}},
    ]
    for graph in (nodes, MemoryGraph(nodes, fields={"text": "body.value"})):
        envelope = activate(graph, runtime, denied_labels=["x"])
        assert [each["text"] for each in envelope.data["selected"]] == ["open"]
        assert envelope.diagnostics[-1]["field"] == "tenant"
    output, envelope = redact_bytes(jsonl(nodes), runtime, denied_labels=["x"])
    assert MARK.encode() not in output
    assert [each["field"] for each in envelope.diagnostics] == ["tenant"]


@pytest.mark.parametrize(
    "fields", [{"lables": "tags"}, {"id": "user_id"}, {"labels": "a..b"}, {"labels": ["a"]}]
)
def test_a_mapping_that_could_lose_a_restriction_is_refused(fields):
    with pytest.raises(ConfigError, match=r"\[fields\]"):
        Runtime(fields=fields)


def test_a_withheld_mcp_entity_takes_its_name_and_its_relations_with_it():
    records = [
        {"type": "entity", "name": "Ada", "entityType": "person", "observations": ["likes tea"]},
        {"type": "entity", "name": MARK, "entityType": "deal", "observations": [], "secret": True},
        {"type": "relation", "from": "Ada", "to": MARK, "relationType": "leads"},
    ]
    output, _ = redact_bytes(jsonl(records))
    envelope = activate({"entities": records[:2], "relations": records[2:]})
    assert [each["text"] for each in envelope.data["selected"]] == ["Ada\n- likes tea"]
    assert len(output.splitlines()) == 2
    assert MARK not in output.decode() + json.dumps(envelope.to_dict())
