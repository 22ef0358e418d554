"""Restrictions in the forms in which other systems write them, on every path."""

import io
import json
from datetime import UTC, date, datetime, timedelta

import pytest
from langgraph.store.memory import InMemoryStore

from phase_memory import ConfigError, InvalidInput, MemoryGraph, Runtime
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.ports import Decision

NOW = datetime(2030, 6, 15, 12, tzinfo=UTC)
PAST, FUTURE = "2020-01-01T00:00:00Z", "2040-01-01T00:00:00Z"
BOB = {"tenant": "bob", "denied_labels": ["restricted", "top secret"]}
OWN = ("memories", "bob")


def runtime_at(now=NOW, **options):
    return Runtime(clock=lambda: now, **options)


def jsonl(*records):
    return io.BytesIO("".join(json.dumps(each) + "\n" for each in records).encode())


def node(fields):
    return {"id": "n", "text": "a memory", **fields}


def item(fields, namespace=OWN):
    return {"namespace": list(namespace), "key": "k", "value": {"text": "a memory", **fields}}


def selects(runtime, graph, context=BOB):
    return bool(runtime.plan_activation(graph, policy_context=context).data["selected"])


def stored(runtime, record, context=BOB):
    runtime.import_graph([record], "g", policy_context={"tenant": context.get("tenant")})
    return selects(runtime, "g", context)


def live(runtime, record, context=BOB):
    inner = InMemoryStore()
    inner.put(tuple(record["namespace"]), "k", record["value"])
    store = GovernedStore(inner, runtime, context, tenant_position=1, shared=[("facts",)])
    return bool(store.search(()))


def streamed(runtime, record, context=BOB):
    output = io.BytesIO()
    runtime.redact(jsonl(record), output=output, policy_context=context)
    return b"a memory" in output.getvalue()


ITEM_PATHS = {"dump": lambda r, i, c=BOB: selects(r, jsonl(i), c), "import": stored, "live": live}
PATHS = {
    "list": lambda r, f, c=BOB: selects(r, [node(f)], c),
    "graph": lambda r, f, c=BOB: selects(r, MemoryGraph([node(f)]), c),
    "file": lambda r, f, c=BOB: selects(r, jsonl(node(f)), c),
    "stored": lambda r, f, c=BOB: stored(r, node(f), c),
    **{
        f"item {name}": lambda r, f, c=BOB, path=path: path(r, item(f), c)
        for name, path in ITEM_PATHS.items()
    },
    **{
        f"langmem {name}": lambda r, f, c=BOB, path=path: path(
            r, item({}) | {"value": {"kind": "Fact", "content": {"text": "a memory", **f}}}, c
        )
        for name, path in ITEM_PATHS.items()
    },
}


def showing(fields, /, context=BOB, **options):
    """The paths on which a record with these fields is recalled."""
    return {name for name, path in PATHS.items() if path(runtime_at(**options), fields, context)}


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": ["restricted"]},
        {"tags": ["restricted"]},
        {"Tags": "a, RESTRICTED"},
        {"tag": "#restricted"},
        {"tags.0": "a", "tags.1": "restricted"},
        {"tags": '["a", "restricted"]'},
        {"tags": [1, 2.5, None, {"name": "restricted"}]},
        {"tags": {"restricted": True}},
        {"tags": ["a"], "metadata": {"tags": ["restricted"]}},
        {"metadata": '{"tags": ["restricted"]}'},
        {"metadata": [{"key": "tags", "value": "restricted"}]},
        {"metadata.tags": "hr restricted"},
        {"policy": {"tags[0]": "restricted"}},
        {"tags": [*map(str, range(1500)), "restricted"]},
        {"labels": "hr restricted"},
        {"labels": "#hr#restricted"},
        {"labels": ["hr (restricted)."]},
        {"labels": ["level:restricted"]},
        {"labels": ["very top secret plans"]},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_a_tag_or_a_word_within_a_label_denies(fields):
    assert showing(fields) == set()
    assert not streamed(runtime_at(), node(fields))


@pytest.mark.parametrize("fields", [{"tags": ["hr"]}, {"labels": "hr team"}], ids=str)
def test_a_tag_or_a_word_never_satisfies_a_requirement(fields):
    assert showing(fields, BOB | {"required_labels": ["hr"]}) == set()


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"expires_at": PAST}},
        {"metadata": {"expiration_date": "2030-06-14"}},
        {"metadata.expiresAt": 1_600_000_000_000},
        {"metadata": {"expires_at": "1600000000"}},
        {"metadata": {"expires_at": "Wed, 01 Jan 2020 00:00:00 GMT"}},
        {"expires_at": FUTURE, "metadata": {"expires_at": PAST}},
        {"invalid_at": PAST, "expired_at": None},
        {"valid_until": "2020-01-01"},
        {"metadata": {"archived": True}},
        {"archived": True},
        {"state": "deleted"},
        {"state": "MemoryState.paused"},
        {"state": "Texas", "metadata": {"Status": " ARCHIVED "}},
        {"is_deleted": 1},
        {"deleted": "true"},
        {"deleted_at": "2020-01-01 10:00:00"},
        {"deletedAt": {"$date": PAST}},
        {"is_active": False},
    ],
    ids=str,
)
def test_what_another_system_has_retired_is_not_recalled(fields):
    assert showing(fields) == set()


@pytest.mark.parametrize(
    "fields",
    [
        {"tags": ["unrestricted", "non-restricted"], "labels": ["not_restricted"]},
        {"tags": [1, 2.5, {"a": [{}]}, "\x1b[0m"], "tag": 7},
        {"tags": {"restricted": False}},
        {"state": "Texas", "status": 200, "metadata": {"state": {"step": 1.5}}},
        {"status": "not deleted", "active": ""},
        {"deleted": ["a.txt"], "removed": 3, "deleted_at": None, "is_deleted": 0},
        {"deleted_at": "0001-01-01T00:00:00Z", "archived_at": "9999-12-31"},
        {"expires": 3600, "expiry": "never", "metadata": {"archived": "partly"}},
        {"invalid_at": FUTURE, "valid_until": "9999-12-31"},
        {"metadata": {"expires_at": "9999-12-31T23:59:59-05:00"}},
        {"tenant": "bob", "owner": "alice"},
        {"owner": "", "group_id": None, "customer": True},
    ],
    ids=str,
)
def test_ordinary_data_under_those_keys_is_still_recalled(fields):
    assert showing(fields) == set(PATHS)


class ByLabel:
    def __init__(self, allows):
        self.allows = allows

    def decide(self, requests):
        return [Decision(not r.node_class or self.allows(r.node_class.labels)) for r in requests]


@pytest.mark.parametrize("fields", [{"tags": ["hr"]}, {"labels": ["hr team"]}], ids=str)
def test_a_tag_meets_a_gateways_forbid_but_not_its_permit(fields):
    def is_allowed(allows):
        return selects(Runtime(gateway=ByLabel(allows)), [node(fields)], {})

    assert not is_allowed(lambda labels: "hr" not in labels)
    assert not is_allowed(lambda labels: "hr" in labels)
    assert is_allowed(lambda labels: "legal" not in labels)


class Blind:
    ignores_labels = True

    def decide(self, requests):
        return [Decision(True)] * len(requests)


def test_the_short_cut_for_a_gateway_that_ignores_labels_changes_no_result():
    tags = ["x", "HR", "a hr", "chr", "\uff48\uff52", "h\u200br", "a\x7fhr", {"hr": 1}, 7, "17"]
    nodes = [{"id": f"n{at}", "text": "x", "tags": [f"t{at}", tag]} for at, tag in enumerate(tags)]
    graph = MemoryGraph(nodes)
    for denied, withheld in [(["hr"], 6), (["7"], 1), ([], 0)]:
        results = []
        for gateway in (Blind(), ByLabel(lambda _: True)):
            runtime, output = Runtime(gateway=gateway), io.BytesIO()
            call = {"policy_context": {"denied_labels": denied}}
            runtime.redact(jsonl(*nodes), output=output, **call)
            results.append((output.getvalue(), runtime.plan_activation(graph, **call).data))
        assert results[0] == results[1]
        assert results[0][1]["withheld"] == results[0][0].count(b"denied_label") == withheld


def test_a_summary_is_withheld_for_the_saved_tag_of_its_source():
    summary = node({"derived_from": ["a"], "source_classes": {"a": {"tags": ["restricted"]}}})
    assert not selects(Runtime(), [summary])


@pytest.mark.parametrize(
    "fields", [{"tags": ["restricted"]}, {"state": "deleted"}, {"invalid_at": PAST}], ids=str
)
def test_new_metadata_lifts_nothing_that_the_old_one_said(fields):
    runtime = runtime_at()
    runtime.import_graph([node({"metadata": fields})], "g")
    assert runtime.refresh("g", "n", fields={"metadata": {"seen": 2}}).data["applied"]
    assert not selects(runtime, "g")


def test_dropping_a_tag_waits_for_a_review():
    runtime = runtime_at()
    runtime.import_graph([node({"tags": ["restricted"]})], "g")
    assert not runtime.refresh("g", "n", fields={"tags": []}).data["applied"]
    assert not selects(runtime, "g")


def test_renewing_a_node_overrules_the_hints_that_retired_it():
    runtime = runtime_at()
    hints = {"state": "Texas", "status": "archived", "metadata": {"expires_at": PAST}}
    runtime.import_graph([node(hints)], "g")
    assert not selects(runtime, "g")
    runtime.refresh(
        "g", "n", fields={"archived": False, "expires_at": FUTURE}, approval_marker="ops"
    )
    assert runtime.plan_activation("g").data["selected"][0]["state"] == "Texas"


OWNERS = [
    ({"owner": "alice"}, "owner"),
    ({"customerId": 7}, "customerId"),
    ({"metadata": {"org_id": "alice"}}, "metadata.org_id"),
    ({"group_id": ["alice", "carol"]}, "group_id"),
]


@pytest.mark.parametrize("path", ["list", "file"])
@pytest.mark.parametrize(("fields", "key"), OWNERS)
def test_an_owner_with_no_tenant_is_refused_until_the_config_settles_it(fields, key, path):
    with pytest.raises(InvalidInput, match=f'tenant = "{key}" if .* not_tenant = ') as error:
        PATHS[path](Runtime(), fields)
    assert "alice" not in str(error.value)
    assert PATHS[path](Runtime(), fields, {})
    assert PATHS[path](Runtime(fields={"not_tenant": key}), fields)


def test_an_owner_in_a_shared_namespace_is_withheld():
    shared = item({"owner": "alice"}, ("facts",))
    assert not live(Runtime(), shared)
    assert live(Runtime(), shared, {})


def test_not_tenant_takes_only_keys_that_could_be_a_tenant():
    with pytest.raises(ConfigError, match="never taken for a tenant"):
        Runtime(fields={"not_tenant": "tenant_id"})


@pytest.mark.parametrize("fields", [None, {"tenant": "namespace.1"}])
@pytest.mark.parametrize(
    "value", [{"user_id": "bob"}, {"tenant": "bob"}, {"metadata": {"userId": "bob"}}], ids=str
)
def test_an_item_that_names_another_owner_than_its_namespace_is_nobodys(value, fields):
    runtime, namespace = Runtime(fields=fields), ("memories", "alice")
    for context in ({"tenant": "alice"}, BOB):
        assert not live(runtime, item(value, namespace), context)
        with pytest.raises(InvalidInput, match="disagrees"):
            selects(runtime, [item(value, namespace)], context)
    store = GovernedStore(InMemoryStore(), runtime, {"tenant": "alice"}, tenant_position=1)
    with pytest.raises(InvalidInput, match="disagrees"):
        store.put(namespace, "k", {"text": "a memory", **value})


def test_an_item_may_name_a_user_of_its_namespace():
    record = item({"user_id": "ann"}, ("memories", "bob", "ann"))
    for path in ITEM_PATHS.values():
        assert path(Runtime(fields={"tenant": "namespace.1"}), record)


UNSET = [0, -1, "0", "0001-01-01", "0001-01-01T00:00:00+01:00", "1970-01-01T00:00:00Z"]


@pytest.mark.parametrize("unset", [*UNSET, -62135596800, "0000-00-00 00:00:00"])
def test_a_zero_time_is_no_time(unset):
    times = dict.fromkeys(("expires_at", "created_at", "updated_at", "deleted_at"), unset)
    assert showing(times) == set(PATHS)
    runtime = runtime_at()
    runtime.import_graph([node(times)], "g")
    plan = runtime.plan_lifecycle("g")
    assert (plan.data["actions"], list(plan.diagnostics)) == ([], [])


@pytest.mark.parametrize("fields", [None, {"expires_at": "expiration_date"}])
def test_an_expiration_date_lasts_through_its_day(fields):
    last_day, midnight = {"expiration_date": "2030-06-15"}, datetime(2030, 6, 16, tzinfo=UTC)
    assert showing(last_day, now=midnight - timedelta(seconds=1), fields=fields) == set(PATHS)
    assert showing(last_day, now=midnight, fields=fields) == set()
    assert selects(runtime_at(), [node({"expiration_date": date(2030, 6, 15)})])
    assert showing({"expiration_date": "2030-06-15T11:00:00Z"}, fields=fields) == set()
