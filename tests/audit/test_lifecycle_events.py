from contextlib import closing

from phase_memory import Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit.query import entries
from phase_memory.audit.report import Summary
from phase_memory.audit.tracing import Question, trace


def test_a_memorys_life_can_be_read_from_the_log(tmp_path):
    nodes = [{"id": id, "text": f"memory {id}"} for id in "abc"]
    with Runtime(sinks=[JsonlSink(tmp_path / "events.jsonl")]) as runtime:
        runtime.import_graph(nodes, "g")
        runtime.compile_package("g")
        runtime.refresh("g", "a", "edited")
        merged = runtime.compact("g", ["b", "c"], "both", approval_marker="ok").data["created"]
        (action,) = runtime.request_delete("g", "a", actor="agent:a").data["actions"]
        runtime.record_review(action, approved=True, actor="ops")
        runtime.apply_lifecycle([action])
    with closing(JsonlSink.open_log(tmp_path)) as log:
        assert [parts for _, parts in trace(log, Question("a"), None, 0)[0]] == [
            ["named"],
            ["recalled"],
            ["refresh applied"],
            ["delete pending"],
            ["delete approved"],
            ["delete applied", "deleted"],
        ]
        assert [parts for _, parts in trace(log, Question(*merged), None, 0)[0]] == [["created"]]
        summary = Summary(entries(log))
    assert [review.get("details", "marker") for review in summary.reviews] == [True, False]
    assert [deletion.get("details", "erased") for deletion in summary.deletions] == [True]
    assert not summary.unfinished
