import json
import socket

import pytest
import spacy

from phase_memory import ConfigError, Runtime
from phase_memory.integrations.mcp.nodes import entity, observation
from phase_memory.testing import RedactorContract
from phase_memory_presidio import PresidioRedactor
from phase_memory_presidio.passages import WINDOW, passages


@pytest.fixture(scope="module", autouse=True)
def no_downloads():
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("these tests have no network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(spacy.cli, "download", refuse)
        yield
    assert not attempts


@pytest.fixture(scope="module")
def redactor(model_folder):
    return PresidioRedactor()


class TestContract(RedactorContract):
    text = "Yesterday I spoke with Dana Reyes about the invoice."
    value = "Dana Reyes"


def test_names_and_places_go_as_well_as_patterns(model_folder, tmp_path):
    (tmp_path / "config.toml").write_text("""
        gateway.use = "allow-all"
        sinks = [{ use = "memory" }]
        redactors = [{ use = "patterns" }, { use = "presidio", allow = ["paris"] }]
    """)
    node = {
        "id": "n10",
        "text": "Dana Reyes moved from Paris to Lisbon. Write to dana@example.com on Monday.",
        "metadata": {"said_by": "Maria Garcia"},
    }
    envelope = Runtime.from_config(tmp_path / "config.toml").plan_activation([node])
    assert envelope.data["selected"] == [
        {
            "id": "n10",
            "text": "[REDACTED:person] moved from Paris to [REDACTED:location]. "
            "Write to [REDACTED:email] on Monday.",
            "metadata": {"said_by": "[REDACTED:person]"},
        }
    ]


def test_ids_are_not_taken_for_names(redactor):
    ids = [f"{prefix}{number}" for prefix in ("n", "mem-", "N") for number in range(100)]
    assert not any(redactor.find([*ids, "82ef4b44-a52e-464a-9181-002d42c76a68"]))
    assert all(redactor.find(["Alice", "Berlin", "Dana Reyes, room 12"]))


def test_the_ids_that_the_mcp_server_makes_are_not_read():
    node = observation(entity("Ada", "person")["id"], "Ada", "Rows")
    assert not [*passages(node["id"]), *passages(node["derived_from"][0])]


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_names_in_json_are_found_and_it_stays_json(redactor, layout):
    def record(who, where, other):
        return {"who": who, "n": [1, None], "trip": {"to": [where], "with": other}, "ok": True}

    text = json.dumps(record("Dana Reyes", "Lisbon", "Maria Garcia"), **layout)
    (plain, nested), _ = Runtime(redactors=[redactor]).scrubber.scrub([text, json.dumps([text])])
    expected = record("[REDACTED:person]", "[REDACTED:location]", "[REDACTED:person]")
    assert json.loads(plain) == json.loads(json.loads(nested)[0]) == expected


def test_a_name_does_not_run_into_the_next_item_of_a_list(redactor):
    assert redactor.find(["Dana Reyes\n- Likes tea"]) == [[(0, 10, "person", False)]]


@pytest.mark.parametrize("shift", [-14, -7, -2, 0])
def test_a_name_at_the_edge_of_a_window_is_found_whole(redactor, shift):
    lead = ("It rained. " * WINDOW)[: WINDOW + shift - 15].ljust(WINDOW + shift - 14)
    text = f"{lead} I spoke with Dana Reyes about it. " + "It rained. " * 50
    (spans,) = redactor.find([text])
    assert "Dana Reyes" in [text[span.start : span.end] for span in spans]


def test_kinds_choose_what_is_found(model_folder):
    redactor = PresidioRedactor(model_folder=model_folder, kinds=["ORGANIZATION"])
    assert redactor.find(["Dana Reyes works at Microsoft."]) == [[(20, 29, "organization", False)]]


def test_no_word_of_a_memory_stays_in_the_model(redactor):
    redactor.find(["Zbigniewa Quaxlor lives in Lisbon."])
    assert "Quaxlor" not in redactor._nlp.vocab.strings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "no_such_model"}, "none is downloaded"),
        ({"model": "blank:en"}, "cannot find 'person'"),
        ({"kinds": ["persons"]}, "some of: person, location"),
        ({"kinds": []}, "some of: person, location"),
    ],
)
def test_a_redactor_that_would_find_nothing_stops_start_up(options, message):
    with pytest.raises(ConfigError, match=message):
        PresidioRedactor(**options)
