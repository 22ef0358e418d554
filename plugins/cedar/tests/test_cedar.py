import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from phase_memory import ConfigError, Denied, Runtime
from phase_memory.policy import MemoryOperation
from phase_memory.ports import PolicyContext, Request
from phase_memory.testing import PolicyGatewayContract, RecordingSink
from phase_memory_cedar import CedarGateway

EXAMPLE = Path(__file__).parents[1] / "example.cedar"
PERMIT = "permit (principal, action, resource);\n"
NODES = [{"id": label, "text": "a memory", "labels": [label]} for label in ("aaa", "bbb")]


def forbid(condition):
    return f"{PERMIT}forbid (principal, action, resource is NodeClass) when {{ {condition} }};"


@pytest.fixture
def policy(tmp_path):
    return tmp_path / "policy.cedar"


def governed(policy, text, **options):
    policy.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Runtime(gateway=CedarGateway(policy, **options))


def recalled(runtime, nodes=NODES, **call):
    return [node["id"] for node in runtime.plan_activation(nodes, **call).data["selected"]]


class TestContract(PolicyGatewayContract):
    @pytest.fixture
    def gateway(self):
        return CedarGateway(EXAMPLE)


def test_the_deciding_policies_are_the_reason():
    sink = RecordingSink()
    runtime = Runtime(gateway=CedarGateway(EXAMPLE), sinks=[sink])
    runtime.plan_activation(NODES, actor="agent:a")
    with pytest.raises(Denied):
        runtime.plan_activation(NODES, actor="stranger")
    reasons = [event["policy_decision"]["reason"] for event in sink.events]
    assert reasons == ["permitted by agents-recall", "no policy permits it"]


def test_a_policy_without_an_id_is_named_by_its_place(policy):
    both = (
        '@id("freeze") forbid (principal, action, resource); forbid (principal, action, resource);'
    )
    with pytest.raises(Denied, match="forbidden by freeze, policy2"):
        recalled(governed(policy, PERMIT + both))


def test_the_schema_knows_every_operation(policy):
    text = "".join(
        f'permit (principal, action == Action::"{o}", resource);' for o in MemoryOperation
    )
    requests = [Request(operation, "ops", PolicyContext()) for operation in MemoryOperation]
    assert all(governed(policy, text).gateway.decide(requests))


def test_a_forbid_that_fails_to_evaluate_denies(policy):
    overflow = 'resource.labels.contains("aaa") && 9223372036854775807 + 1 > 0'
    assert recalled(governed(policy, forbid(overflow))) == ["bbb"]
    failing = PERMIT + 'forbid (principal, action, resource) when { Actor::"x".name == "x" };'
    with pytest.raises(Denied, match="a policy could not be evaluated"):
        recalled(governed(policy, failing))


def test_policies_see_groups_the_graph_and_the_context(policy):
    text = """permit (principal in Group::"finance", action, resource)
        when { context has graph_id && context.graph_id == "books" }
        when { context has tenant && context.tenant == "acme" }
        unless { resource is Graph && resource != Graph::"books" };"""
    runtime = governed(policy, text, groups={"finance": ["Dana"]})
    graph, context = {"id": "books", "nodes": NODES}, {"tenant": "acme"}
    assert recalled(runtime, graph, actor="Dana", policy_context=context) == ["aaa", "bbb"]
    for nodes, actor, stated in [
        (graph, "x", context),
        (NODES, "Dana", context),
        (graph, "Dana", {}),
    ]:
        with pytest.raises(Denied):
            recalled(runtime, nodes, actor=actor, policy_context=stated)


def test_an_edit_that_keeps_the_size_and_time_of_the_file_counts_at_once(policy):
    runtime = governed(policy, forbid('resource.labels.contains("aaa")'))
    assert recalled(runtime) == recalled(runtime) == ["bbb"]
    before = policy.stat()
    policy.write_text(forbid('resource.labels.contains("bbb")'))
    os.utime(policy, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert recalled(runtime) == ["aaa"]


@pytest.mark.parametrize("content", ["permit (principal,", "", None], ids=["cut", "empty", "gone"])
def test_a_broken_file_denies_until_it_is_mended(policy, content):
    runtime = governed(policy, PERMIT)
    assert recalled(runtime)
    policy.unlink() if content is None else policy.write_text(content)
    for _ in range(2):
        with pytest.raises(Denied):
            recalled(runtime)
    policy.write_text(PERMIT)
    assert recalled(runtime)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("permit (", "at line 1 is not valid Cedar"),
        (f'// a; "b\n{PERMIT}\n@id(";")\nforbid (a b);', "at line 4 is not valid Cedar"),
        (PERMIT + PERMIT.replace(";", " // unfinished"), "at line 2 is not valid Cedar"),
        pytest.param(forbid("(" * 3000 + "true" + ")" * 3000), "line 2: a policy may", id="deep"),
        pytest.param(forbid(" || ".join(["true"] * 3000)), "line 2: a policy may", id="long"),
        (PERMIT.encode("utf-16"), "save the file as UTF-8"),
        (forbid('resource.lables.contains("a")'), "lables"),
        (forbid('resource.tenant == "acme"'), "optional attribute"),
        ('forbid (principal, action == Action::"node.raed", resource);', "node.raed"),
        (
            'forbid (principal in Group::"temps", action, resource);',
            "add it to the option `groups`",
        ),
        (forbid('principal in Group::"temps"'), "add it to the option `groups`"),
        ("forbid (principal == ?principal, action, resource);", "template"),
        (forbid('resource.labels.contains("Restricted")'), "write 'restricted'"),
        (forbid('resource.labels.containsAny(["a", "PII"])'), "write 'pii'"),
        (forbid('["Web"].contains(resource.trust_zone)'), "write 'web'"),
        (forbid('resource["trust_zone"] like "Web*"'), "write 'w'"),
        (forbid('resource.labels.contains("pii ")'), "write 'pii'"),
        (forbid('resource.labels.contains("hr, pii")'), "containsAny"),
        (forbid('resource.labels.contains("#hr")'), "write 'hr'"),
        (forbid('resource.labels.contains("[hr]")'), "write 'hr'"),
        (forbid('resource.labels.contains("sır")'), "write 'sir'"),
        (forbid('resource.trust_zone == "w\u200beb"'), "write 'web'"),
        (forbid('context has tennant && context.tennant == "a"'), "attribute 'tennant'"),
        (forbid('resource has label && resource.label == "a"'), "attribute 'label'"),
        (forbid('resource == NodeClass::"pii"'), "has no name"),
        ('forbid (principal, action, resource == NodeClass::"pii");', "has no name"),
    ],
)
def test_a_policy_that_could_never_apply_stops_start_up(policy, text, message):
    with pytest.raises(ConfigError, match=f"(?s)policy.cedar: .*{re.escape(message)}"):
        governed(policy, text)


def test_words_with_spaces_and_optional_attributes_are_accepted(policy):
    zone = 'resource.trust_zone like "a b*" || resource.trust_zone == "a, b"'
    text = forbid(f'{zone} || resource has reauthorization || resource.labels.contains("a a")')
    assert recalled(governed(policy, text), [*NODES, {"text": "t", "labels": ["A a"]}]) == [
        "aaa",
        "bbb",
    ]


def test_a_file_saved_on_windows_means_the_same(policy):
    text = "\ufeff// é\n" + forbid('resource.labels.contains("aaa") || principal.name == "Dana"')
    assert recalled(governed(policy, text.replace("\n", "\r\n"))) == ["bbb"]


def test_a_policy_at_the_limits_works_in_a_thread(policy):
    chain = " || ".join(f'principal.name == "{number}"' for number in range(199))
    text = forbid("(" * 30 + f'{chain} || resource.labels.contains("aaa")' + ")" * 30)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(lambda: recalled(governed(policy, f'@type("Group") {text}')))
    assert run.result() == ["bbb"]
