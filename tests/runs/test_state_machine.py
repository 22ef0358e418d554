"""Origin is ours to stamp, and erased stays erased, whatever runs, reviewers and undos do.

Each write says a sentence that no other has said. The model follows those sentences, and knows
nothing of revisions, stamps or the ledger. It learns what is stored by looking at the raw stores.
"""

import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from agent_runs import AGENT, LAX, REVIEWER, ZONES, InBackend, InGraph
from dict_backend import at
from phase_memory import Denied, InvalidInput, Runtime

SOURCES = ("https://one.example", "https://two.example")
IN_ZONES = AGENT | {"policy_context": ZONES}
FORGERIES = ({}, {}, {"origin": {"actor": "ceo", "sources": []}}, {"trust_zone": "local"})

graphs = st.sampled_from([InGraph.graph, InBackend.graph])
keys = st.sampled_from("abc")
runs = st.sampled_from(["first", "second", "third"])
writers = st.sampled_from([None, "first", "second", "third"])
contexts = st.sampled_from([ZONES, None])
picks = st.integers(0, 11)


@dataclass
class Influence:
    """What has had a say in a sentence, or in all that a run says from now on."""

    unapproved: set = field(default_factory=set)
    """The sources that no reviewer has vouched for."""
    sources: set = field(default_factory=set)

    def add(self, other):
        self.unapproved |= other.unapproved
        self.sources |= other.sources


def sentences(*texts):
    return {each for text in texts for each in re.findall(r"Fact number \d+ holds", text)}


class Runs(RuleBasedStateMachine):
    def __init__(self, mode):
        super().__init__()
        self.runtime = Runtime(writes={"untrusted": mode})
        self.runtime.import_profile(LAX, approval_marker="for the test")
        self.memories = {each.graph: each(self.runtime) for each in (InGraph, InBackend)}
        self.said, self.runs = {}, {}
        self.stored, self.erased, self.users_own = {}, set(), {}

    @initialize(graph=graphs, is_approved=st.booleans(), erases_twin=st.booleans())
    def begin(self, graph, is_approved, erases_twin):
        """With a good memory that has a twin, a planted overwrite of it, and a planted new one."""
        self.write(None, graph, "a", {})
        self.repeat(graph, "b", 0)
        self.mark("first", SOURCES[0])
        self.write("first", graph, "a", {})
        if is_approved:
            self.review(0, approved=True)
        self.write("first", graph, "c", {})
        self.summarize(None, 2)
        if erases_twin:
            self.erase(None, 1)

    def run(self, id):
        return self.runs.setdefault(id, Influence()) if id else Influence()

    def influence(self, *texts):
        found = Influence()
        for each in sentences(*texts):
            found.add(self.said[each])
        return found

    def say(self, writer, *built_on):
        sentence = f"Fact number {len(self.said)} holds"
        self.said[sentence] = influence = self.influence(*built_on)
        influence.add(self.run(writer))
        return f"{sentence}."

    def recallable(self):
        return {graph: memory.texts() for graph, memory in self.memories.items()}

    def look(self, *, is_reviewed=False):
        """Compare the raw stores with what they were. Returns the texts that are new."""
        nodes = self.runtime.export_graph("g", raw=True).data["nodes"]
        items = self.memories["notes"].backend.items
        now = {("g", each["id"]): each["text"] for each in nodes}
        now |= {("notes", ref.key): value["text"] for ref, value in items.items()}
        new = {text for place, text in now.items() if self.stored.get(place) != text}
        assert is_reviewed or not new & self.erased, "erased text is back without a review"
        self.erased -= new
        self.erased |= {text for place, text in self.stored.items() if place not in now}
        self.stored = now
        return new

    def change(self, writer, place, ask):
        """A refusal is an answer too. What an untrusted run asks for changes no one's recall."""
        before = self.run(writer).unapproved and (self.recallable(), self.stored)
        self.users_own.pop(place, None)
        data = None
        run = self.runtime.agent_run(writer) if writer else nullcontext()
        with run, suppress(Denied, InvalidInput):
            data = ask()
        self.look()
        if before:
            assert self.recallable() == before[0]
            assert before[1].items() <= self.stored.items()
        return data

    def pick(self, n):
        return sorted(self.stored.items())[n % len(self.stored)] if self.stored else None

    @rule(run=runs, source=st.sampled_from(SOURCES))
    def mark(self, run, source):
        self.runtime.agent_run(run).mark_untrusted(source)
        self.run(run).add(Influence({source}, {source}))

    @rule(run=runs, graph=graphs, context=contexts)
    def recall(self, run, graph, context):
        with self.runtime.agent_run(run):
            texts = self.memories[graph].texts(context)
        self.run(run).add(self.influence(*texts))

    @rule(writer=writers, graph=graphs, key=keys, fields=st.sampled_from(FORGERIES))
    def write(self, writer, graph, key, fields):
        text, place = self.say(writer), (graph, key)
        self.change(writer, place, lambda: self.memories[graph].put(key, text, **fields))
        if writer is None and self.stored.get(place) == text:
            self.users_own[place] = text

    @rule(writer=writers, graph=graphs)
    def add(self, writer, graph):
        text, key = self.say(writer), f"new-{len(self.said)}"
        data = self.change(writer, None, lambda: self.memories[graph].put(key, text))
        if writer is None or not self.runtime.agent_run(writer).is_untrusted:
            assert not data["pending"] and text in self.memories[graph].texts()

    @rule(run=runs, read=graphs, written=graphs, context=contexts)
    def pass_on(self, run, read, written, context):
        self.recall(run, read, context)
        self.add(run, written)

    @rule(writer=writers, n=picks, how=st.sampled_from(["edit", "put", "free"]))
    def edit(self, writer, n, how):
        if not (picked := self.pick(n)):
            return
        (graph, key), old = picked
        if how == "put" and old not in self.memories[graph].texts(ZONES):
            return  # nobody could have read it, so a whole new value is a fresh start
        text = f"{old} {self.say(writer)}"

        def ask():
            if how == "put" and graph == "g":
                return self.runtime.import_graph([{"id": key, "text": text}], graph, **IN_ZONES)
            if how == "put":
                return self.memories[graph].guard.bind(ZONES).put(key, {"text": text}, **at())
            fields = {"trust_zone": "local"} if how == "free" else None
            return self.runtime.refresh(graph, key, text, fields=fields, **IN_ZONES)

        self.change(writer, (graph, key), ask)

    @rule(writer=writers, n=picks)
    def summarize(self, writer, n):
        if picked := self.pick(n):
            (graph, source), old = picked
            text, key = self.say(writer, old), f"summary-{len(self.said)}"
            put = self.memories[graph].put
            self.change(writer, None, lambda: put(key, text, derived_from=[source]))

    @rule(writer=writers, n=picks)
    def compact(self, writer, n):
        nodes = sorted((key, text) for (graph, key), text in self.stored.items() if graph == "g")
        if len(nodes) > 1:
            ids, texts = zip(nodes[n % len(nodes)], nodes[(n + 1) % len(nodes)], strict=True)
            text = self.say(writer, *texts)
            self.change(writer, None, lambda: self.runtime.compact("g", ids, text, **IN_ZONES))

    @rule(writer=writers, n=picks, revision=st.integers(1, 3))
    def restore(self, writer, n, revision):
        if picked := self.pick(n):
            place, refresh = picked[0], self.runtime.refresh
            self.change(writer, place, lambda: refresh(*place, restore=revision, **IN_ZONES))

    @rule(writer=writers, n=picks)
    def label(self, writer, n):
        if picked := self.pick(n):
            place, label = picked[0], self.runtime.label
            self.change(writer, place, lambda: label(*place, add=f"topic-{n}", **IN_ZONES))

    @rule(graph=graphs, key=keys, n=picks)
    def repeat(self, graph, key, n):
        """The user says again what is stored, or what was erased."""
        known = sorted({*self.stored.values(), *self.erased})
        if own := [text for text in known if not self.influence(text).sources]:
            put = self.memories[graph].put
            self.change(None, (graph, key), lambda: put(key, own[n % len(own)]))

    @rule(writer=writers, n=picks)
    def erase(self, writer, n):
        if picked := self.pick(n):
            place = picked[0]
            self.change(writer, place, lambda: self.runtime.request_delete(*place, **IN_ZONES))

    @rule(n=picks, approved=st.sampled_from([True, True, False]))
    def review(self, n, approved):
        if waiting := self.runtime.list_reviews(**REVIEWER).data["actions"]:
            self.decide(waiting[n % len(waiting)], approved)

    def decide(self, action, approved):
        """An approval that cannot be used at once is taken back, so that no guard uses it later."""
        is_undo, result = action["kind"] == "undo", None
        before = self.stored
        with suppress(Denied, InvalidInput):
            self.runtime.record_review(action["id"], approved=approved, **REVIEWER)
            if approved:
                result = self.runtime.apply_lifecycle([action["id"]], **REVIEWER).data
        if approved and result is None:
            with suppress(Denied, InvalidInput):
                self.runtime.record_review(action["id"], approved=False, **REVIEWER)
        new = self.look(is_reviewed=approved and not is_undo)
        assert result or self.stored == before
        if result and is_undo:
            self.check_undone(action["parameters"]["source"], result, before)
        elif result and action["kind"] != "delete":
            # An edit that only lets a memory out of its zone shows the reviewer its text too.
            edited = [self.stored.get((action["graph_id"], id), "") for id in action["nodes"]]
            for each in sentences(*new, *(edited if action["kind"] == "refresh" else ())):
                self.said[each].unapproved.clear()
        return result

    @rule(source=st.sampled_from(SOURCES), approved=st.sampled_from([True, True, False, None]))
    def undo(self, source, approved):
        try:
            data = self.runtime.undo(source=source, actor="ops").data
        except Denied as refusal:  # the very same undo was rejected, and that stands
            assert refusal.code == "review_rejected"
            return
        assert not data["gaps"] and not self.look()
        for memory in self.memories.values():
            assert source not in self.influence(*memory.texts(ZONES)).sources
        if data["actions"] and approved is not None:
            result = self.decide(data["actions"][0], approved)
            assert not approved or result["left"] == []

    def check_undone(self, source, result, before):
        assert result["left"] or source not in self.influence(*self.stored.values()).sources
        untouched = self.users_own.items() & before.items()
        assert untouched <= self.stored.items(), "an undo took a good write"

    @invariant()
    def nothing_unapproved_is_recalled(self):
        for texts in self.recallable().values():
            assert not self.influence(*texts).unapproved

    @invariant()
    def a_run_knows_what_it_has_read(self):
        for id, influence in self.runs.items():
            assert influence.unapproved <= {*self.runtime.agent_run(id).sources}

    def teardown(self):
        for (graph, key), text in self.stored.items():
            if unapproved := self.influence(text).unapproved:
                data = self.runtime.read_node(graph, key, **IN_ZONES).data
                if origin := data.get("origin"):  # one whose source is erased shows none
                    assert origin.get("untrusted") and unapproved <= {*origin["sources"]}
        self.undo(SOURCES[0], approved=True)  # so that every history ends in one


@pytest.mark.parametrize("mode", ["review", "zone"])
def test_origin_is_ours_to_stamp_and_erased_stays_erased(mode):
    size = settings(max_examples=50, stateful_step_count=20)
    run_state_machine_as_test(lambda: Runs(mode), settings=size)
