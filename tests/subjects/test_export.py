"""An export has all of one person's memories, nobody else's text, and says what it missed."""

import json
import re

import pytest

from commands import run
from people import MENTIONS, OPS, TENANT, files_with, reopen
from phase_memory import Runtime
from phase_memory.ports import Decision
from stores import refusal, stocked
from support import FunctionGateway, node


@pytest.fixture(scope="module")
def exported(planted):
    with reopen(planted) as runtime:
        return runtime.export_subject(TENANT, mentions=MENTIONS, **OPS).data


def of_type(exported, kind):
    return [each for each in exported["records"] if each["type"] == kind]


def test_it_has_every_memory_whether_withheld_archived_replaced_or_pending(exported):
    texts = {
        kind: {each["text"].strip() for each in of_type(exported, kind)}
        for kind in ("memory", "revision", "pending")
    }
    assert texts == {
        "memory": {
            "Plays the bass xylophone",
            "Xylophone elbow",
            "Sold a xylophone",
            "Likes xylophones",
            "Xylophone in the hold",
            "Tunes her xylophone",
            "Has a red xylophone",
        },
        "revision": {"Plays the xylophone", "Needs a seat for her xylophone"},
        "pending": {"Xylophone wrist"},
    }
    assert exported["complete"]
    assert exported["counts"]["relation"] == 1


def test_it_says_who_wrote_each_and_how_often_it_was_recalled(exported):
    facts = {
        each["text"].strip(): (each["recalled"], each["origin"] and each["origin"]["actor"])
        for each in of_type(exported, "memory")
    }
    assert facts["Plays the bass xylophone"] == (2, "ops")
    assert facts["Xylophone in the hold"] == (1, "ops")
    assert facts["Xylophone elbow"] == (0, "ops")
    assert facts["Tunes her xylophone"] == (0, None)


def test_mentions_are_listed_by_place_without_other_peoples_text_or_names(exported):
    places = {(each["graph"], each["in"]) for each in of_type(exported, "mention")}
    assert places == {
        *(("crm", kind) for kind in ("memory", "revision", "relation")),
        *((name, "memory") for name in ("support", "notes", "assistant")),
        ("support", "revision"),
    }
    assert not re.search("bob|Friday|Oslo|Escalate|boss", json.dumps(exported["records"]))
    assert {each["tenant"] for each in exported["mentions"]} == {"bob", None}


def test_the_log_has_the_export_and_none_of_its_content(planted, exported):
    (event,) = (
        line
        for line in (planted / "audit/events.jsonl").read_text().splitlines()
        if "subject.export" in line
    )
    assert json.loads(event)["details"]["exported"] == exported["counts"]
    assert not re.search(f"{TENANT}|quilla|xylophone", event, re.IGNORECASE)


def test_it_takes_the_right_to_reveal_in_each_store():
    def allowing(answer):
        gateway = FunctionGateway()
        runtime = stocked(node("a", tenant="ann"), gateway=gateway)
        gateway.answer = lambda request: Decision(answer(request))
        return runtime

    blind = allowing(lambda request: request.operation != "memory.reveal")
    assert refusal(blind.export_subject, "ann") == "gateway_denied"
    data = allowing(lambda request: request.graph_id != "g").export_subject("ann").data
    assert [each["store"] for each in data["unreached"]] == ["g"]
    assert len(data["records"]) == 1
    assert refusal(Runtime().bind(tenant="bob").export_subject, "ann") == "context_fixed"


def test_the_page_shows_a_memory_as_text(tmp_path):
    runtime = stocked(node("a", "<script>alert(1)</script>\nsecond line", tenant="ann"))
    runtime.export_subject("ann", html=tmp_path / "ann.html")
    page = (tmp_path / "ann.html").read_text()
    assert "<p>&lt;script&gt;alert(1)&lt;/script&gt;</p><p>second line</p>" in page
    assert "<script" not in page


def test_the_command_names_a_store_that_it_cannot_reach_and_fails(workspace):
    (workspace / "store.db").rename(workspace / "away.db")
    config = workspace / "phase-memory.toml"
    config.write_text(config.read_text().partition("[backends.assistant]")[0])
    options = ["-o", "out.jsonl", "--html", "out.html", "--actor", "ops"]
    done = run("subject", "export", TENANT, *options, cwd=workspace)
    assert done.returncode == 1
    assert "support was not searched" in done.stderr
    head = json.loads((workspace / "out.jsonl").read_text().splitlines()[0])
    assert [each["store"] for each in head["unreached"]] == ["support"]
    assert "This export is incomplete" in (workspace / "out.html").read_text()
    assert {"out.jsonl", "out.html"} <= {*files_with(workspace)}
