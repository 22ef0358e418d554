import json

import pytest

from commands import run
from mcp_clients import entity, over_stdio, relation
from phase_memory import Runtime
from phase_memory.integrations.mcp import MemoryTools

ADA, BOB, KNOWS = entity("Ada", "Likes tea"), entity("Bob"), relation("Ada", "knows", "Bob")


def write(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("odd", "more"),
    [
        ({}, []),
        ({"type": "_aim", "source": "a fork"}, []),
        ({"type": "comment"}, []),
        ({"type": "note", "text": "Not an entity"}, []),
        (entity("Trip", "Fine \ud83d"), [entity("Trip", "Fine \ufffd")]),
        (entity("Trip", kind="\ude00"), [entity("Trip", kind="\ufffd")]),
        (entity("Trip \ud83d", "Fine"), [entity("Trip \ufffd", "Fine")]),
        (entity("Trip", "Fine") | {"labels": ["rest\ud83d"]}, []),
    ],
)
def test_an_odd_record_is_named_and_the_rest_is_served(tmp_path, caplog, odd, more):
    path = write(tmp_path / "old.jsonl", {"type": "entity", **ADA}, odd, BOB, KNOWS)
    tools = MemoryTools(Runtime())
    tools.import_file(path)
    graph = tools.call("read_graph", {}).result
    assert graph == {"entities": [ADA, *more, BOB], "relations": [KNOWS]}
    (warning,) = caplog.messages
    assert "old.jsonl, line 2" in warning


def test_a_placeholder_that_the_file_already_has_does_not_stop_the_import(tmp_path):
    tools, old = MemoryTools(Runtime()), entity("CI", "The key is [REDACTED]")
    tools.import_file(write(tmp_path / "old.jsonl", old))
    assert tools.call("read_graph", {}).result["entities"] == [old]


def test_a_file_without_memories_starts_the_server_and_leaves_the_import_unspent(tmp_path):
    run("init", cwd=tmp_path)
    path = write(tmp_path / "memory.json", {})
    served = run("mcp", "--import", path.name, cwd=tmp_path, stdin="")
    assert (served.returncode, served.stdout) == (0, "")
    assert "memory.json" in served.stderr and "empty object" in served.stderr
    write(path, entity("Trip", "Fine \ud83d"), ADA)
    with over_stdio(tmp_path, {"MEMORY_FILE_PATH": str(path)}) as model:
        assert model("read_graph")["entities"] == [entity("Trip", "Fine \ufffd"), ADA]
