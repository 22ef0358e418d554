import os
import shutil
import tracemalloc
from contextlib import closing
from functools import partial

import pytest

from logs import append, beside, contents, event, lines, verify
from phase_memory import InvalidInput
from phase_memory.adapters import jsonl_files
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import (
    LogDamaged,
    SigningKey,
    Tree,
    prove_event,
    sign_checkpoint,
    verify_event,
    verify_log,
)
from phase_memory.ports import Lines, Seal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit" / "events.jsonl"


@pytest.fixture
def segments(path):
    """Events 1 to 12 in three segments, and 13 and 14 in the active file."""
    append(path, range(10, 24), max_bytes=100)
    return sorted(path.parent.glob("events.0*.jsonl"))


def test_every_changed_byte_and_every_truncation_is_caught(path):
    key = verify(append(path, range(5), max_bytes=60)).key
    watched = [*path.parent.glob("*.jsonl"), beside(path, "checkpoint"), beside(path, "hashes")]
    assert len(watched) == 4
    for file in watched:
        original = file.read_bytes()
        with file.open("r+b", buffering=0) as opened:
            for at, byte in enumerate(original):
                head, tail = original[:at], original[at + 1 :]
                others = {byte ^ 1, byte ^ 2, byte ^ 128, 10, 13, 32} - {byte}
                for damaged in (head, head + tail, *(head + bytes([b]) + tail for b in others)):
                    opened.seek(0)
                    opened.truncate(opened.write(damaged))
                    with pytest.raises(LogDamaged):
                        verify(path, key)
        file.write_bytes(original)
    assert verify(path, key).sealed == 5


@pytest.mark.parametrize("chunk", [16, 60, 1 << 20])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: [*a[:3], b"{}\n", *a[4:]], "events.jsonl, line 4: event 4 was edited"),
        (lambda a: [*a[:3], b"{}\n", *a[3:]], "line 4: a line was inserted before event 4"),
        (lambda a: [*a[:3], a[2], *a[3:]], "line 4: a line was inserted before event 4"),
        (lambda a: a[:3] + a[4:], "line 4: event 4 is missing"),
        (lambda a: a[2:], "line 1: events 1 to 2 are missing"),
        (lambda a: [a[0], a[5], *a[2:5], a[1], *a[6:]], "line 2: lines were reordered: event 6"),
        (lambda a: a[:6], "after events.jsonl, line 6: events 7 to 8 are missing"),
        (lambda a: [*a[:7], a[7][:-1]], "line 8: event 8 is cut off"),
        (lambda a: [line[:-1] + b"\r\n" for line in a], "line 1: it was saved with CRLF"),
        (lambda a: [], "at the log's start: events 1 to 8 are missing"),
    ],
)
def test_damage_is_named_with_its_place(path, monkeypatch, chunk, change, message):
    monkeypatch.setattr(jsonl_files, "_CHUNK_BYTES", chunk)
    append(path, range(8))
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(LogDamaged, match=message):
        verify(path)


@pytest.mark.parametrize("gone", range(3))
def test_a_missing_segment_is_named(path, segments, gone):
    segments[gone].unlink()
    with pytest.raises(LogDamaged, match=f"events {4 * gone + 1} to {4 * gone + 4} are missing"):
        verify(path)


def test_a_line_added_to_a_segment_is_named(path, segments):
    segments[1].write_bytes(segments[1].read_bytes() + b"{}\n")
    with pytest.raises(LogDamaged, match=f"{segments[1].name}, line 5: a line was inserted"):
        verify(path)


def test_changing_the_stored_hashes_too_does_not_help(path):
    append(path, range(4))
    path.write_bytes(path.read_bytes().replace(b"op:2", b"op:9"))
    beside(path, "hashes").write_bytes(Tree().extend(path.read_bytes())[1])
    with pytest.raises(LogDamaged, match="events 1 to 4 do not lead to the signed root"):
        verify(path)


def test_a_missing_or_resigned_checkpoint_is_caught(path):
    key = verify(append(path, range(4))).key
    forger = SigningKey(key.name, bytes(32))
    beside(path, "checkpoint").write_bytes(sign_checkpoint(forger, Tree()))
    beside(path, "pub").write_text(str(forger.public))
    assert verify(path).trusted_own_key
    with pytest.raises(LogDamaged, match="re-signed"):
        verify(path, key)
    beside(path, "checkpoint").unlink()
    with pytest.raises(LogDamaged, match="checkpoint is missing"):
        verify(path, key)


@pytest.mark.parametrize("sealed", [0, 1, 3])
@pytest.mark.parametrize("chunk", [16, 60, 1 << 20])
def test_unsealed_events_are_counted_and_left_alone(path, monkeypatch, chunk, sealed):
    monkeypatch.setattr(jsonl_files, "_CHUNK_BYTES", chunk)
    append(path, range(sealed))
    path.write_bytes(path.read_bytes() + b'{"a":1}\n' * 9 + b'{"torn')
    before = contents(path.parent)
    status = verify(path)
    assert (status.sealed, status.unsealed, status.torn_bytes) == (sealed, 9, 6)
    assert contents(path.parent) == before


def test_a_kept_checkpoint_exposes_a_rollback_and_a_rewrite(path, tmp_path):
    append_signed = partial(append, signing_key=SigningKey.generate().secret)
    early = verify(append_signed(path, range(3))).checkpoint
    shutil.copytree(path.parent, tmp_path / "old")
    kept = verify(append_signed(path, range(3, 6))).checkpoint
    assert verify(path, kept=early).kept == 3
    old = tmp_path / "old" / path.name
    with pytest.raises(LogDamaged, match="rolled back"):
        verify(old, kept=kept)
    with pytest.raises(LogDamaged, match="rewritten"):
        verify(append_signed(old, range(50, 60)), kept=kept)


def archive(path, folder):
    with closing(JsonlSink(path)) as sink:
        return sink.archive(folder)


def test_what_is_left_after_archiving_verifies_and_goes_on(path, tmp_path):
    kept = verify(append(path, [10, 11])).checkpoint
    append(path, range(12, 24), max_bytes=100)
    cold = tmp_path / "cold"
    assert len(archive(path, cold)) == 3
    assert archive(path, cold) == []
    append(path, range(24, 29), max_bytes=100)
    status = verify(path, kept=kept)
    assert (status.sealed, status.archived, status.kept, len(lines(path))) == (19, 12, 2, 7)
    assert len(archive(path, cold)) == 1
    assert verify(path, archives=[cold]).archived == 0
    max(cold.iterdir()).unlink()
    with pytest.raises(LogDamaged, match="events 13 to 16 are missing"):
        verify(path, archives=[cold])


def test_only_the_key_can_declare_events_archived(path, segments):
    segments[0].unlink()
    forger = SigningKey.generate()
    note = sign_checkpoint(forger, Tree().extend(b"\n" * 4)[0], archived=True)
    beside(path, "archived").write_bytes(note)
    with pytest.raises(LogDamaged, match="the archive note is not signed"):
        verify(path)


def test_archiving_hides_no_damage_and_replaces_nothing(path, segments, tmp_path):
    (tmp_path / segments[1].name).write_text("another log's")
    with pytest.raises(InvalidInput, match="there already"):
        archive(path, tmp_path)
    with pytest.raises(InvalidInput, match="own folder"):
        archive(path, path.parent)
    segments[0].write_bytes(segments[0].read_bytes().replace(b"10", b"99"))
    with pytest.raises(LogDamaged, match="edited"):
        archive(path, tmp_path / "cold")
    assert all(segment.exists() for segment in segments)


def test_a_proof_stands_alone_and_no_byte_of_it_can_change(path, segments, tmp_path):
    archive(path, tmp_path / "cold")
    key, line = verify(path).key, event(22).line
    with closing(JsonlSink.open_log(path)) as log:
        proof = prove_event(log, 12, line)
    assert verify_event(proof, key) == (12, line)
    for at, byte in enumerate(proof):
        with pytest.raises(LogDamaged):
            verify_event(proof[:at] + bytes([byte ^ 1]) + proof[at + 1 :], key)


def test_a_stray_line_proves_nothing(path):
    append(path, []).write_bytes(event(1).line + b"\n")
    with closing(JsonlSink.open_log(append(path, []))) as log:
        proof = prove_event(log, 0, lines(path)[0])
    with pytest.raises(LogDamaged, match="stray"):
        verify_event(proof, verify(path).key)


@pytest.mark.parametrize("name", ["events.jsonl", "events.jsonl.checkpoint"])
def test_a_pipe_in_place_of_a_file_is_not_waited_for(path, name):
    append(path, [1]).with_name(name).unlink()
    os.mkfifo(path.with_name(name))
    with pytest.raises(LogDamaged):
        verify(path)


def test_memory_does_not_grow_with_the_log(path):
    with closing(JsonlSink(path)) as sink:
        for _ in range(40):
            sink.write([event(0, padding="x" * 10_000)] * 100)
    tracemalloc.start()
    verify(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3


def test_a_log_can_be_held_in_rows_with_the_public_api_alone():
    key, tree, rows, stored = SigningKey.generate(), Tree(), [], b""
    for number in range(7):
        rows.append(event(number).line + b"\n")
        tree, hashes = tree.extend(rows[-1])
        stored += hashes

    class Table:
        def seal(self):
            return Seal(sign_checkpoint(key, tree), str(key.public).encode())

        def lines(self):
            return (Lines(row, "table events") for row in rows)

        def hashes(self, start, count):
            return stored[32 * start : 32 * (start + count)]

    assert verify_log(Table()).sealed == 7
    del rows[4]
    with pytest.raises(LogDamaged, match="table events, line 5: event 5 is missing"):
        verify_log(Table())
