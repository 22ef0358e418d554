"""Every operation of a runtime, on a graph whose withheld nodes are marked in every field."""

import io
import json

from phase_memory.config.workspace import create_workspace
from stores import pending
from support import EMAIL, jsonl, node

MARK = "zq7marked"
OWNER = {"actor": "ops", "policy_context": {"tenant": "acme"}}
AGENT = OWNER | {"actor": "agent:x"}
REVIEWER = OWNER | {"actor": "reviewer"}
EVERYONE = OWNER | {"policy_context": {"all_tenants": True}}
WITHHELD = {
    "labelled": {"labels": ["restricted", MARK]},
    "zoned": {"trust_zone": MARK},
    "secret": {"secret": True},
    "guarded": {"reauthorization": MARK},
    "derived": {"derived_from": ["secret"]},
    "foreign": {"tenant": MARK, "secret": True},
}
# The gateway is asked about these, but no method below logs an event of that kind.
ONLY_ASKED = {"memory.reveal", "queue.all_tenants", "keys.rotate"}
OPEN = ["a", "b", "c", "d"]


def marked(id, restriction):
    fields = {"labels": [MARK], "source": MARK, "metadata": {MARK: [MARK]}, MARK: MARK}
    times = {"created_at": MARK, "updated_at": MARK}
    return node(id, f"{id} {MARK}", tenant="acme", **fields, **times) | restriction


RECORDS = [
    *(node(id, f"memory {id} of {EMAIL}", tenant="acme") for id in OPEN),
    *(marked(id, restriction) for id, restriction in WITHHELD.items()),
    {"source": "a", "target": "secret", "kind": MARK, "tenant": "acme"},
]
FILE = jsonl(RECORDS)
BAD_FILES = [
    FILE[:-30],
    *(jsonl([marked("bad", {field: MARK})]) for field in ("phase", "score", "secret")),
    *(jsonl([marked("bad", {field: {MARK: MARK}})]) for field in ("text", "labels", "tenant")),
    jsonl([marked("bad", {"expires_at": MARK})]),
    b'{"secret": true, "text": "", "%b": 1, "%b": 2}' % (MARK.encode(), MARK.encode()),
]


def create_shared_workspace(folder):
    """As `init` makes it, with a reviewer. Returns its config."""
    create_workspace(folder, "ops")
    config = folder / "phase-memory.toml"
    config.write_text(config.read_text().replace('"agent:*" =', 'reviewer = ["*"]\n"agent:*" ='))
    return config


class Operations:
    """Each public method does one operation, or a few that belong together, and yields results."""

    def __init__(self, runtime, graph, folder, rng):
        self._runtime, self._graph, self._folder, self._rng = runtime, graph, folder, rng

    @classmethod
    def names(cls):
        return [name for name in vars(cls) if not name.startswith("_") and name != "names"]

    def _id(self):
        return self._rng.choice([*OPEN, *WITHHELD])

    def _reader(self):
        return self._rng.choice([OWNER, AGENT, EVERYONE])

    def _source(self):
        document = json.dumps(RECORDS).encode()
        return self._rng.choice([RECORDS, io.BytesIO(FILE), io.BytesIO(document)])

    def _output(self):
        return self._folder / f"out{self._rng.randrange(4)}.jsonl"

    def _reviewed(self, envelope):
        yield envelope
        if envelope.data["pending"]:
            runtime, action = self._runtime, pending(envelope)
            yield runtime.show_review(action, **OWNER)
            approved = self._rng.random() < 0.8
            yield runtime.record_review(action, approved=approved, reason="seen", **REVIEWER)
            yield runtime.apply_lifecycle([action], **OWNER)

    def import_graph(self):
        yield self._runtime.import_graph(self._source(), self._graph, **EVERYONE)

    def import_bad_file(self):
        file = io.BytesIO(self._rng.choice(BAD_FILES))
        yield self._runtime.import_graph(file, self._graph, **EVERYONE)

    def recall(self):
        for source in (self._source, lambda: self._graph):
            yield self._runtime.plan_activation(source(), max_items=3, **self._reader())
            yield self._runtime.compile_package(source(), query="memory", **self._reader())

    def redact(self):
        yield self._runtime.redact(self._source(), **OWNER)
        yield self._runtime.redact(self._source(), self._output(), **EVERYONE)

    def redact_bad_file(self):
        file = io.BytesIO(FILE + self._rng.choice(BAD_FILES))
        yield self._runtime.redact(file, self._output(), **OWNER)

    def export(self):
        yield self._runtime.export_graph(self._graph, **OWNER)
        yield self._runtime.export_graph(self._graph, self._output(), **EVERYONE)

    def read(self):
        yield self._runtime.read_events(self._graph, **OWNER)
        yield self._runtime.list_reviews(self._graph, settled=True, **OWNER)
        yield self._runtime.list_graphs(**OWNER)
        yield self._runtime.list_nodes(self._graph, **OWNER)
        yield self._runtime.read_node(self._graph, self._id(), **OWNER)
        yield self._runtime.explain_node(self._graph, self._id(), **OWNER)

    def refused(self):
        yield self._runtime.export_graph(self._graph, raw=True, **AGENT)

    def profile(self):
        profile = {"id": "brisk", "lifecycle": {"stabilize_after": "0s"}}
        yield self._runtime.plan_profile(profile, self._graph, **OWNER)
        yield self._runtime.import_profile(profile, self._graph, **EVERYONE)
        yield self._runtime.plan_lifecycle(self._graph, **OWNER)

    def refresh(self):
        text = f"version {self._rng.randrange(9)}"
        yield from self._reviewed(self._runtime.refresh(self._graph, self._id(), text, **AGENT))

    def stabilize(self):
        yield from self._reviewed(self._runtime.stabilize(self._graph, self._id(), **OWNER))

    def archive(self):
        yield from self._reviewed(self._runtime.archive(self._graph, self._id(), **OWNER))

    def compact(self):
        yield from self._reviewed(self._runtime.compact(self._graph, ["a", self._id()], **OWNER))

    def delete(self):
        yield from self._reviewed(self._runtime.request_delete(self._graph, self._id(), **AGENT))

    def undo(self):
        with self._runtime.agent_run() as run:
            yield self._runtime.refresh(self._graph, self._id(), f"of {run.id}", **AGENT)
        yield from self._reviewed(self._runtime.undo(run=run.id, **OWNER))

    def reveal(self):
        with self._runtime.agent_run() as run:
            yield (recalled := self._runtime.plan_activation(RECORDS, **OWNER))
        run.reveal(recalled.data["selected"][0]["text"], actor="tool:mail")

    def export_subject(self):
        yield self._runtime.export_subject("nobody", mentions=["No One"], actor="ops")

    def erase_subject(self):
        tenant = f"left-{self._rng.randrange(1 << 30)}"
        asked = self._runtime.erase_subject(tenant, mentions=["No One"], actor="ops")
        yield asked
        everyone = EVERYONE | {"actor": "reviewer"}
        yield self._runtime.record_review(pending(asked), approved=True, **everyone)
        yield self._runtime.apply_lifecycle([pending(asked)], **EVERYONE)

    def diagnose(self):
        yield self._runtime.diagnose_store(self._graph, **OWNER)
