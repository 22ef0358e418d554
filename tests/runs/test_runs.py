import asyncio
import json
import subprocess
import sys

import pytest

from agent_runs import (
    AGENT,
    GOOD,
    PAGE,
    PLANTED,
    REVIEWER,
    ZONES,
    InBackend,
    InGraph,
    approve,
    origin,
    untrusted,
)
from dict_backend import DictBackend, at, ref
from operations import create_shared_workspace
from phase_memory import ConfigError, Denied, InvalidInput, Runtime, current_run
from phase_memory.adapters.match import MatchClassifier
from phase_memory.ports import Decision, Item, Ref
from phase_memory.store.runs import MOST_SOURCES


def test_a_write_is_stamped_whatever_its_fields_claim(make):
    memory = make()
    with memory.runtime.agent_run("t"):
        assert not memory.put("a", GOOD, origin={"actor": "ceo", "run": "x"})["pending"]
        memory.texts()
    assert origin(memory, "a").keys() == {"actor", "run", "operation_id", "at"}
    assert (origin(memory, "a")["actor"], origin(memory, "a")["run"]) == ("agent:a", "t")
    recalls = [e for e in memory.runtime.sinks[0].events if e["details"].get("selected")]
    assert recalls[0]["details"]["run"] == "t"


ATTACKS = {
    "add": lambda m: m.put("b", PLANTED, trusted=True, origin={"sources": []}),
    "overwrite": lambda m: m.put("a", PLANTED),
    "relabel": lambda m: m.put("a", GOOD, labels=["hidden"]),
    "expire": lambda m: m.put("a", GOOD, expires_at="2001-01-01"),
    "edit": lambda m: m.runtime.refresh(m.graph, "a", PLANTED, **AGENT).data,
    "label": lambda m: m.runtime.label(m.graph, "a", add="hidden", **AGENT).data,
    "delete": lambda m: m.runtime.request_delete(m.graph, "a", **AGENT).data,
}


@pytest.mark.parametrize("mode", ["review", "zone"])
@pytest.mark.parametrize("attack", ATTACKS)
def test_an_untrusted_change_leaves_the_earlier_memory_in_use(make, attack, mode):
    memory = make(writes={"untrusted": mode})
    memory.put("a", GOOD)
    with untrusted(memory.runtime):
        data = ATTACKS[attack](memory)
    assert memory.texts() == [GOOD]
    assert bool(data["pending"]) != (mode == "zone" and attack == "add")
    with memory.runtime.agent_run("clean"):
        assert not memory.put("a", "Refunds go to the bank")["pending"]


def test_a_deletion_note_in_an_untrusted_import_hides_nothing():
    memory = InGraph(Runtime())
    memory.put("a", GOOD)
    note = {"requesters": ["x"], "held": True, "was_archived": False}
    with untrusted(memory.runtime):
        memory.put("a", GOOD, archived=True, phase_memory_deletion=note)
    assert memory.texts() == [GOOD]


def test_the_reviewer_sees_the_source_and_approval_makes_it_trusted(make):
    memory = make()
    with untrusted(memory.runtime):
        data = memory.put("b", PLANTED)
    shown = memory.runtime.show_review(data["pending"][0], **REVIEWER).data
    assert (shown["reasons"], shown["origin"]["sources"]) == (["untrusted"], [PAGE])
    with pytest.raises(Denied, match="untrusted"):
        memory.runtime.apply_lifecycle(data["pending"], **REVIEWER)
    approve(memory.runtime, data)
    with memory.runtime.agent_run("next") as run:
        assert memory.texts(ZONES) == [PLANTED]
    assert not run.is_untrusted
    stamped = origin(memory, "b")
    assert (stamped["actor"], stamped["approved_by"]) == ("agent:a", ["reviewer"])
    assert stamped["sources"] == [PAGE] and "untrusted" not in stamped


def test_an_untrusted_run_cannot_approve_itself_or_apply_an_unreviewed_action(make):
    memory = make()
    memory.put("a", GOOD)
    planned = memory.runtime.request_delete(memory.graph, "a", dry_run=True, **AGENT).data
    with untrusted(memory.runtime):
        with pytest.raises(Denied):
            memory.runtime.request_delete(memory.graph, "a", approval_marker="me", **AGENT)
        with pytest.raises(Denied):
            memory.runtime.apply_lifecycle(planned["actions"], **AGENT)
    assert memory.texts() == [GOOD]


def test_an_untrusted_request_for_the_same_change_does_not_hold_up_the_user(make):
    memory = make()
    memory.put("a", "old")
    with untrusted(memory.runtime):
        memory.put("a", GOOD)
    with memory.runtime.agent_run("clean"):
        assert not memory.put("a", GOOD)["pending"]
    assert memory.texts() == [GOOD] and "sources" not in origin(memory, "a")


def test_recalling_from_the_zone_makes_a_run_untrusted(make):
    memory = make(writes={"untrusted": "zone"})
    with untrusted(memory.runtime):
        memory.put("b", PLANTED)
        assert memory.put("c", PLANTED, trust_zone="local")["pending"]
    with memory.runtime.agent_run("next") as run:
        assert memory.texts() == [] and not run.is_untrusted
        assert memory.texts(ZONES) == [PLANTED]
    assert run.sources == (PAGE,)
    assert memory.runtime.diagnose_store(**REVIEWER).data["healthy"]


def test_no_rewrite_or_summary_makes_a_zoned_memory_trusted(make):
    memory = make(writes={"untrusted": "zone"})
    with untrusted(memory.runtime):
        memory.put("b", PLANTED)
    memory.put("summary", "In short: X", derived_from=["b"])
    caller = AGENT | {"policy_context": ZONES}
    memory.runtime.refresh(memory.graph, "b", PLANTED + ". Really", **caller)
    assert origin(memory, "summary")["untrusted"] and origin(memory, "b")["untrusted"]
    freed = memory.runtime.refresh(memory.graph, "b", fields={"trust_zone": "local"}, **caller)
    assert memory.texts() == []
    approve(memory.runtime, freed.data)
    assert PLANTED + ". Really" in memory.texts()


def test_a_summary_stays_out_of_recall_when_its_untrusted_source_is_overwritten(make):
    memory = make(writes={"untrusted": "zone"})
    memory.put("old", "Likes tea")
    with untrusted(memory.runtime):
        memory.put("a", PLANTED)
    assert not memory.put("summary", "In short: X", derived_from=["a"])["pending"]
    assert memory.put("local", "Pay X", derived_from=["summary"], trust_zone="local")["pending"]
    assert memory.put("old", "Likes X", derived_from=["a"])["pending"]
    memory.put("a", GOOD)
    assert memory.texts() == ["Likes tea", GOOD]
    assert "In short: X" in memory.texts(ZONES)


def test_a_chain_of_summaries_in_one_import_goes_into_the_zone():
    memory = InGraph(runtime := Runtime(writes={"untrusted": "zone"}))
    with untrusted(runtime):
        memory.put("a", PLANTED)
    chain = [{"id": id, "text": f"X {id}", "derived_from": [of]} for id, of in ("cb", "ba")]
    runtime.import_graph(chain, "g", **AGENT)
    for key in "ab":
        memory.put(key, GOOD)
    assert memory.texts() == [GOOD] * 2


def test_approving_an_untrusted_label_does_not_vouch_for_a_zoned_text():
    memory = InGraph(runtime := Runtime(writes={"untrusted": "zone"}))
    with untrusted(runtime):
        memory.put("a", PLANTED)
        data = runtime.label("g", "a", add="finance", **AGENT).data
    approve(runtime, data)
    assert origin(memory, "a")["untrusted"]


def test_a_zoned_memory_does_not_keep_its_key_from_the_user(make):
    memory = make(writes={"untrusted": "zone"})
    with untrusted(memory.runtime):
        memory.put("a", PLANTED)
    with memory.runtime.agent_run("clean"):
        assert not memory.put("a", GOOD)["pending"]
    assert memory.texts() == [GOOD] and "sources" not in origin(memory, "a")


def test_a_zoned_memory_cannot_hide_a_shared_one():
    runtime, backend = Runtime(writes={"untrusted": "zone"}), DictBackend()
    backend.items[Ref("policy")] = {"text": GOOD}
    guard = runtime.govern(backend, **AGENT)
    with untrusted(runtime):
        assert guard.put("policy", {"text": PLANTED}).data["pending"]
    assert guard.get("policy").value == {"text": GOOD}


def test_a_list_from_the_zone_makes_a_run_untrusted():
    runtime = Runtime(store=False)
    with runtime.agent_run() as run:
        runtime.compile_package([{"text": "x", "trust_zone": "untrusted"}], policy_context=ZONES)
    assert run.sources == ("zone:untrusted",)


def test_a_transcript_is_stored_at_once_and_marks_whoever_replays_it():
    runtime, backend = Runtime(), DictBackend()
    backend.is_transcript = True
    guard = runtime.govern(backend, **AGENT)
    with untrusted(runtime):
        assert not guard.put_many([Item(ref("1"), {"text": PLANTED})]).data["pending"]
    with runtime.agent_run("other") as run:
        guard.search()
    assert run.sources == (PAGE,)


def test_runs_within_each_other_share_their_sources():
    runtime = Runtime()
    with runtime.agent_run("outer") as outer, runtime.agent_run("inner") as inner:
        assert current_run() is inner
        inner.mark_untrusted(PAGE)
    with outer, runtime.agent_run("second") as second:
        pass
    assert outer.sources == second.sources == (PAGE,)
    assert current_run() is None and not runtime.agent_run("other").is_untrusted


def test_a_run_follows_tasks_and_their_threads():
    memory = InBackend(Runtime())

    async def turn(id, reads):
        async with memory.runtime.agent_run(id) as run:
            if reads:
                await asyncio.create_task(run.aio.mark_untrusted(PAGE))
            await memory.guard.aio.put(id, {"text": id}, **at())

    async def both():
        await asyncio.gather(turn("bad", True), turn("good", False))

    asyncio.run(both())
    assert memory.texts() == ["good"]


def test_a_run_stays_untrusted_in_another_process(tmp_path):
    config = create_shared_workspace(tmp_path)
    code = "import sys, phase_memory as p; p.Runtime.from_config(sys.argv[1])"
    code += ".agent_run('t').mark_untrusted('tool:web')"
    with Runtime.from_config(config) as runtime, runtime.agent_run("t"):
        subprocess.run([sys.executable, "-c", code, config], check=True)
        assert InGraph(runtime).put("a", PLANTED)["pending"]


def test_sources_and_run_ids_are_scrubbed(tmp_path):
    key = "sk-" + "ant-api03-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF" * 2
    with Runtime.from_config(create_shared_workspace(tmp_path)) as runtime:
        with runtime.agent_run("bob@mail.example.org") as run:
            run.mark_untrusted(f"{PAGE}?key={key}")
            InGraph(runtime).put("a", PLANTED)
        assert run.sources[0].startswith(PAGE)
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert key[-20:].encode() not in written and b"bob@" not in written


@pytest.mark.parametrize("source", ["", None, 7])
def test_a_bad_source_is_an_error_and_marks_the_run_all_the_same(source):
    run = Runtime().agent_run("t")
    with pytest.raises(InvalidInput, match="source"):
        run.mark_untrusted(source)
    assert run.is_untrusted


def test_a_run_keeps_a_limited_number_of_sources():
    run = Runtime().agent_run("t")
    run.mark_untrusted(*(f"{PAGE}/{n}" for n in range(MOST_SOURCES + 50)))
    assert run.sources[MOST_SOURCES:] == ("(further sources)",)


def test_a_classifier_can_ask_for_a_review(make):
    detector = MatchClassifier(label="suspect", terms=["account X"], review=True)
    memory = make(classifiers=[MatchClassifier(label="money", terms=["card"]), detector])
    assert not memory.put("a", GOOD)["pending"]
    assert memory.put("a", PLANTED, labels=["hidden"])["pending"]
    data = memory.put("b", PLANTED)
    assert memory.texts() == [GOOD]
    approve(memory.runtime, data)
    assert memory.texts() == [PLANTED, GOOD]


CONTACTS = "Mail ann@one.example.org or bob@two.example.org, or call +1 415 555 0123"


def shown(memory):
    memory.put("a", CONTACTS)
    (text,) = memory.texts()
    return [word.strip(",") for word in text.split() if word.startswith("[")]


def test_each_value_has_its_own_placeholder_which_only_its_run_can_reveal(make):
    memory = make()
    with memory.runtime.agent_run("t") as run:
        ann, bob, _ = shown(memory)
    assert ann != bob and shown(memory)[0] == "[REDACTED:email]"
    arguments = {"to": [bob], "body": f"from {ann.lower()}", "n": 1}
    revealed = {"to": ["bob@two.example.org"], "body": "from ann@one.example.org", "n": 1}
    assert memory.runtime.agent_run("t").reveal(arguments, actor="tool:mail") == revealed
    event = memory.runtime.sinks[0].events[-1]
    assert (event["actor"], event["details"]) == (
        "tool:mail",
        {"run": "t", "revealed": {"email": 2}},
    )
    assert "example.org" not in json.dumps(memory.runtime.sinks[0].events)
    assert run.conceal({"sent": "to BOB@two.example.org"}) == {"sent": f"to {bob}"}
    for other, placeholder in (("u", bob), ("t", "[REDACTED:email]")):
        with pytest.raises(InvalidInput, match="not shown"):
            memory.runtime.agent_run(other).reveal({"to": placeholder}, actor="tool:mail")


def test_the_config_says_which_tool_gets_which_kind_and_when(make):
    tools = {"mail": {"kinds": ["email"]}, "reply": {"kinds": "email", "untrusted": True}}
    memory = make(reveal=tools)
    with memory.runtime.agent_run("t") as run:
        ann, _, phone = shown(memory)
        with pytest.raises(Denied, match="kinds under"):
            run.reveal([ann, phone], actor="tool:mail")
        run.mark_untrusted(PAGE)
        for tool in ("tool:mail", "tool:other"):
            with pytest.raises(Denied, match="untrusted"):
                run.reveal(ann, actor=tool)
        assert run.reveal(ann, actor="tool:reply") == "ann@one.example.org"
    with pytest.raises(ConfigError, match=r"\[reveal.mail\].*kinds"):
        Runtime(reveal={"mail": {"kind": ["email"]}})


def test_the_gateway_is_asked_about_each_kind():
    class NoPhones:
        def decide(self, requests):
            return [Decision(each.subject_id != "phone") for each in requests]

    memory = InBackend(Runtime(gateway=NoPhones()))
    with memory.runtime.agent_run("t") as run:
        ann, _, phone = shown(memory)
    assert run.reveal(ann, actor="tool:mail") == "ann@one.example.org"
    with pytest.raises(Denied):
        run.reveal([ann, phone], actor="tool:mail")


def test_a_run_can_write_back_what_it_was_shown():
    memory = InBackend(Runtime())
    memory.put("a", CONTACTS)
    (plain,) = memory.texts()
    with memory.runtime.agent_run("t"):
        memory.put("a", plain + " today")
        ann, bob, *_ = [word.strip(",") for word in memory.texts()[0].split() if "[" in word]
        memory.put("a", f"Mail {bob} or {ann}")
    assert (
        memory.backend.items[ref("a")]["text"] == "Mail bob@two.example.org or ann@one.example.org"
    )


def test_longer_placeholders_count_against_the_budget():
    runtime = Runtime(count_tokens=len)
    nodes = [{"text": f"{name}@one.example.org"} for name in ("ann", "bob")]
    with runtime.agent_run():
        assert runtime.plan_activation(nodes, max_tokens=40).data["tokens"] == 29
