"""An application's own data is not taken for a restriction."""

from datetime import UTC, datetime

import pytest
from langgraph.store.memory import InMemoryStore

from phase_memory import ConfigError, InvalidInput, Runtime
from phase_memory.integrations.langgraph import GovernedStore

NOW = datetime(2030, 6, 15, 12, tzinfo=UTC)
ACME, NAMESPACE = {"tenant": "acme"}, ("memories", "acme")
USERS = [{"text": "tea", "user_id": "alice"}, {"content": {"userId": 42, "issue": "login"}}]


def runtime(**fields):
    return Runtime(clock=lambda: NOW, fields=fields)


def wrapped(**fields):
    return GovernedStore(InMemoryStore(), runtime(**fields), ACME, tenant_position=1)


def item(value):
    return {"namespace": list(NAMESPACE), "key": "k", "value": value}


def recalls(record, context=ACME, **fields):
    plan = runtime(**fields).plan_activation([record], policy_context=context)
    return bool(plan.data["selected"])


@pytest.mark.parametrize(
    "data",
    [
        {"status": "paused"},
        {"state": "Inactive"},
        {"status": "invalid"},
        {"valid_until": "Dec 31, 2030"},
        {"valid_until": "15 June 2030"},
        {"expires": "Tue, 31 Dec 2030 23:59:59 GMT"},
        {"expiry_date": "31/12/2030"},
        {"expiry_date": "01/12/2030"},
        {"expiry": "renewed every year since 2020"},
    ],
    ids=str,
)
def test_ordinary_data_is_recalled_and_stalls_no_write(data):
    assert recalls({"text": "a", **data})
    store = wrapped()
    for value in ({"content": data}, {"text": "a", **data}, {"text": "b", **data}):
        store.put(NAMESPACE, "k", value)
        assert store.get(NAMESPACE, "k").value == value


def test_a_task_can_be_paused_and_resumed():
    store = wrapped()
    for status in ("running", "paused", "running", "inactive"):
        store.put(NAMESPACE, "k", {"text": "task", "status": status})
        assert store.get(NAMESPACE, "k").value["status"] == status


@pytest.mark.parametrize(
    "data",
    [
        {"valid_until": "Jun 14, 2030"},
        {"expires": "Fri, 14-Jun-2030 10:00:00 GMT"},
        {"expiry_date": "14.06.2030"},
        {"invalid_at": "2030/06/14 10:00"},
        {"deleted_at": "spring 2030"},
    ],
    ids=str,
)
def test_a_written_date_that_has_passed_still_counts(data):
    assert not recalls({"text": "a", **data})


@pytest.mark.parametrize(
    "data", [{"status": "expired"}, {"validUntil": "2020-01-01"}, {"active": False}], ids=str
)
def test_a_key_that_is_declared_ordinary_retires_nothing(data):
    for record in ({"text": "a", **data}, {"text": "a", "metadata": data}, item({"content": data})):
        assert not recalls(record)
        assert recalls(record, ordinary=[*data])
        assert not recalls(record | {"state": "deleted"}, ordinary=[*data])


@pytest.mark.parametrize("key", ["labels", "tenant", "expires_at", "colour"])
def test_a_field_of_ours_cannot_be_declared_ordinary(key):
    with pytest.raises(ConfigError, match="ordinary has"):
        runtime(ordinary=key)


@pytest.mark.parametrize("value", USERS, ids=str)
def test_the_error_for_a_user_in_a_value_names_the_remedy(value):
    with pytest.raises(InvalidInput, match='not_tenant = "user_id"'):
        recalls(item(value))
    with pytest.raises(InvalidInput, match='not_tenant = "user_id"'):
        wrapped().put(NAMESPACE, "k", value)


@pytest.mark.parametrize("value", USERS, ids=str)
@pytest.mark.parametrize("mapped", [{}, {"tenant": "namespace.1"}], ids=str)
def test_an_item_whose_user_is_no_tenant_belongs_to_its_namespace(value, mapped):
    assert recalls(item(value), not_tenant="user_id", **mapped)
    assert not recalls(item(value), {"tenant": "alice"}, not_tenant="user_id", **mapped)
    importer = runtime(not_tenant="user_id", **mapped)
    importer.import_graph([item(value)], "g", policy_context=ACME)
    assert importer.plan_activation("g", policy_context=ACME).data["selected"]


def test_a_user_outside_a_value_stays_the_tenant():
    assert not recalls({"memory": "a", "user_id": "alice"}, not_tenant="user_id")


@pytest.mark.parametrize("value", [*USERS, {"content": {"status": "expired"}}], ids=str)
def test_a_wrapped_store_follows_the_config(value):
    store = wrapped(not_tenant="user_id", ordinary="status")
    store.put(NAMESPACE, "k", value)
    assert store.get(NAMESPACE, "k").value == value
