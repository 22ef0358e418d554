"""Damage to one record costs no other, releases nothing, and is named, on every path."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pytest

from phase_memory import InvalidInput, MemoryGraph, Runtime
from phase_memory.formats import input
from support import EMAIL, activate, jsonl, node

CUT = "\ud83d"


def as_lines(records):
    return io.BytesIO("".join(json.dumps(each) + "\n" for each in records).encode())


def as_array(records):
    return io.BytesIO(json.dumps(records, indent=1).encode())


def as_graph(records):
    edges = [each for each in records if "target" in each or "to" in each]
    nodes = [each for each in records if each not in edges]
    return io.BytesIO(json.dumps({"nodes": nodes, "edges": edges}).encode())


def returned(source, **options):
    envelope = Runtime().redact(source, **options)
    return envelope.data["nodes"] + envelope.data["edges"], envelope


def written(source, **options):
    envelope = Runtime().redact(source, output := io.BytesIO(), **options)
    return [json.loads(line) for line in output.getvalue().splitlines()], envelope


def imported(source, **options):
    envelope = (runtime := Runtime()).import_graph(source, "g", **options)
    data = runtime.export_graph("g").data
    return data["nodes"] + data["edges"], envelope


def recalled(source):
    envelope = activate(source)
    return envelope.data["selected"] + envelope.data["edges"], envelope


def places(envelope, code):
    return [each["place"] for each in envelope.diagnostics if each["code"] == code]


def texts(records):
    return [each["text"] for each in records if each.get("text", "[REDACTED]") != "[REDACTED]"]


FORMS = [list, as_lines, as_array, as_graph]
every_form = pytest.mark.parametrize("form", [*FORMS, MemoryGraph])
every_path = pytest.mark.parametrize("run", [returned, written, imported, recalled])
skipping_paths = pytest.mark.parametrize("run", [returned, written, imported])


@every_form
@every_path
def test_half_a_character_in_content_is_replaced_and_named(form, run):
    records = [
        node("a", f"\ude00 😀 \\ud83d {EMAIL} {CUT}x{CUT}", kind=CUT, metadata={CUT: [CUT]}),
        node("b", "whole 😀"),
        {"source": "a", "target": "b", "kind": f"likes {CUT}"},
    ]
    (first, second, edge), envelope = run(form(records))
    assert first["text"] == "\ufffd 😀 \\ud83d [REDACTED:email] \ufffdx\ufffd"
    assert (first["kind"], first["metadata"]) == ("\ufffd", {"\ufffd": ["\ufffd"]})
    assert (second["text"], edge["kind"]) == ("whole 😀", "likes \ufffd")
    assert len(places(envelope, "mended_text")) == 2
    assert envelope.data["scrubbed"] == ({} if run is imported else {"email": 1})


@every_form
@every_path
@pytest.mark.parametrize(
    "damage",
    [
        {"id": f"a{CUT}"},
        {"labels": [f"restri{CUT}"]},
        {"metadata": {"tenant": CUT}},
    ],
    ids=ascii,
)
def test_a_record_cut_in_its_id_or_policy_is_left_out_with_its_edges(form, run, damage):
    edge = {"source": "a", "target": "b", "kind": "hidden"}
    records, envelope = run(form([node("a", "hidden") | damage, node("b", "open"), edge]))
    assert texts(records) == ["open"]
    assert places(envelope, "skipped_line")
    assert "hidden" not in str([records, envelope.to_dict()])


@every_form
@every_path
def test_mending_a_key_lifts_no_restriction(form, run):
    records, _ = run(form([node("a", "hidden", **{f"secret{CUT}": True}), node("b", CUT)]))
    assert texts(records) == ["\ufffd"]


@every_form
@every_path
def test_what_the_mcp_server_passes_over_stops_nothing(form, run):
    records = [
        {"type": "_aim", "source": "a fork"},
        {"type": "entity", "name": f"Trip {CUT}", "entityType": "t", "observations": [CUT]},
        {"type": "note", "body": "hidden"},
        {},
        {"type": "entity", "name": "", "entityType": "t", "observations": ["nameless"]},
        {"type": "relation", "from": "", "to": f"Trip {CUT}", "relationType": ""},
    ]
    found, envelope = run(form(records))
    assert len(found) == 3
    assert len(places(envelope, "skipped_line")) == 3
    assert not places(envelope, "dangling_edge")
    assert "hidden" not in str([found, envelope.to_dict()])


@every_path
@pytest.mark.parametrize("data", [b"{}", b"{}\n", b"{\n}\n", b'{"type": "_aim"}\n'])
def test_a_file_with_no_memory_yet_is_an_empty_one(run, data):
    records, envelope = run(io.BytesIO(data))
    assert (records, len(places(envelope, "skipped_line"))) == ([], 1)


@every_path
def test_a_type_excuses_a_missing_text_only_in_an_mcp_file(run):
    with pytest.raises(InvalidInput, match="line 2: field 'text': is missing"):
        run(as_lines([node("a"), {"type": "fact", "body": "unmapped"}]))


INNER = '{"role": "user", "content": "hidden"}'
HEAD = '{"id": "a", "secret": true, "text": "outer"'
BROKEN = {
    "a list": f'{HEAD}, "messages": [\n{INNER}\n]}}',
    "a value": f'{HEAD}, "message":\n\n{INNER}\n}}',
    "several": f'{HEAD}, "messages": [\n{INNER},\n{INNER}\n,\n{INNER}\n]}}',
    "no commas": f'{HEAD}, "messages": [\n{INNER}\n{INNER}\n{INNER}\n]}}',
    "nested": f'{HEAD}, "a": [\n{{"b": [\n{INNER}\n]}}\n{INNER}\n{INNER}\n]}}',
    "brackets in a text": f'{HEAD}, "a": "]}}", "b": [\n{INNER}\n{INNER}\n]}}',
    "raw line breaks": f'{HEAD}, "log": "it said\n{INNER}\n{INNER}\nand ended"}}',
    "a comment": f'{HEAD}, "messages": [ // ]}}\n# first\n{INNER}',
    "never closed": f'{HEAD}, "messages": [\n{INNER}',
    "never closed, indented": f'{HEAD}, "messages": [\n  {INNER}\n  {INNER}',
    "no start": f'{INNER}\n], "secret": true}}',
    "closed early": f'{INNER}\n, "secret": true}}',
    "pretty": f'{{\n "secret": true,\n "messages": [\n  {INNER}\n ]\n}}',
}


@skipping_paths
@pytest.mark.parametrize("chunk_bytes", [60, 1 << 20])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
def test_no_piece_of_a_broken_record_becomes_a_node(
    monkeypatch, run, chunk_bytes, line_end, broken
):
    monkeypatch.setattr(input, "CHUNK_BYTES", chunk_bytes)
    before, after = jsonl([node("x", "1"), node("y", "2")]), jsonl([node("z", "3")])
    data = before + (broken + "\n").replace("\n", line_end).encode() + after
    records, envelope = run(io.BytesIO(data), skip_invalid=True)
    assert texts(records) == ["1", "2", "3"]
    assert envelope.data["skipped"] == len([*filter(None, broken.splitlines())])


@skipping_paths
@pytest.mark.parametrize(
    "cut",
    [HEAD, HEAD[:-3], HEAD + ",", HEAD + ', "v": [0.1, 0.', "not JSON", "\0\0\0", INNER + ","],
)
def test_a_line_that_was_cut_short_costs_no_other(run, cut):
    lines = [json.dumps(node(id, id)) for id in "wxyz"]
    data = "\n".join([*lines[:2], cut, lines[2], cut, lines[3]]).encode()
    records, envelope = run(io.BytesIO(data), skip_invalid=True)
    assert (texts(records), envelope.data["skipped"]) == ([*"wxyz"], 2)


def archived(kind):
    data, archive = b"\n" + jsonl([node("a"), node("b")]), io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as file:
            file.writestr("memory.jsonl", data)
    else:
        with tarfile.open(fileobj=archive, mode="w") as file:
            (member := tarfile.TarInfo("memory.jsonl")).size = len(data)
            file.addfile(member, io.BytesIO(data))
    return archive.getvalue()


GOOD = jsonl([node("a"), node("b")])
UNREADABLE = {
    "gzip": (gzip.compress(GOOD), "is compressed"),
    "bzip2": (bz2.compress(GOOD), "is compressed"),
    "xz": (lzma.compress(GOOD), "is compressed"),
    "zip": (archived("zip"), "is compressed"),
    "tar": (archived("tar"), "is not UTF-8"),
    "SQLite": (b"SQLite format 3\0\n" + GOOD, "is not UTF-8"),
    "UTF-16": (GOOD.decode().encode("utf-16"), "is not UTF-8"),
    "UTF-16 without a BOM": (GOOD.decode().encode("utf-16-le"), "is not UTF-8"),
    "CSV": (b"id,text\na,one\n", "no record of this input"),
    "no texts": (b'{"body": "a"}\n{}\n', "no record of this input"),
    "an array of them": (b'[{"body": "a"}]', "no record of this input"),
}


@pytest.mark.parametrize(("data", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_is_refused_and_the_earlier_output_stays(tmp_path, data, message):
    (output := tmp_path / "out.jsonl").write_bytes(GOOD)
    with pytest.raises(InvalidInput, match=message):
        Runtime().redact(io.BytesIO(data), output, skip_invalid=True)
    assert output.read_bytes() == GOOD
    for run in (returned, imported):
        with pytest.raises(InvalidInput, match=message):
            run(io.BytesIO(data), skip_invalid=True)


@skipping_paths
@pytest.mark.parametrize("form", FORMS)
def test_skipping_gives_one_answer_for_every_form(form, run):
    records = [
        node("bad", "hidden", secret="maybe"),
        {"text": "hidden", "secret": True},
        {"text": "open"},
        node("of 2", "hidden", derived_from=[2]),
        node("of 3", "derived", derived_from=[3]),
        node("of bad", "hidden", derived_from=["bad"], source_classes={"bad": {}}),
        {"source": "of 3", "target": "bad", "kind": "hidden"},
        {"source": "of 3", "target": [], "kind": "hidden"},
        {"source": "of 3", "target": 3, "kind": "kept"},
    ]
    found, envelope = run(form(records), skip_invalid=True)
    assert (texts(found), found[-1]["kind"]) == (["open", "derived"], "kept")
    assert "hidden" not in str([found, envelope.to_dict()])
    skipped = 4 if run is imported else 2
    assert (envelope.data["skipped"], len(places(envelope, "skipped_line"))) == (skipped, skipped)


@skipping_paths
def test_a_value_that_is_not_json_can_be_skipped(run):
    found, envelope = run([node("a", extra=b"x"), 7, node("b", "open")], skip_invalid=True)
    assert (texts(found), places(envelope, "skipped_line")) == (["open"], ["nodes[0]", "nodes[1]"])


@every_path
@pytest.mark.parametrize(
    "section",
    [
        {"episodes": [{"content": "hidden"}]},
        {"claims": [{"says": "hidden"}]},
        {"notes": ["It is hidden"]},
        {"memories": {"m1": "hidden"}},
        {"archive": {"m1": {"text": "hidden"}}},
        {"persona": {"content": "hidden"}},
        {"metadata": {"older": {"facts": ["hidden"]}}},
    ],
    ids=str,
)
def test_memories_beside_the_nodes_are_refused_by_name(run, section):
    graph = {"nodes": [node("a")], **section}
    for source in (graph, as_array(graph), as_lines([graph])):
        with pytest.raises(InvalidInput, match=f"field '{next(iter(section))}'") as raised:
            run(source)
        assert "hidden" not in str(raised.value)


@every_path
def test_a_description_of_the_graph_is_no_reason_to_refuse_it(run):
    about = {"summary": "An export", "authors": [{"name": "A"}], "counts": {"nodes": 1}}
    graph = {"nodes": [node("a", "open")], "metadata": about, "facts": [], "view": {"zoom": 2}}
    records, envelope = run(as_array(graph | {"version": 2, "tags": ["two words"]}))
    assert texts(records) == ["open"]
    assert [(each["code"], each["field"]) for each in envelope.diagnostics] == [
        ("unread_section", "view")
    ]
