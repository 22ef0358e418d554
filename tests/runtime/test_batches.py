import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest
from hypothesis import given, settings

import graphs
from phase_memory import ConfigError, Denied, InvalidInput, Runtime
from phase_memory.ports import Decision
from support import EMAIL, FunctionGateway, jsonl, node, redact_bytes


@settings(max_examples=40)
@given(graphs.graphs, graphs.contexts)
def test_batches_add_up_to_the_whole(graph, context):
    records = [{"text": "no id", "secret": True}, *graph["edges"], *graph["nodes"]] * 2
    batches = {at + 1: jsonl(records[at : at + 3]) for at in range(0, len(records), 3)}
    written = []

    def job(redactor):
        wanted = {id for batch in batches.values() for id in redactor.survey(batch)[1]}
        links = [
            link for row, batch in batches.items() for link in redactor.find(batch, wanted, row)
        ]
        informed = pickle.loads(pickle.dumps(redactor.knowing(links)))
        for row, batch in batches.items():
            lines, totals = informed(batch, row)
            written.append(lines)
            yield totals

    runtime = Runtime()
    runtime.redact_job(job, policy_context=context)
    assert b"".join(written) == redact_bytes(jsonl(records), runtime, **context)[0]
    intent, done, _, whole = runtime.sinks[0].events
    assert (intent["stage"], done["details"]) == ("intent", whole["details"])


def test_another_process_starts_the_configured_gateway(tmp_path):
    config = tmp_path / "phase-memory.toml"
    allow = 'allow = { reader = ["*"], exporter = ["graph.export"] }'
    config.write_text(f'[gateway]\nuse = "rules"\n{allow}\n[[sinks]]\nuse = "memory"')
    runtime = Runtime.from_config(config)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def job(redactor):
            return [pool.submit(redactor, jsonl([node("n", EMAIL)])).result().totals]

        assert runtime.redact_job(job, actor="reader").data["scrubbed"] == {"email": 1}
        assert runtime.redact_job(job, actor="exporter").data["withheld_by_reason"] == {
            "gateway": 1
        }
        with pytest.raises(Denied):
            runtime.redact_job(job, actor="stranger")


def test_a_batch_alone_does_not_judge_an_edge():
    edge = jsonl([{"source": "a", "target": "elsewhere"}])
    with pytest.raises(InvalidInput, match="cannot be judged from one batch"):
        Runtime().redact_job(lambda redactor: [redactor(edge).totals])


def test_a_gateway_that_cannot_travel_is_not_left_behind():
    with pytest.raises(ConfigError, match="cannot travel"):
        Runtime(gateway=FunctionGateway(lambda request: Decision(True))).redact_job(lambda _: [])
