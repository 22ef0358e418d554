"""Paging the queue, and reviewing for every tenant without the right to read raw memory."""

import sqlite3
from contextlib import closing

import pytest

from commands import run
from phase_memory import InvalidInput, NotFound, Runtime
from phase_memory.adapters.rules import RulesGateway
from phase_memory.config.workspace import create_workspace
from phase_memory.ports import Decision
from stores import EVERYONE, STORES, approve, of, open_store, pending, refusal, stocked
from support import EMAIL, node

RIGHTS = ["review.record", "event.read", "node.read", "lifecycle.apply", "memory.delete_request"]
DANA = {"actor": "dana", **EVERYONE}


def queued(runtime, count=12):
    """Deletions by two agents in two tenants, oldest first."""
    nodes = [node(f"n{at}", f"Note {at} of {EMAIL}", tenant="ab"[at % 2]) for at in range(count)]
    runtime.import_graph(nodes, "g", actor="ops", **EVERYONE)
    return [
        pending(runtime.request_delete("g", n["id"], actor=f"agent:{at % 3}", **of(n["tenant"])))
        for at, n in enumerate(nodes)
    ]


def every_page(runtime, **options):
    found, after = [], None
    while True:
        data = runtime.list_reviews(limit=2, after=after, **options).data
        assert len(data["actions"]) <= 2
        found += data["actions"]
        if (after := data["next"]) is None:
            return found


@pytest.mark.parametrize("store", STORES)
def test_pages_add_up_to_the_whole_list(store, tmp_path):
    with Runtime(store=open_store(store, tmp_path)) as runtime:
        actions = queued(runtime)
        approve(runtime, actions[0], approved=False, **EVERYONE)
        assert every_page(runtime, **EVERYONE) == actions[1:]
        assert every_page(runtime, settled=True, **of("a")) == actions[::2]
        assert every_page(runtime, requester="agent:2", **EVERYONE) == actions[2::3]
        assert every_page(runtime, kind="refresh", **EVERYONE) == []
        assert every_page(runtime, reason="delete", graph_id="g", **of("b")) == actions[1::2]
        oldest = runtime.show_review(actions[2], **of("a")).data["requested_at"]
        assert runtime.count_reviews(**of("a")).data == {"open": 5, "oldest_requested_at": oldest}
        assert runtime.count_reviews(at_most=7, **EVERYONE).data["open"] == 7
        assert runtime.count_reviews().data == {"open": 0, "oldest_requested_at": None}
        with pytest.raises(NotFound):
            runtime.list_reviews(after=actions[1]["id"], **of("a"))


@pytest.mark.parametrize("bad", [{"limit": 0}, {"limit": "2"}, {"kind": "delet"}, {"after": 3}])
def test_a_mistyped_filter_is_an_error_and_no_empty_list(bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        stocked(node("n")).list_reviews(**bad)


def test_a_file_without_the_indexes_gets_them(tmp_path):
    with Runtime(store=open_store("sqlite", tmp_path)) as runtime:
        actions = queued(runtime, 3)
    with closing(sqlite3.connect(tmp_path / "memory.db")) as db:
        db.executescript("DROP INDEX queue; DROP INDEX tenant_queue")
        with Runtime(store=open_store("sqlite", tmp_path)) as runtime:
            assert every_page(runtime, **EVERYONE) == actions
        assert len(db.execute("SELECT 1 FROM sqlite_schema WHERE type = 'index'").fetchall()) == 2


def test_a_graph_that_the_gateway_hides_is_not_counted():
    class HidesOne:
        def decide(self, requests):
            return [Decision((each.actor, each.graph_id) != ("dana", "g")) for each in requests]

    runtime = Runtime(gateway=HidesOne())
    queued(runtime, 3)
    assert runtime.count_reviews(**DANA).data == {"open": 0, "oldest_requested_at": None}
    runtime.import_graph([node("n")], "open")
    shown = runtime.show_review(pending(runtime.request_delete("open", "n")), **DANA).data
    counted = runtime.count_reviews(at_most=2, **DANA).data
    assert counted == {"open": 1, "oldest_requested_at": shown["requested_at"]}


def with_rights(*rights):
    return Runtime(gateway=RulesGateway({"ops": ["*"], "agent:*": ["*"], "dana": [*rights]}))


def test_a_reviewer_works_every_queue_and_reads_nothing_else():
    runtime = with_rights("queue.all_tenants", "graph.*", "package.compile", *RIGHTS)
    first, second, third = queued(runtime, 3)
    listed = runtime.list_reviews(changes=True, **DANA).data
    assert listed["actions"] == [first, second, third]
    assert "Note 1 of [REDACTED" in str(listed) and EMAIL not in str(listed)
    assert EMAIL not in str(runtime.show_review(first, **DANA).data)
    runtime.record_review(first, approved=True, **DANA)
    runtime.record_review(second, approved=False, **DANA)
    assert runtime.apply_lifecycle([first], **DANA).data["receipts"]

    for read in (runtime.read_events, runtime.export_graph, runtime.compile_package):
        assert refusal(read, "g", **DANA) == "gateway_denied"
    assert refusal(runtime.read_node, "g", "n1", **DANA) == "gateway_denied"
    assert refusal(runtime.request_delete, "g", "n1", **DANA) == "gateway_denied"
    assert refusal(runtime.show_review, third, raw=True, **DANA) == "gateway_denied"
    secrets = {"all_tenants": True, "secrets_allowed": True}
    assert refusal(runtime.list_reviews, actor="dana", policy_context=secrets) == "gateway_denied"
    with pytest.raises(NotFound):
        runtime.record_review(third | {"kind": "archive"}, approved=True, **DANA)


@pytest.mark.parametrize("rights", [RIGHTS, ["queue.all_tenants", "event.read"]])
def test_every_queue_takes_both_rights(rights):
    assert refusal(with_rights(*rights).list_reviews, **DANA) == "gateway_denied"


def test_the_command_line_pages_every_queue_with_age_requester_and_text(tmp_path):
    create_workspace(tmp_path, "ops")
    config = tmp_path / "phase-memory.toml"
    rule = f"dana = {['queue.all_tenants', *RIGHTS]}\n"
    config.write_text(config.read_text().replace('"agent:*" =', rule + '"agent:*" ='))
    with Runtime.from_config(config) as runtime:
        queued(runtime, 3)

    def review(*arguments):
        return run("review", *arguments, "--actor=dana", "--all-tenants", cwd=tmp_path).stdout

    _, row, _, more = review("list", "--limit=2").splitlines()
    assert all(each in row for each in ("seconds", "agent:0", "Note 0 of [REDACTED"))
    assert "Note 2" in review("list", "--after", more.split()[5])
    assert review("approve", "--all", "--apply").count("Receipt") == 3
