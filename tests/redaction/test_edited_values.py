"""An edit of what was read scrubbed neither swaps, exposes nor loses a hidden value."""

import pytest

from phase_memory import InvalidInput, Runtime

STEPS = {"text": "Coach is ann@example.com", "daily_steps": list(range(5000, 5030))}


def stocked(record, **options):
    runtime = Runtime(**options)
    runtime.import_graph([{"id": "a", **record}], "g")
    return runtime, runtime.read_node("g", "a").data["node"]


def stored(runtime):
    return runtime.read_node("g", "a", raw=True).data["node"]


def test_a_value_follows_its_section():
    def swap(text):
        return text[text.index("# Dev") :] + text[: text.index("# Dev")]

    text = "# Prod\n\npassword: Zx9qw77a\n\n# Dev\n\npassword: Qq1wwe88\n\n"
    runtime, shown = stocked({"text": text})
    runtime.refresh("g", "a", swap(shown["text"]))
    assert stored(runtime)["text"] == swap(text)


@pytest.mark.parametrize("keys", [("name", "email"), ("email", "name")])
def test_look_alikes_that_have_moved_are_not_paired_by_their_order(keys):
    people = [{"name": name, "email": f"{name}@example.com"} for name in ("zoe", "ann")]
    people = [{key: each[key] for key in keys} for each in people]
    runtime, shown = stocked({"text": "contacts", "people": people})
    edited = [each | {"seen": True} for each in reversed(shown["people"])]
    with pytest.raises(InvalidInput, match="placeholder"):
        runtime.refresh("g", "a", fields={"people": edited})
    assert stored(runtime)["people"] == people


@pytest.mark.parametrize("field", ["tags", "labels"])
def test_a_hidden_value_cannot_be_moved_into_a_label(field):
    runtime, shown = stocked({"text": "deploy key AKIA" + "Q3ZT7RNW" + "5XK2M4VB"})
    with pytest.raises(InvalidInput, match="placeholder"):
        runtime.refresh("g", "a", "deploy key", fields={field: [shown["text"].split()[-1]]})


def test_the_zeros_of_a_blanked_list_are_never_stored():
    runtime, shown = stocked(STEPS)
    with pytest.raises(InvalidInput, match="zeros"):
        runtime.refresh("g", "a", fields={"daily_steps": [*shown["daily_steps"][1:], 6000]})
    runtime.refresh("g", "a", fields={"daily_steps": [*shown["daily_steps"], 6000]})
    assert stored(runtime)["daily_steps"] == [*STEPS["daily_steps"], 6000]


def test_scrubbing_a_write_keeps_a_series_but_no_vector():
    vectors = {"v": [0.5, -0.25] * 8, "tokens": STEPS["daily_steps"]}
    runtime, _ = stocked(STEPS | vectors, writes={"scrub": True})
    record = stored(runtime)
    assert record["daily_steps"] == STEPS["daily_steps"]
    assert not any(record["v"] + record["tokens"])
