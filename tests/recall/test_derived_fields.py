"""No digest or vector of the original leaves beside scrubbed text."""

import base64
import hashlib
import io
import json
import random
import re
import struct
import uuid
import zlib

import pytest

from phase_memory import MemoryGraph, Runtime

TEXT, CLEAN, BLANK = "The door PIN is 7316", "The door PIN is [REDACTED:password]", "[REDACTED]"
SHA, MD5 = hashlib.sha256(TEXT.encode()), hashlib.md5(TEXT.encode())
SALTED = hashlib.sha256(b"ann:" + TEXT.encode())
CRC = zlib.crc32(TEXT.encode())
FLOATS = [round(random.Random(seed).uniform(-1, 1), 6) for seed in range(24)]
UUID = "3f2b8c1e-9d4a-4e6f-8a7b-5c0d1e2f3a4b"


def b64(data):
    return base64.b64encode(data).decode()


def streamed(records, **spelling):
    lines = "".join(json.dumps(record, **spelling) + "\n" for record in records)
    output = io.BytesIO()
    data = Runtime().redact(io.BytesIO(lines.encode()), output=output).data
    return [*map(json.loads, output.getvalue().splitlines())], data


def on_every_path(fields, text=TEXT):
    """What becomes of `fields`, on which the paths must agree."""
    record = {"id": "a", "text": text, **fields}
    (listed,) = Runtime().redact([record]).data["nodes"]
    assert Runtime().redact(MemoryGraph([record])).data["nodes"] == [listed]
    assert Runtime().plan_activation([record]).data["selected"] == [listed]
    for separators in [(",", ":"), (", ", ": "), (" ,  ", " : ")]:
        records, data = streamed([record], separators=separators)
        assert records == [listed]
        assert data["scrubbed"] == Runtime().redact([record]).data["scrubbed"]
    return {key: listed[key] for key in fields}


DERIVED = [
    ("content_hash", SHA.hexdigest(), BLANK),
    ("x", SALTED.hexdigest(), BLANK),
    ("x", SALTED.hexdigest().upper(), BLANK),
    ("x", SALTED.hexdigest()[:12], BLANK),
    ("x", SHA.hexdigest()[:7], BLANK),
    # Under a key that says nothing, long base64 is scrubbed as a secret in any record.
    ("blob", b64(SALTED.digest()), BLANK),
    ("blob", base64.urlsafe_b64encode(SALTED.digest()).decode().rstrip("="), BLANK),
    ("blob", base64.b32encode(SALTED.digest()).decode(), BLANK),
    ("x", b64(SHA.digest())[:16], BLANK),
    ("x", "sha256-" + b64(SALTED.digest()), BLANK),
    ("x", "sha256:" + SALTED.hexdigest(), "sha256:" + BLANK),
    ("x", f'W/"{SALTED.hexdigest()[:32]}"', f'W/"{BLANK}"'),
    ("x", "0x" + SALTED.hexdigest(), BLANK),
    ("x", SALTED.digest().hex(":"), BLANK),
    ("x", f"blobs/{SALTED.hexdigest()}.txt", f"blobs/{BLANK}.txt"),
    ("x", f"https://example.com/{MD5.hexdigest()}", f"https://example.com/{BLANK}"),
    ("x", f"Stored as {SHA.hexdigest()} today", f"Stored as {BLANK} today"),
    ("x", f"SHA256 (note) = {SALTED.hexdigest()}", f"SHA256 (note) = {BLANK}"),
    ("x", f"array({FLOATS}, dtype=float32)", f"array({BLANK}, dtype=float32)"),
    ("source", FLOATS, [0] * 24),
    ("x", CRC, 0),
    ("x", str(CRC), BLANK),
    ("x", int.from_bytes(SALTED.digest()[:8]) | 1 << 62, 0),
    ("x", list(MD5.digest()), [0] * 16),
    ("x", [{"y": [SALTED.hexdigest(), "ok"]}], [{"y": [BLANK, "ok"]}]),
    ("x", {SHA.hexdigest(): "seen"}, {BLANK: "seen"}),
    ("x", json.dumps({"crc": 731, "n": 7}), '{"crc": 0, "n": 7}'),
    ("x", json.dumps(json.dumps({"v": FLOATS})), json.dumps(json.dumps({"v": [0] * 24}))),
    ("x", {"key": "checksum", "value": 731}, {"key": "checksum", "value": 0}),
    ("doc_id", MD5.hexdigest(), BLANK),
    ("doc_id", hashlib.sha256(b"7316").hexdigest(), BLANK),
    ("doc_id", str(uuid.UUID(MD5.hexdigest())), BLANK),
    ("doc_id", str(uuid.uuid5(uuid.NAMESPACE_URL, TEXT)), BLANK),
    ("crc32", 731, 0),
    ("textChecksum", "9e10", BLANK),
    ("ETag", "x7Kq", BLANK),
    ("hashes", {"a": "9e10"}, {"a": BLANK}),
    ("simhash", -48_213, 0),
    ("title_vec", [0.25, -1.5], [0, 0]),
    ("x", FLOATS, [0] * 24),
    ("x", FLOATS[:8], [0] * 8),
    ("x", [FLOATS, FLOATS], [[0] * 24] * 2),
    ("x", [int(each * 127) for each in FLOATS], [0] * 24),
    ("x", [*map(str, FLOATS)], [BLANK] * 24),
    ("x", " ".join(map(str, FLOATS)), BLANK),
    ("blob", b64(struct.pack("<24f", *FLOATS)), BLANK),
    ("x", struct.pack("<24f", *FLOATS).hex(), BLANK),
    ("x", {"indices": [7, 912], "values": [0.5, 0.2]}, {"indices": [0, 0], "values": [0, 0]}),
    ("x", [[7, 0.5], [912, 0.2], [4410, 1.1], [9001, 0.7]], [[0, 0]] * 4),
    ("x", [{"i": i, "w": 0.5} for i in (7, 912, 4410, 9001)], [{"i": 0, "w": 0}] * 4),
    ("x", "{7:0.5,912:0.2,4410:1.1,9001:0.7}/30522", BLANK),
    (
        "x",
        {"7": 0.5, "912": 0.2, "4410": 1.1, "9001": 0.7},
        {BLANK: 0, f"{BLANK} #2": 0, f"{BLANK} #3": 0, f"{BLANK} #4": 0},
    ),
    ("sparse", {"door": 0.5, "7316": 0.9}, {BLANK: 0, f"{BLANK} #2": 0}),
]


@pytest.mark.parametrize(("key", "value", "blank"), DERIVED)
def test_a_derived_field_goes_only_where_something_was_scrubbed(key, value, blank):
    assert on_every_path({key: value}) == {key: blank}
    assert on_every_path({"metadata": {"a": [{key: value}]}}) == {"metadata": {"a": [{key: blank}]}}
    assert on_every_path({key: value}, "Likes tea") == {key: value}


def test_what_is_not_derived_stays_beside_a_digest():
    other = hashlib.sha256(b"another node").hexdigest()
    ordinary = {
        "run": UUID,
        "origin": str(uuid.uuid5(uuid.NAMESPACE_URL, "https://example.com")),
        "created_at": "2027-01-01T09:30:00.123456+00:00",
        "seen": [1_790_000_000 + day * 86_400 for day in range(30)],
        "nanos": 1_790_000_000_123_456_789,
        "day": "20270101",
        "place": [52.520008, 13.404954],
        "box": [0.1, 0.2, 0.8, 0.9],
        "route": [[52.5 + step / 100, 13.4] for step in range(20)],
        "ratings": [5, 4, 4, 3, 5, 2, 4, 5, 3, 4],
        "growth": {"2023": 1.5, "2024": 2.5, "2025": 0.5, "2026": 1.25},
        "labels": [other],
        "parent_id": other,
        "child_ids": list(range(100, 130)),
        "vector_id": UUID,
        "relatedIds": [other[:24]],
        "tool_call_id": "call_aB3dE6gH9jK2mN5pQ8sT1vW4",
        "hashtags": ["tea2027"],
        "digest": "weekly",
        "hash_algorithm": "sha256",
        "embedding_model": "text-embedding-3-small",
        "embedding_dim": 1536,
        "embedded_at": "2027-01-01T09:30:00Z",
        "languageTag": "de-CH",
        "handler": "getUserPreferencesByAccountId",
        "path": "src/main/java/UserProfileService2",
        "link": f"https://example.com/commit/{other[:40]}",
        "note": f"Fixed in commit {other[:40]}.",
        "photo": "data:image/png;base64," + b64(b"\x89PNG\r\n\x1a\n" + SALTED.digest() * 9),
        "scan": b64(b"%PDF-1.7" + SALTED.digest() * 9),
    }
    assert on_every_path(ordinary | {"x": SHA.hexdigest()}) == ordinary | {"x": BLANK}


def test_an_escape_hides_no_digest_from_the_stream():
    escaped = "".join(f"\\u{ord(each):04x}" for each in SHA.hexdigest())
    output = io.BytesIO()
    Runtime().redact(io.BytesIO(f'{{"text":"{TEXT}","x":"{escaped}"}}\n'.encode()), output=output)
    assert json.loads(output.getvalue()) == {"text": CLEAN, "x": BLANK}


@pytest.mark.parametrize("id", [SHA.hexdigest(), f"chunk-{MD5.hexdigest()}", CRC])
def test_an_export_renames_an_id_that_is_a_digest_of_the_text(id):
    records = [{"id": id, "text": TEXT}, {"id": SALTED.hexdigest(), "text": TEXT}]
    exported = Runtime().redact(records).data["nodes"]
    assert exported == streamed(records)[0]
    assert str(id) not in json.dumps(exported)
    assert exported[0]["id"] != BLANK
    assert exported[1]["id"] == records[1]["id"]
    assert Runtime().plan_activation(records[:1]).data["selected"][0]["id"] == str(id)


def test_references_follow_a_renamed_id_wherever_they_stand():
    id = SHA.hexdigest()
    summary = {"id": "b", "text": "About a door", "derived_from": [id]}
    filler = [{"id": f"n{number}", "text": "Likes tea"} for number in range(4100)]
    records = [{"source": "b", "target": id}, summary, *filler, {"id": id, "text": TEXT}]
    listed = Runtime().redact(records).data
    edge, *nodes = streamed(records)[0]
    assert (listed["edges"], listed["nodes"]) == ([edge], nodes)
    assert edge["target"] == nodes[0]["derived_from"][0] == nodes[-1]["id"] != id


def test_a_mapped_policy_field_stays_though_it_is_shaped_like_a_digest():
    tenant = hashlib.md5(b"acme").hexdigest()
    runtime = Runtime(fields={"tenant": "meta.shop"})
    records = [{"text": TEXT, "meta": {"shop": tenant, "x": SHA.hexdigest()}}]
    (node,) = runtime.redact(records, policy_context={"tenant": tenant}).data["nodes"]
    assert node["meta"] == {"shop": tenant, "x": BLANK}


def test_usual_nodes_with_something_scrubbed_need_no_search():
    text = f"{TEXT}. We hash the vector, if size==3, and go on."
    usual = {"text": text, "score": 0.123456789, "created_at": 1_790_000_000, "run": UUID}
    records = [{"id": UUID, "updated_at": "2027-01-01T09:30:00.123456Z", **usual}]
    untouched = streamed([{"text": "Likes tea"}])[1]["read_in_python"]
    assert streamed(records)[1]["read_in_python"] == untouched


@pytest.mark.parametrize("beside", [{}, {"hash": MD5.hexdigest()}])
@pytest.mark.parametrize("form", ["{}", "see {} again"])
@pytest.mark.parametrize(
    "start",
    [
        base64.b32encode(SHA.digest()).decode()[:12],
        base64.b32encode(SHA.digest()).decode()[:20].lower(),
        re.match(r"\w{8,12}", b64(SHA.digest()))[0],
    ],
)
def test_the_start_of_a_digest_goes_with_or_without_a_hash_beside_it(beside, form, start):
    assert on_every_path({"note": form.format(start), **beside})["note"] == form.format(BLANK)
