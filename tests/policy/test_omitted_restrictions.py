"""A write keeps the restrictions that it omits, whatever keys its own data has."""

import pytest
from langgraph.store.memory import InMemoryStore

from phase_memory import Runtime
from phase_memory.integrations.langgraph import GovernedStore

ALICE, NAMESPACE = {"tenant": "alice"}, ("memories", "alice")


def overwritten(old, new):
    """The value that is stored, and whether an agent reads it, once every review is approved."""
    runtime, inner = Runtime(policy={"denied_labels": ["restricted"]}), InMemoryStore()
    inner.put(NAMESPACE, "k", old)
    store = GovernedStore(inner, runtime, ALICE, tenant_position=1)
    store.put(NAMESPACE, "k", new)
    for action in runtime.list_reviews(policy_context=ALICE).data["actions"]:
        runtime.record_review(action, approved=True, actor="reviewer", policy_context=ALICE)
    store.apply_approved()
    return inner.get(NAMESPACE, "k").value, store.get(NAMESPACE, "k") is not None


@pytest.mark.parametrize("key", ["labels", "tags"])
@pytest.mark.parametrize(
    "data",
    [
        {"content": {"label": "Home"}},
        {"content": {"labels": ["bug"]}},
        {"content": [{"tags": ["a"]}]},
        {"label": "Home"},
    ],
    ids=str,
)
def test_a_label_in_the_data_lifts_no_other(key, data):
    value, is_read = overwritten({"text": "a", key: ["restricted"], **data}, {"text": "b", **data})
    assert (value["text"], value[key], is_read) == ("b", ["restricted"], False)


def test_a_label_in_the_content_keeps_the_labels_beside_it():
    old = {"content": {"label": "Home", "labels": ["restricted"]}}
    new = {"content": {"label": "Work"}}
    assert overwritten(old, new) == (new | {"labels": ["restricted"]}, False)


@pytest.mark.parametrize("data", [{"expires": 3600}, {"content": {"valid_to": "2999-01-01"}}])
def test_a_date_in_the_data_lifts_no_expiry(data):
    value, _ = overwritten({"text": "a", "expires_at": "2990-01-01"}, {"text": "b", **data})
    assert value["expires_at"].startswith("2990-01-01")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"labels": ["restricted"]}, {"labels": []}),
        ({"label": "restricted"}, {"label": "Home"}),
        ({"content": {"labels": ["restricted"]}}, {"content": {"labels": []}}),
    ],
    ids=str,
)
def test_a_label_is_lifted_where_it_was_stated(old, new):
    assert overwritten({"text": "a", **old}, {"text": "b", **new}) == ({"text": "b", **new}, True)
