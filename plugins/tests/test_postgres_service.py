"""Two processes of the service on one PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

from service import as_command, clients
from support import node

ACME = {"policy_context": {"tenant": "acme"}}


def test_two_servers_share_a_queue_and_apply_an_approval_once(postgres, tmp_path):
    common = f'gateway.use = "allow-all"\nkeys.digest_hex = "{"ab" * 32}"\n'
    (config := tmp_path / "phase-memory.toml").write_text(common + postgres.tables() + clients())
    with as_command(config) as first, as_command(config) as second, ThreadPoolExecutor(4) as pool:
        nodes = [node(f"n{at}", f"Memory {at}") for at in range(5)]
        first.data("agent:acme", "import", nodes=nodes, graph_id="g")
        asked = [
            first.data("agent:acme", "forget", graph_id="g", node_id=each["id"])["pending"][0]
            for each in nodes
        ]
        assert [*second.data("reviewer", "review/list", **ACME)["status"]] == asked
        for action in asked:
            second.data("reviewer", "review/record", action=action, approved=True, **ACME)
            racing = [
                pool.submit(each.send_as, "ops", "lifecycle/apply", actions=action, **ACME)
                for each in (first, second) * 2
            ]
            answers = [each.result().json() for each in racing]
            assert [a["error"]["code"] for a in answers if "error" in a] == ["review_used"] * 3
        assert first.data("agent:acme", "activate", graph="g")["selected"] == []

        run = {"id": "t1", "untrusted": ["https://shop.example"]}
        first.data("agent:acme", "activate", graph="g", agent_run=run)
        planted = {"nodes": [node("x")], "graph_id": "g", "agent_run": {"id": "t1"}}
        assert second.data("agent:acme", "import", **planted)["pending"]
    done = [event["details"] for event in postgres.events() if event["stage"] == "done"]
    assert [id for each in done for id in each.get("applied", ())] == asked
