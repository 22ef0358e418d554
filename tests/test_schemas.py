"""The schemas that ship, against what every operation really writes."""

import json
import random
from contextlib import suppress
from importlib.resources import files

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jsonschema import Draft202012Validator

import logs
from operations import ONLY_ASKED, Operations, create_shared_workspace
from phase_memory import PhaseMemoryError, Runtime
from phase_memory.policy import MemoryOperation
from stores import approve, backup, pending, stocked
from support import node


def validator(name):
    schema = json.loads((files("phase_memory") / "schemas" / f"{name}.json").read_bytes())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """By schema, all that a workspace wrote and returned."""
    folder, results = tmp_path_factory.mktemp("schemas"), []
    with Runtime.from_config(create_shared_workspace(folder)) as runtime:
        for seed in range(8):
            operations = Operations(runtime, f"g{seed}", folder, random.Random(seed))
            for name in [*Operations.names(), "export"]:
                with suppress(PhaseMemoryError):
                    results.extend(envelope.data for envelope in getattr(operations, name)())
    nodes = [each for data in results for each in data.get("selected", data.get("nodes", []))]
    nodes += [data["node"] for data in results if "node" in data]
    lines = [line for file in folder.glob("out*") for line in file.read_bytes().splitlines()]
    nodes += [record for record in map(json.loads, lines) if "target" not in record]
    events = [*map(json.loads, logs.lines(folder / "audit/events.jsonl"))]
    reviews = [data["review"] for data in results if "review" in data]

    runtime = stocked(node("a"), node("b"), node("c"))
    action = pending(runtime.request_delete("g", "c"))
    signed = approve(runtime, action, signing_key=Ed25519PrivateKey.generate(), obligations=["x"])
    runtime.compact("g", ["a", "b"], approval_marker="mine")
    nodes += backup(runtime).values()
    events += runtime.sinks[0].events
    return {"event": events, "node": nodes, "review": [*reviews, signed.data["review"]]}


@pytest.mark.parametrize("name", ["event", "node", "review"])
def test_what_is_written_fits_its_schema(name, written):
    assert len(written[name]) > 10
    check = validator(name).validate
    for each in written[name]:
        check(each)


def test_every_operation_and_stage_was_tried(written):
    fields = validator("event").schema["properties"]
    assert fields["operation_kind"]["enum"] == list(MemoryOperation)
    for name in ("operation_kind", "stage"):
        tried = {event[name] for event in written["event"]}
        assert tried == set(fields[name]["enum"]) - ONLY_ASKED


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("event", {"text": "a memory"}),
        ("event", {"stage": "aborted", "details": {}}),
        ("event", {"details": {"selected": [{"id": "a", "text": "a memory"}]}}),
        ("node", {"text": None}),
        ("node", {"labels": "[REDACTED]"}),
        ("review", {"approved": "yes"}),
    ],
)
def test_a_schema_refuses_what_is_never_written(name, change, written):
    assert not validator(name).is_valid(written[name][0] | change)
