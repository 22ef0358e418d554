import json

import pytest

from phase_memory import ConfigError, Denied, Runtime
from phase_memory.config.file import expand_variables
from support import EMAIL, node

GATEWAY = '[gateway]\nuse = "allow-all"\n'
SINK = '[[sinks]]\nuse = "memory"\n'
PATTERNS = GATEWAY + SINK + '[[redactors]]\nuse = "patterns"\n'
RULES = '[gateway]\nuse = "rules"\n'


@pytest.fixture
def start(tmp_path):
    def start(text, encoding="utf-8"):
        (tmp_path / "phase-memory.toml").write_bytes(text.encode(encoding))
        return Runtime.from_config(tmp_path / "phase-memory.toml")

    return start


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SINK, "names no gateway"),
        (GATEWAY, "names no sink"),
        (GATEWAY + SINK + "[polcy]", "did you mean 'policy'"),
        (GATEWAY + SINK + '[policy]\ndeny_labels = ["x"]', "did you mean 'denied_labels'"),
        (GATEWAY + SINK + '[policy]\ntenant = "${NOT_SET}"', "NOT_SET. is unset or empty"),
        (
            GATEWAY + SINK + "max_event = 5",
            "sink 'memory': has no option 'max_event'; did you mean",
        ),
        (GATEWAY + SINK + 'max_events = "many"', "option 'max_events': must be a whole number"),
        (PATTERNS + "terms = [5]", "option 'terms', item 1: must be text, in quotes$"),
        (PATTERNS + 'terms = { a = ["x", 5] }', "option 'terms', key 'a', item 2: must be text"),
        (PATTERNS + 'terms = { a = "x" }', "option 'terms', key 'a': must be a list"),
        (PATTERNS + 'terms = "x"', "option 'terms': must be a list"),
        (PATTERNS + "off = 5", "option 'off': must be a list"),
        (PATTERNS + 'patterns = ["x"]', "option 'patterns': must be a table"),
        (PATTERNS + 'pseudonyms = "maybe"', "option 'pseudonyms': must be true or false"),
        (GATEWAY + '[[sinks]]\nuse = "jsonl"\npath = 5', "option 'path': must be a path"),
        (GATEWAY + SINK + "[[redactors]]\n", "must name its plugin"),
        (GATEWAY + SINK + '[keys]\ndigest_file = "lost.key"', "key file cannot be used"),
        (GATEWAY + SINK + '[keys]\ndigest_hex = "abc"', "must be 64 hex digits"),
        (GATEWAY + '[[sinks]]\nuse = "jsonl"', "needs the option 'path'"),
        (SINK + RULES + 'allow = { a = ["node.reed"] }', "did you mean 'node.read'"),
        (SINK + "[gateway\n", "not valid TOML: .*line 3"),
    ],
)
def test_a_bad_config_stops_start_up_with_its_remedy(start, text, message):
    with pytest.raises(ConfigError, match=rf"phase-memory\.toml: .*{message}"):
        start(text)


def test_paths_start_at_the_config_and_variables_come_from_the_environment(
    start, tmp_path, monkeypatch
):
    monkeypatch.setenv("LOG_FOLDER", "logs")
    text = GATEWAY + '[[sinks]]\nuse = "jsonl"\npath = "${LOG_FOLDER}/events.jsonl"\n'
    with start(text.replace("\n", "\r\n"), "utf-8-sig") as runtime:
        envelope = runtime.plan_activation([])
        log = tmp_path / "logs" / "events.jsonl"
        assert json.loads(log.read_bytes())["operation_id"] == envelope.operation_id
    assert log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("label", ["${HUSH:-x}", "${ HUSH }", "${HUSH", "${env.HUSH}", "${{HUSH}}"])
def test_a_misspelt_variable_is_never_taken_for_a_label(start, label):
    with pytest.raises(ConfigError, match=r"'denied_labels' has a \$\{ that is no plain") as raised:
        start(f'{GATEWAY}{SINK}[policy]\ndenied_labels = ["{label}"]')
    assert "HUSH" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "meant"), [("$${A}", "${A}"), ("$${A:-b}", "${A:-b}"), ("a${2}$B", "a${2}$B")]
)
def test_a_dollar_can_be_text(written, meant):
    assert expand_variables({"key": [written]}) == {"key": [meant]}


def test_a_configs_policy_and_gateway_are_in_force(start):
    policy = '[policy]\ndenied_labels = ["restricted"]\n'
    allow = 'allow = { "agent:*" = ["node.read", "graph.activation.plan"] }\n'
    nodes = [node("open"), node("closed", labels=["restricted"])]
    with start(policy + RULES + allow + SINK) as runtime:
        selected = runtime.plan_activation(nodes, actor="agent:a").data["selected"]
        assert [each["id"] for each in selected] == ["open"]
        with pytest.raises(Denied):
            runtime.compile_package(nodes, actor="agent:a")


def test_scrubbing_is_on_unless_the_config_turns_it_off(start):
    def text(runtime):
        return runtime.plan_activation([node("n", EMAIL)]).data["selected"][0]["text"]

    assert text(start(GATEWAY + SINK)) == "[REDACTED:email]"
    assert text(start("redactors = []\n" + GATEWAY + SINK)) == EMAIL


def test_a_config_with_no_key_gets_a_private_one_that_lasts(start, tmp_path):
    def receipt(runtime):
        runtime.plan_activation([node("n")])
        return runtime.sinks[0].events[0]["details"]["selected"]

    assert receipt(start(GATEWAY + SINK)) == receipt(start(GATEWAY + SINK)) != receipt(Runtime())
    assert (tmp_path / "keys" / "digest.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("actor", "allowed"),
    [("agent:a", True), ("ci[bot]", True), ("cib", False), ("my-agent:a", False), ("ops2", False)],
)
def test_rules_refuse_what_they_do_not_list(start, actor, allowed):
    allow = 'allow = { "agent:*" = ["graph.*", "node.read"], "ci[bot]" = ["*"], ops = ["*"] }'
    runtime = start(SINK + RULES + allow)
    if allowed:
        assert runtime.plan_activation([node("n")], actor=actor).data["selected"]
    else:
        with pytest.raises(Denied, match="no rule allows"):
            runtime.plan_activation([node("n")], actor=actor)
