"""An application's own data is not taken for a restriction."""

from datetime import UTC, datetime

import pytest
from langgraph.store.memory import InMemoryStore

from phase_memory import Runtime
from phase_memory.integrations.langgraph import GovernedStore

NOW = datetime(2030, 6, 15, 12, tzinfo=UTC)
ACME, NAMESPACE = {"tenant": "acme"}, ("memories", "acme")


def runtime(**fields):
    return Runtime(clock=lambda: NOW, fields=fields)


def wrapped(**fields):
    return GovernedStore(InMemoryStore(), runtime(**fields), ACME, tenant_position=1)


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
