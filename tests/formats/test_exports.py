"""Other systems' exports, tables and Markdown, as they are."""

import io
import json
import re
import tomllib

import pytest

from phase_memory import InvalidInput, MemoryGraph, Runtime
from phase_memory.integrations.markdown import MarkdownBackend
from support import EMAIL, activate, jsonl

CLEAN = "Mail [REDACTED:email]"
MAIL = f"Mail {EMAIL}"


def pretty(value):
    return io.BytesIO(json.dumps(value, indent=1).encode())


def one_line(value):
    return io.BytesIO(json.dumps(value).encode())


def texts(graph, runtime=None, **context):
    return [each["text"] for each in activate(graph, runtime, **context).data["selected"]]


def notices(graph, code="unread_section"):
    return [each for each in activate(graph).diagnostics if each["code"] == code]


def suggested(graph, runtime=None, **context):
    """The `[fields]` that the error asks for, read as TOML."""
    with pytest.raises(InvalidInput) as raised:
        activate(graph, runtime, **context)
    lines = re.findall(r'\b(?:records|text|tenant) = (?:\[.*?\]|".*?")', str(raised.value))
    assert lines
    assert EMAIL not in str(raised.value)
    return tomllib.loads("\n".join(lines))


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


EXPORTS = {
    "strings": ["Bees", MAIL],
    "memories": {"export_metadata": {"n": 2}, "memories": [{"content": "Bees"}, MAIL]},
    "by id": {"a": {"memory": "Bees"}, EMAIL: {"memory": MAIL}},
    "texts by id": {"memories": {"a": "Bees", "b": MAIL}},
    "Chroma": {
        "ids": ["a", "b", "c"],
        "documents": ["Bees", MAIL, "hidden"],
        "metadatas": [None, {}, {"secret": True}],
        "embeddings": None,
        "included": ["documents", "metadatas"],
    },
    "a Chroma query": {"ids": [["a"], ["b"]], "documents": [["Bees"], [MAIL]]},
    "Letta": {
        "agents": [{"block_ids": ["b"], "messages": [{"role": "user", "content": parts(MAIL)}]}],
        "blocks": [{"id": "b", "label": "human", "value": "Bees"}],
    },
    "older Letta": {
        "core_memory": [{"label": "human", "value": "Bees"}],
        "messages": [{"role": "user", "content": parts(MAIL)}],
    },
    "Zep": {"edges": [{"uuid": "f", "fact": MAIL}], "episodes": [{"uuid": "e", "content": "Bees"}]},
    "chat": [{"content": parts("Bees")}, {"messages": [{"role": "user", "content": MAIL}]}],
}


@pytest.mark.parametrize("form", [pretty, one_line, MemoryGraph, lambda value: value])
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_is_recalled_redacted_and_imported(export, form):
    assert sorted(texts(form(export))) == ["Bees", CLEAN]
    Runtime().redact(form(export), output := io.BytesIO())
    assert not re.search(f"{EMAIL}|hidden", output.getvalue().decode())
    assert b"Bees" in output.getvalue()
    (runtime := Runtime()).import_graph(form(export), "g")
    assert sorted(texts("g", runtime)) == ["Bees", CLEAN]


def test_lines_of_strings_and_a_letta_file_saved_as_a_string():
    assert texts(io.BytesIO(jsonl(["Bees", MAIL]))) == ["Bees", CLEAN]
    assert texts(one_line(json.dumps(EXPORTS["older Letta"]))) == ["Bees", CLEAN]


def test_a_bad_line_among_strings_is_named_and_can_be_skipped():
    lines = b'"one"\n"cut off\n"three"\n'
    with pytest.raises(InvalidInput, match="line 2"):
        Runtime().redact(io.BytesIO(lines), io.BytesIO())
    out = io.BytesIO()
    assert Runtime().redact(io.BytesIO(lines), out, skip_invalid=True).data["skipped"]
    assert [json.loads(line)["text"] for line in out.getvalue().splitlines()] == ["one", "three"]
    assert Runtime().scan(io.BytesIO(lines)).data["counts"]["unreadable"] == 1


def test_a_part_with_no_text_is_named_and_stays_in_the_record():
    call = {"type": "function", "function": {"name": "send", "arguments": MAIL}}
    lines = [
        {"role": "user", "content": [*parts("Look"), {"type": "image_url", "image_url": "x"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "user", "content": [{"type": "tool_result", "content": parts("Sent")}]},
    ]
    selected = activate(io.BytesIO(jsonl(lines))).data["selected"]
    assert [each["text"] for each in selected] == ["Look\n[image_url]", "[function]", "Sent"]
    assert selected[1]["tool_calls"][0]["function"]["arguments"] == CLEAN


@pytest.mark.parametrize(
    "record",
    [
        {"content": [{"text": "hidden", "secret": True}]},
        {"messages": [{"content": "hidden", "metadata": {"labels": ["hr"]}}]},
        {"name": "Ann", "observations": [{"text": "hidden", "tenant": "ann"}]},
    ],
)
def test_a_restriction_on_a_part_is_not_lost(record):
    with pytest.raises(InvalidInput, match=r"line 1: .* restriction of its own"):
        activate(io.BytesIO(jsonl([record, record])))


def test_what_stands_beside_an_observation_is_imported():
    entity = {"name": "Garden", "observations": [{"text": "Ripe", "version": "1"}, "Dry"]}
    (runtime := Runtime()).import_graph(io.BytesIO(jsonl([entity])), "g")
    [node] = runtime.export_graph("g").data["nodes"]
    assert node["text"] == "Garden\n- Ripe\n- Dry"
    assert node["observation_details"] == [{"version": "1"}]


def test_restrictions_around_the_records_hold_for_each():
    export = {"user_id": "ann", "metadata": {"labels": ["hr"]}, "memories": ["Bees"]}
    assert texts(pretty(export), tenant="ann") == ["Bees"]
    assert texts(pretty(export), tenant="bob") == []
    assert texts(pretty(export), tenant="ann", denied_labels=["hr"]) == []
    mapped = Runtime(fields={"labels": "access"})
    assert texts({"access": "hr", "memories": ["Bees"]}, mapped, denied_labels=["hr"]) == []
    with pytest.raises(InvalidInput, match=r"line 4, memories\[0\]: .* disagrees"):
        activate(pretty({"tenant": "ann", "memories": [{"text": "x", "tenant": "bob"}]}))


def test_one_record_under_a_usual_key_is_not_taken_for_texts_by_id():
    export = {"data": {"body": "Bees hum", "user_id": "ann"}}
    runtime = Runtime(fields=suggested(pretty(export)))
    assert texts(pretty(export), runtime, tenant="ann") == ["Bees hum"]
    assert texts(pretty(export), runtime, tenant="bob") == []


def test_lettas_label_is_not_ours_and_the_rest_of_its_file_is_named():
    agent = {"block_ids": ["b"], "tags": ["hr"], "system": "Be brief", "secrets": {"KEY": "x"}}
    export = EXPORTS["Letta"] | {"agents": [agent], "tools": [{"source_code": "pass"}]}
    assert texts(export, denied_labels=["human"]) == ["Bees"]
    assert texts(export, required_labels=["human"]) == []
    assert texts(export, denied_labels=["hr"]) == []
    assert [each["field"] for each in notices(export)] == [
        "agents.system",
        "agents.secrets",
        "tools",
    ]


def graphiti(secret=None):
    ends = {"source_node_uuid": "n1", "target_node_uuid": "n2", "episodes": ["e1", "absent"]}
    sections = {
        "episodes": [
            {"uuid": "e1", "content": "A call"},
            {"uuid": "e2", "content": "A mail", "entity_edges": ["f1"]},
        ],
        "nodes": [
            {"uuid": "n1", "name": "Ines", "labels": ["Person"], "summary": "Leads"},
            {"uuid": "n2", "name": "Budget", "labels": [], "summary": ""},
        ],
        "edges": [
            {"uuid": "f1", "fact": "Owns it", **ends},
            {"uuid": "f2", "fact": "Owned it", "invalid_at": "2020-01-01T00:00:00Z", **ends},
        ],
    }
    return {
        key: [each | {"group_id": "acme", "secret": each["uuid"] == secret} for each in records]
        for key, records in sections.items()
    }


def flat(export):
    return [record for records in export.values() for record in records]


@pytest.mark.parametrize("form", [pretty, flat, lambda it: io.BytesIO(jsonl(flat(it)))])
def test_a_fact_has_its_groups_tenant_and_is_withheld_with_its_sources(form):
    everything = ["A call", "A mail", "Ines: Leads", "Budget", "Owns it"]
    assert texts(form(graphiti()), tenant="acme", denied_labels=["person"]) == everything
    assert texts(form(graphiti()), tenant="globex") == []
    for secret, text in zip(["e1", "e2", "n1", "n2"], everything, strict=False):
        shown = texts(form(graphiti(secret)), tenant="acme")
        assert shown == [each for each in everything if each not in (text, "Owns it")]
    shared = Runtime(fields={"not_tenant": "group_id"})
    assert texts(form(graphiti()), shared, tenant="globex") == everything


def test_a_record_with_a_uuid_keeps_its_labels():
    records = [{"uuid": "a", "name": "Pay", "labels": ["hr"], "body": "It is high"}]
    runtime = Runtime(fields=suggested(records))
    assert texts(records, runtime) == ["It is high"]
    assert texts(records, runtime, denied_labels=["hr"]) == []


UNKNOWN = {
    "a list": {"claims": [{"ref": "0f3a9c", "says": "Bees hum"}]},
    "nested": {"ok": True, "reply": {"hits": [{"doc": {"body": "Bees hum"}}]}},
    "by user": {EMAIL: ["Bees hum"], "bob": []},
    "users' lists": {"ann": {"memories": ["Bees hum"]}, EMAIL: {"memories": []}},
    "beside a known list": {"memories": [], "claims": [{"text": "Bees hum"}]},
    "beside the nodes": {"nodes": [], "claims": [{"text": "Bees hum"}]},
    "no text": [{"id": "a long name of it", "note": "Bees hum"}],
}


@pytest.mark.parametrize("form", [pretty, one_line])
@pytest.mark.parametrize("export", UNKNOWN.values(), ids=UNKNOWN)
def test_the_line_that_an_error_gives_reads_the_file(export, form):
    runtime = Runtime(fields=suggested(form(export)))
    assert texts(form(export), runtime) == ["Bees hum"]


def test_a_key_above_the_records_is_an_owner_in_doubt():
    export = {"ann": ["Bees hum"], "bob": ["Ants march"]}
    fields = suggested(export)
    fields |= suggested(export, Runtime(fields=fields), tenant="ann")
    assert texts(export, Runtime(fields=fields), tenant="ann") == ["Bees hum"]


def test_chromas_lists_must_be_of_one_length():
    with pytest.raises(InvalidInput, match="field 'metadatas': is not as long"):
        activate({"ids": ["a", "b"], "documents": ["x", "y"], "metadatas": [{"secret": True}]})


def saved(folder, name, text):
    (path := folder / name).parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(text.encode())
    return path


TABLE = f'id,Text,labels,tenant,score\na,"Bees,\n""wild""",,,0.9\nb,{MAIL},,ann,\nc,hidden,hr,,\n'


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("Bees;", "Bees,"),
        TABLE.replace(",", "\t").replace("Bees\t", "Bees,"),
        "Memory\nExported,today\n\n" + TABLE + ",,,,\n" + TABLE.split("\n")[0],
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, table):
    path = saved(tmp_path, "m.CSV", table)
    assert texts(path, tenant="ann", denied_labels=["hr"]) == ['Bees,\n"wild"', CLEAN]
    assert texts(path, tenant="bob", denied_labels=["hr"]) == ['Bees,\n"wild"']
    assert len(notices(path)) == 2 * table.startswith("Memory")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('text,secret\n"a\nb",no\nhidden\n', "line 4: has 1 cells"),
        ("text,secret\nhidden, no,yes\n", "line 2: has 3 cells"),
        ('text,secret\na,no\n"hidden,yes\n', "line 3: is not valid CSV"),
        ("text,secret,secret\nhidden,yes,no\n", "line 1: names a column twice"),
        ("text,expires_at\na,47514\n", "line 2: field 'expires_at'"),
        ("text,expires_at\na,03/04/2030\n", "line 2: field 'expires_at'"),
        ("id,type,body\na,text,Bees hum\n", 'line 2: .* text = "body"'),
    ],
)
def test_a_bad_table_gets_its_line(tmp_path, table, message):
    path = saved(tmp_path, "m.csv", table)
    for run in (activate, Runtime().redact, lambda it: Runtime().import_graph(it, "g")):
        with pytest.raises(InvalidInput, match=f"m.csv, {message}"):
            run(path)


def test_a_spreadsheets_numbers_dates_and_totals(tmp_path):
    rows = [
        "text;score;expires_at",
        "low;0,2;31.01.2999",
        "high;0,9;",
        "old;1;Jan 31, 2020",
        ";2,1;",
    ]
    path = saved(tmp_path, "m.csv", "\n".join([*rows, "older;1;1577836800"]))
    assert texts(path) == ["high", "low"]
    assert [each["field"] for each in notices(path)] == ["line 5"]


def test_a_bad_row_can_be_skipped(tmp_path):
    path = saved(tmp_path, "m.csv", "text,secret\nhidden\nBees,no\n")
    data = Runtime().redact(path, skip_invalid=True).data
    assert ([each["text"] for each in data["nodes"]], data["skipped"]) == (["Bees"], 1)


@pytest.mark.parametrize("name", ["m.csv", "m.md"])
def test_json_is_json_under_any_name(tmp_path, name):
    path = saved(tmp_path, name, '{"text": "Bees"}\n{"text": "hidden", "secret": true}\n')
    assert texts(path) == ["Bees"]


NOTES = {
    "ann/tea.md": "---\nid: 7\nphase: beta\nscore: high\n---\ntea",
    "ann/hr/pay.md": "---\nlabels: [hr]\n---\npay",
    "ann/sum.md": "---\nderived_from: [hr/pay.md]\n---\nsum",
    "ann/tagged.md": "---\ntags: [hr]\n---\ntagged",
    "ann/inner.md": "---\ncontent: {secret: true}\n---\ninner",
    "ann/old.md": "---\nexpires_at: 2020-01-01\n---\nold",
    "ann/gone.md": "---\nstatus: deleted\n---\ngone",
    "bob/tea.md": MAIL,
}


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"tenant": "ann"}, ["pay", "sum", "tagged", "tea"]),
        ({"tenant": "ann", "denied_labels": ["hr"]}, ["tea"]),
        ({"tenant": "bob"}, [CLEAN]),
        ({}, []),
    ],
)
def test_a_folder_gives_what_the_backend_gives(tmp_path, context, expected):
    for name, text in NOTES.items():
        saved(tmp_path, name, text)
    guard = Runtime().govern(MarkdownBackend(tmp_path), policy_context=context)
    assert sorted(texts(tmp_path, **context)) == expected
    assert sorted(item.value["text"] for item in guard.search()) == expected


def test_a_folder_says_what_is_in_doubt_and_what_it_did_not_read(tmp_path):
    files = {"index.md": "index", "ann/a.md": "a", "m.jsonl": "{}", ".trash/b.md": "b"}
    for name, text in files.items():
        saved(tmp_path, name, text)
    (tmp_path / "link.md").symlink_to(tmp_path / "ann/a.md")
    assert texts(tmp_path) == ["index"]
    assert len(notices(tmp_path)) == 3
    [doubt] = notices(tmp_path, "unclear_tenants")
    for option, expected in (("tenant", ["index"]), ("not_tenant", ["a", "index"])):
        assert f' {option} = "folder"' in doubt["message"]
        envelope = activate(tmp_path, Runtime(fields={option: "folder"}), tenant="bob")
        assert [each["text"] for each in envelope.data["selected"]] == expected
        assert {each["code"] for each in envelope.diagnostics} == {"unread_section"}


@pytest.mark.parametrize("front", ["labels: [hr", "secret: maybe", "tenant: bob"])
def test_front_matter_in_doubt_stops_a_folder_or_is_skipped(tmp_path, front):
    saved(tmp_path, "ann/a.md", f"---\n{front}\n---\nhidden")
    saved(tmp_path, "ann/b.md", "Bees")
    with pytest.raises(InvalidInput, match=r"a\.md, line 1"):
        activate(tmp_path)
    context = {"all_tenants": True}
    data = Runtime().redact(tmp_path, skip_invalid=True, policy_context=context).data
    assert [each["text"] for each in data["nodes"]] == ["Bees"]
