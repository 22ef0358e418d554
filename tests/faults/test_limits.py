"""Past a limit comes a quick refusal in one line, under a cap on memory and processor time."""

import resource
import subprocess
import sys

import pytest

from commands import run
from phase_memory import InvalidInput, Runtime
from phase_memory.model.limits import MAX_DEPTH, MAX_LABELS, MAX_LINE_BYTES
from stores import pending, stocked
from support import EMAIL, jsonl, node

MEMORY_BYTES, SECONDS = 512 << 20, 10
COMMANDS = ["activate", "redact -o out.jsonl", "import --graph g"]
FIRST = jsonl([node("first")])


def nested(levels):
    return f'{{"text": "", "x": {"[" * (levels - 1)}0{"]" * (levels - 1)}}}\n'.encode()


def sized(size):
    return b'{"text": "%s"}\n' % (b" " * (size - 12))


def labelled(count):
    return jsonl([node("n", labels=[f"l{number}" for number in range(count)])])


PAST = {
    "size": (lambda: FIRST + sized(MAX_LINE_BYTES + 1), "16 MiB"),
    "depth": (lambda: FIRST + nested(MAX_DEPTH + 1), "100 levels"),
    "depth in an array": (lambda: b"[\n%s]" % nested(10**6), "100 levels"),
    "labels": (lambda: FIRST + labelled(MAX_LABELS + 1), "1000 labels"),
}
SETTINGS = {
    "huge": (b"#" * (2 << 20), "1 MiB"),
    "arrays": (b"a = " + b"[" * 10**5, "20 levels"),
    "dotted key": (b"a." * 400_000 + b"a = 1", "20 levels"),
    "quoted heading": (b"[" + b"'a' . " * 100_000 + b"a]", "20 levels"),
    "long number": (b"a = " + b"9" * 10**5, "too many digits"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def capped(command, cwd):
    arguments = [sys.executable, "-m", "phase_memory", *command.split()]
    return subprocess.run(arguments, cwd=cwd, preexec_fn=cap, capture_output=True, check=False)


def refusal(command, cwd):
    result = capped(command, cwd)
    assert (result.returncode, result.stdout) == (2, b""), result.stderr[-500:]
    (line,) = result.stderr.decode().splitlines()
    assert len(line) < 400
    return line


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    run("init", cwd=(folder := tmp_path_factory.mktemp("limits")))
    (folder / "good.jsonl").write_bytes(FIRST)
    return folder


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("case", PAST)
def test_a_record_past_a_limit_is_refused_with_its_line(case, command, workspace):
    content, limit = PAST[case]
    (workspace / "in.json").write_bytes(content())
    line = refusal(f"{command} in.json", workspace)
    assert "in.json, line 2" in line
    assert limit in line
    assert not (workspace / "out.jsonl").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_line_far_larger_than_memory_is_refused(command, workspace):
    with (workspace / "in.json").open("wb") as file:
        file.write(b'{"text": "')
        file.truncate(8 * MEMORY_BYTES)  # a hole, which takes no room
    assert "the limit" in refusal(f"{command} in.json", workspace)


@pytest.mark.parametrize("command", COMMANDS)
def test_records_at_the_limits_are_taken(command, tmp_path):
    run("init", cwd=tmp_path)
    # An import adds an id, which counts toward the size.
    records = nested(MAX_DEPTH) + labelled(MAX_LABELS) + sized(MAX_LINE_BYTES - 100)
    (tmp_path / "in.json").write_bytes(records)
    result = capped(f"{command} in.json", tmp_path)
    assert result.returncode == 0, result.stderr[-500:]


@pytest.mark.parametrize("unit", ["[", '{"a":', "a,"])
def test_scrub_takes_text_of_any_shape(unit, tmp_path):
    text = unit * ((1 << 20) // len(unit))
    (tmp_path / "in.txt").write_text(f"{text} {EMAIL}")
    assert capped("scrub in.txt", tmp_path).stdout.decode() == f"{text} [REDACTED:email]"


@pytest.mark.parametrize(
    ("case", "command"),
    [
        *((case, "review list --config") for case in SETTINGS),
        *(("dotted key", each) for each in ["activate good.jsonl --policy", "profile import"]),
    ],
)
def test_settings_past_a_limit_are_refused(case, command, workspace):
    content, limit = SETTINGS[case]
    (workspace / "in.toml").write_bytes(content)
    assert limit in refusal(f"{command} in.toml", workspace)


@pytest.mark.parametrize("command", ["activate good.jsonl --policy", "profile import"])
def test_deep_settings_in_json_are_refused(command, workspace):
    (workspace / "in.json").write_bytes(b'{"a":' * 10**5)
    assert "100 levels" in refusal(f"{command} in.json", workspace)


@pytest.mark.parametrize(
    "command", ["profile import", "activate good.jsonl --policy", "review approve abcd --key"]
)
def test_a_file_with_no_end_is_refused(command, workspace):
    assert "1 MiB" in refusal(f"{command} /dev/zero", workspace)


@pytest.mark.parametrize(
    "field", ["reviewer", "approved", "timestamp", "reason", "obligations", "source_digests"]
)
def test_a_deep_review_record_is_refused(field):
    runtime = stocked(node("n"))
    action = pending(runtime.request_delete("g", "n"))
    review = runtime.record_review(action, approved=True, actor="other").data["review"]
    deep = []
    for _ in range(10**4):
        deep = [deep]
    with pytest.raises(InvalidInput, match=field):
        runtime.apply_lifecycle([action], reviews=[review | {field: deep}])


@pytest.mark.parametrize("field", ["reason", "obligations"])
def test_a_huge_review_is_refused(field):
    runtime = stocked(node("n"))
    action = pending(runtime.request_delete("g", "n"))
    with pytest.raises(InvalidInput, match="1 MiB"):
        runtime.record_review(action, approved=True, actor="other", **{field: "x " * (1 << 20)})


@pytest.mark.parametrize(
    "work",
    [
        lambda deep: Runtime().plan_activation([], policy_context={"secrets_allowed": deep}),
        lambda deep: Runtime().plan_activation([node("n", secret=deep)]),
        lambda deep: Runtime().redact([node("n", metadata=deep)]),
        lambda deep: Runtime().import_graph([node("n", metadata=deep)], "g"),
        lambda deep: Runtime().plan_profile({"id": "p", "budget": {"max_items": deep}}),
        lambda deep: Runtime().plan_profile({"id": "p", "lifecycle": {"stale_after": deep}}),
        lambda deep: stocked(node("n")).refresh("g", "n", fields={"x": deep}),
        lambda deep: stocked(node("n")).apply_lifecycle([{"kind": deep}]),
    ],
)
def test_a_deep_python_value_is_refused(work):
    deep = []
    for _ in range(10**4):
        deep = [deep]
    with pytest.raises(InvalidInput):
        work(deep)
