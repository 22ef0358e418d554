import gc
import gzip
import io
import json
import os
import tempfile
import threading
import tracemalloc

import pytest

from phase_memory import InvalidInput, Runtime, backend
from phase_memory.digest import Key
from phase_memory.formats import input as reading
from support import EMAIL, TOKEN, jsonl, node, redact_bytes, redact_records


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 200)


def test_an_untouched_line_is_copied_and_a_changed_one_keeps_its_spelling():
    line = '{ "z": 1.50, "text": "%s", "n": [1E3, -0, 12345678901234567890123], "e": "\\u00e9" }\n'
    data = (line % "plain" + line % f"\\u00e9 {EMAIL}").encode()
    assert redact_bytes(data)[0].decode() == line % "plain" + line % "é [REDACTED:email]"


def test_a_value_spelled_with_escapes_is_still_found():
    assert b"[REDACTED:email]" in redact_bytes(b'{"text": "dana\\u0040example.com"}')[0]


def test_an_id_with_something_to_scrub_becomes_the_same_digest_everywhere():
    records = [
        node(EMAIL),
        node("child", derived_from=[EMAIL]),
        {"source": EMAIL, "target": "child"},
        node(TOKEN, kind=EMAIL, secret=False, trust_zone="web"),
    ]
    parent, child, edge, withheld = redact_records(records, secrets_allowed=True)
    assert (
        parent["id"] == child["derived_from"][0] == edge["source"] == Key.fixed().opaque_id(EMAIL)
    )
    assert (withheld["id"], withheld["kind"]) == (Key.fixed().opaque_id(TOKEN), "[REDACTED:email]")


def test_order_rows_and_lineage_hold_across_chunks(small_chunks):
    records = [{"text": "x", "secret": at % 3 == 0} for at in range(300)]
    records[1]["derived_from"] = [298]
    written = redact_records(records)
    assert written[1]["reasons"] == ["denied_source"]
    assert [each.get("id") for each in written[2:]] == [
        str(at + 1) if at % 3 == 0 else None for at in range(2, 300)
    ]


def test_a_pipe_gives_what_a_file_gives_and_leaves_no_text_on_disk(small_chunks, monkeypatch):
    records = [node("first", derived_from=["n99"])]
    data = jsonl(records + [node(f"n{at}", "hidden", secret=True) for at in range(100)])
    spools = []

    def spy(make=tempfile.TemporaryFile):
        file = make()
        spools.append(os.dup(file.fileno()))
        return file

    def feed():
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(data)

    monkeypatch.setattr(tempfile, "TemporaryFile", spy)
    reader, writer = os.pipe()
    threading.Thread(target=feed).start()
    with os.fdopen(reader, "rb") as pipe:
        Runtime().redact(pipe, output := io.BytesIO())
    assert output.getvalue() == redact_bytes(data)[0]
    with os.fdopen(spools[0], "rb") as spool:
        spool.seek(0)
        kept = spool.read()
    assert len(kept) > len(data)
    assert b"hidden" not in kept


def test_a_compressed_stream_is_read():
    data = jsonl([node("n")])
    Runtime().redact(gzip.open(io.BytesIO(gzip.compress(data))), output := io.BytesIO())  # noqa: SIM115
    assert output.getvalue() == data


def test_the_output_appears_whole_or_not_at_all(tmp_path, small_chunks):
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    good = jsonl(node(f"n{at}") for at in range(100))
    source.write_bytes(good + b'{"text": 5}\n')
    target.write_text("earlier")
    with pytest.raises(InvalidInput, match=r"in\.jsonl, line 101: field 'text'"):
        Runtime().redact(source, target)
    assert target.read_text() == "earlier"
    source.write_bytes(good)
    Runtime().redact(str(source), str(target))
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (good, 0o600)
    assert sorted(tmp_path.iterdir()) == [source, target]


def test_the_input_is_never_overwritten(tmp_path):
    source, link = tmp_path / "in.jsonl", tmp_path / "link"
    source.write_bytes(data := jsonl([node("n", secret=True)]))
    link.symlink_to(source)
    with pytest.raises(InvalidInput, match="is also the input"):
        Runtime().redact(source, link)
    assert source.read_bytes() == data


def test_a_graph_becomes_lines_that_can_be_read_again():
    graph = {"nodes": [node("a"), node("b", n=2**70)], "edges": [{"source": "a", "target": "b"}]}
    output, _ = redact_bytes(json.dumps(graph, indent=2).encode())
    data = Runtime().redact(io.BytesIO(output)).data
    assert (data["nodes"], data["edges"]) == (graph["nodes"], graph["edges"])


def test_a_redacted_record_is_never_activated():
    records = redact_records([node("n", secret=True)])
    assert Runtime().plan_activation(records).data["selected"] == []


def test_rust_settles_the_usual_spellings_alone():
    records = [
        node("a", EMAIL, labels=["x"], phase="rigid", expires_at="2030-01-01T00:00:00Z", score=1),
        {"memory": "記憶", "user_id": "u", "metadata": {"Labels": "x", "標籤": 1}},
        {"id": 7, "content": "c", "secret": "true", "derived_from": [], "metadata": None},
    ]
    _, envelope = redact_bytes(jsonl(records), tenant="u")
    assert envelope.data["read_in_python"] == (0 if backend() == "rust" else 3)


@pytest.mark.parametrize(
    "number", ["4111111111111111", "4111111111111111.0", "4.111111111111111e15"]
)
def test_a_card_stored_as_a_number_is_scrubbed(number):
    line = '{"text": "", "card": %s}\n'
    assert redact_bytes((line % number).encode())[0].decode() == line % '"[REDACTED:card]"'
    (exported,) = Runtime().redact([json.loads(line % number)]).data["nodes"]
    assert exported["card"] == "[REDACTED:card]"


@pytest.mark.parametrize(
    ("metadata", "is_secret"),
    [
        ('{"db_password":{"set":true,"value":"%s"}}', True),
        ('{"env":[{"name":"DB_PASSWORD","tags":{"name":"x"},"value":"%s"}]}', True),
        ('{"Key":"password","Value":["%s"]}', True),
        ('{"env":[{"name":"DB_PASSWORD"},{"value":"%s"}]}', False),
        ('{"name":["password"],"value":"%s"}', False),
        ('{"env":[{"name":null},"password",{"value":"%s"}]}', False),
    ],
)
def test_a_value_goes_by_the_name_beside_or_above_it(metadata, is_secret):
    line = '{"text":"","metadata":' + metadata + "}\n"
    given = line % "opensesame"
    expected = line % "[REDACTED:password]" if is_secret else given
    assert redact_bytes(given.encode())[0].decode() == expected
    assert Runtime().redact([json.loads(given)]).data["nodes"] == [json.loads(expected)]


def test_the_output_is_on_the_disk_before_it_appears(tmp_path, monkeypatch):
    synced, target = [], tmp_path / "out"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), target.exists())))
    Runtime().redact([node("n")], target)
    (file, appeared), (folder, _) = synced
    assert (file.st_ino, file.st_size, appeared) == (
        target.stat().st_ino,
        target.stat().st_size,
        False,
    )
    assert folder.st_ino == tmp_path.stat().st_ino


def test_skipped_lines_are_counted_and_nothing_of_them_is_passed_on():
    records = [
        node("good"),
        node("bad", "hidden", secret="maybe"),
        {"source": "good", "target": "bad", "kind": "hidden"},
        node("child", "hidden", derived_from=["bad"], source_classes={"bad": {}}),
    ]
    data = b'{"text": "hidden\xff"}\n' + jsonl(records) + b'{"text": "hidden'
    envelope = Runtime().redact(io.BytesIO(data), output := io.BytesIO(), skip_invalid=True)
    assert [json.loads(line)["id"] for line in output.getvalue().splitlines()] == ["good", "child"]
    assert b"hidden" not in output.getvalue()
    assert envelope.data["skipped"] == 3
    places = [each["place"] for each in envelope.diagnostics]
    assert places == [f"<stream>, line {line}" for line in (1, 3, 6)]


def test_the_rest_of_an_overlong_line_is_never_taken_for_a_record():
    data = jsonl([node("a"), node("b")]) + b"x" + b" " * (20 << 20) + jsonl([node("tail")])
    with pytest.raises(InvalidInput, match="line 3: is longer"):
        Runtime().redact(io.BytesIO(data), io.BytesIO(), skip_invalid=True)


def test_rust_settles_plain_edges_alone():
    nodes = [node("a"), {"id": 7, "text": ""}, node("closed", secret=True)]
    kept = {"source": "a", "target": 7, "kind": "knows", "metadata": {"note": EMAIL}}
    dropped = [
        {"source": "a", "target": "closed"},
        {"source": "a", "target": "7", "secret": True},
        {"source": "a", "target": "7", "tenant": "acme"},
    ]
    output, envelope = redact_bytes(jsonl([kept, *dropped, *nodes]))
    first, *others = map(json.loads, output.splitlines())
    assert first == kept | {"metadata": {"note": "[REDACTED:email]"}}
    assert [each["id"] for each in others] == ["a", 7, "closed"]
    counts = [envelope.data[name] for name in ("allowed", "out_of_scope", "edges_kept")]
    assert counts == [2, 0, 1]
    assert envelope.data["read_in_python"] == (0 if backend() == "rust" else 7)


def test_rust_settles_derived_nodes_alone():
    records = [
        node("child", derived_from=["open", 7]),
        node("open"),
        {"id": 7, "text": "", "secret": True},
        node("saved", metadata={"derivedFrom": "gone", "source_classes": {"gone": {}}}),
        node("orphan", derived_from=["gone"], secret=True),
    ]
    output, envelope = redact_bytes(jsonl(records))
    assert [json.loads(line).get("reasons") for line in output.splitlines()] == [
        ["denied_source"],
        None,
        ["secret"],
        None,
        ["secret", "unresolved_source"],
    ]
    assert envelope.data["read_in_python"] == (0 if backend() == "rust" else 5)


def test_a_plugin_redactor_is_shown_nothing_of_another_tenant():
    seen = []

    class Spy:
        def find(self, texts):
            seen.extend(texts)
            return [[] for _ in texts]

    records = [
        node("ours"),
        node("their-child", tenant="globex", derived_from=["their-source"]),
        {"source": "their-child", "target": "ours", "tenant": "globex"},
    ]
    assert redact_records(records, Runtime(redactors=[Spy()])) == records[:1]
    assert "ours" in seen
    assert [text for text in seen if "their" in text] == []


@pytest.mark.parametrize("field", ["derived_from", "labels", "a key"])
def test_long_fields_are_not_kept_after_the_call(field):
    words = [f"{at}" + "w" * 100_000 for at in range(200)]
    stated = ({word: 1, "content": ""} if field == "a key" else {field: [word]} for word in words)
    data, runtime = jsonl({"text": "x", **each} for each in stated), Runtime(redactors=[])
    tracemalloc.start()
    try:
        redact_bytes(data, runtime)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < len(data) * 0.75
