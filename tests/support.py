"""Short ways to call the runtime, shared by the tests."""

import io
import json

from phase_memory import Runtime
from phase_memory.ports import Decision

EMAIL = "dana.reyes@example.com"
TOKEN = "gh" + "p_" + "Zq7Lw2Xn9Rk4" * 3


def node(id, text="a memory", **fields):
    return {"id": id, "text": text, **fields}


def jsonl(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def activate(graph, runtime=None, **context):
    return (runtime or Runtime()).plan_activation(graph, policy_context=context)


def selected_ids(envelope):
    return [each["id"] for each in envelope.data["selected"]]


def denials(envelope):
    return {each["node_id"]: each["reasons"] for each in envelope.diagnostics if "record" in each}


def redact_bytes(data, runtime=None, **context):
    """The JSONL that `redact` writes for a file's content, and its envelope."""
    output = io.BytesIO()
    envelope = (runtime or Runtime()).redact(io.BytesIO(data), output, policy_context=context)
    return output.getvalue(), envelope


def redact_records(records, runtime=None, **context):
    output, _ = redact_bytes(jsonl(records), runtime, **context)
    return [json.loads(line) for line in output.splitlines()]


class FunctionGateway:
    """Answers each request with `answer(request)`, and remembers the batches."""

    def __init__(self, answer=lambda request: Decision(True)):
        self.answer = answer
        self.batches = []

    def decide(self, requests):
        self.batches.append(list(requests))
        return [self.answer(request) for request in requests]


def keeping_restricted():
    """A gateway that lets only `ops` delete what is restricted."""

    def answer(request):
        is_kept = request.node_class and "restricted" in request.node_class.labels
        deletes = request.operation == "memory.delete_request"
        return Decision(not (deletes and is_kept) or request.actor == "ops")

    return FunctionGateway(answer)
