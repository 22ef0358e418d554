import json
import subprocess
import sys
from itertools import cycle, islice

import orjson
import pytest

from phase_memory import Runtime, backend


@pytest.mark.parametrize(
    ("name", "entities", "repeated", "dangling"), [("dmetrics", 80, 14, 1), ("vi", 68, 0, 0)]
)
def test_mcp_graphs_lose_nothing(outside_data, tmp_path, name, entities, repeated, dangling):
    source, runtime = outside_data / "memory" / f"mcp-graph-{name}.jsonl", Runtime(redactors=[])
    records = [json.loads(line) for line in source.read_bytes().splitlines()]

    activation = runtime.plan_activation(source)
    selected = activation.data["selected"]
    assert len({node["id"] for node in selected}) == entities
    assert len(activation.data["edges"]) == len(records) - entities - dangling
    for entity, node in zip((r for r in records if "name" in r), selected, strict=True):
        assert all(text in node["text"] for text in [entity["name"], *entity["observations"]])

    redaction = runtime.redact(source, tmp_path / "out")
    assert (tmp_path / "out").read_bytes().splitlines() == source.read_bytes().splitlines()
    for envelope in (activation, redaction):
        codes = [each["code"] for each in envelope.diagnostics]
        assert (codes.count("repeated_name"), codes.count("dangling_edge")) == (repeated, dangling)


def texts_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif isinstance(value, str) and len(value) > 40:
        yield value[:600]


@pytest.mark.skipif(backend() != "rust", reason="a million nodes take minutes on the Python twin")
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_million_nodes_are_activated_and_are_redacted_in_little_memory(outside_data, tmp_path):
    names = ("bfcl-memory.jsonl", "tau-airline.jsonl", "memorybank-en.json", "memorybank-zh.json")
    lines = b"\n".join((outside_data / "memory" / name).read_bytes() for name in names).split(b"\n")
    texts = list(texts_in([json.loads(line) for line in lines if line]))
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    with source.open("wb") as file:
        for at, text in enumerate(islice(cycle(texts), 1_000_000)):
            labels = [f"team-{at % 997}", "restricted" if at % 10 < 3 else "open"]
            file.write(orjson.dumps({"id": f"n{at}", "text": text, "labels": labels}) + b"\n")

    envelope = Runtime().plan_activation(
        source, max_items=2, policy_context={"denied_labels": ["restricted"]}
    )
    assert [node["id"] for node in envelope.data["selected"]] == ["n3", "n4"]

    program = (
        "import atexit, pathlib, phase_memory.cli as cli;"
        "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()));"
        "cli.main()"
    )
    arguments = ["redact", source, "-o", target, "--deny-label", "restricted", "--json"]
    output = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    data = json.loads(output.partition("\n")[0])["data"]
    assert (data["allowed"], data["withheld"], data["read_in_python"]) == (700_000, 300_000, 0)
    assert int(output.partition("VmHWM:")[2].split()[0]) * 1024 < 150e6
    source.unlink()
    target.unlink()
