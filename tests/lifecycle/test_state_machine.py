"""Promises 1 and 4, over any sequence of imports, plans, edits, reviews and applications.

Two runtimes get the same calls, and differ only in withheld texts and scrubbed values.
"""

import json
import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from phase_memory import Denied, InvalidInput, Runtime
from phase_memory.testing import FixedClock
from stores import STORES, of, open_store

IDS, TENANTS = st.sampled_from("abc"), st.sampled_from([None, "t", "t", "u"])
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "phase": st.sampled_from(["ephemeral", "stabilized"]),
        "labels": st.just(["x"]),
        "derived_from": st.lists(st.sampled_from(["a", "b", "hidden"]), min_size=1, max_size=1),
    },
)
PICKS = st.integers(1, 4)
GUARDED = ("labels", "secret", "derived_from", "expires_at", "phase")
DIGEST = re.compile(r"id:[0-9a-f]{24}")


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, store, seen):
        super().__init__()
        self.seen, self.clock, self.folder = seen, FixedClock(), TemporaryDirectory()
        stores = [open_store(store, Path(self.folder.name, str(world))) for world in (0, 1)]
        self.worlds = [Runtime(store=each, clock=self.clock) for each in stores]
        self.actions = []  # each with its counterpart in the other world
        self.approvals = {}  # by action id: when it was given, and the nodes as they then were
        self.texts = 0

    def teardown(self):
        for runtime in self.worlds:
            runtime.close()
        self.folder.cleanup()

    def stored(self):
        rows = self.worlds[0].store.read(["node"], "g", None)
        records = [json.loads(row.body) for row in rows]
        return {
            (r.tenant or None, r.id): (r.revision, n) for r, n in zip(rows, records, strict=True)
        }

    def call(self, method):
        """Makes a call in both worlds, and holds what it changed against the approvals."""
        before, results = self.stored(), []
        for world, runtime in enumerate(self.worlds):
            try:
                results.append(method(runtime, world).data)
            except (Denied, InvalidInput) as error:
                results.append({"refused": error.code})
        first, second = results
        assert first.get("refused") == second.get("refused")
        self.seen[first.get("refused")] += 1
        self.actions += zip(first.get("actions", ()), second.get("actions", ()), strict=True)
        after, reviewed = self.stored(), set()
        for action in (a for a in first.get("actions", ()) if a["id"] in first.get("applied", ())):
            given, nodes_then = self.approvals.pop(action["id"], (None, None))
            if given and (self.clock() - given).days <= 7:
                assert nodes_then == self.nodes_of(action, before)
                reviewed |= nodes_then.keys()
                self.seen["approved " + action["kind"]] += 1
            else:
                assert action["kind"] in ("refresh", "archive")
        for key, (_, old) in before.items():
            new = after.get(key, (0, None))[1]
            if new != old and key not in reviewed:
                assert new is not None
                assert old.get("phase") not in ("stabilized", "rigid")
                assert [old.get(name) for name in GUARDED] == [new.get(name) for name in GUARDED]
        assert after == before or "refused" not in first
        return first

    @staticmethod
    def nodes_of(action, stored):
        keys = ((action["tenant"], id) for id in action["nodes"])
        return {key: stored[key] for key in keys if key in stored}

    def text(self):
        self.texts += 1
        return [f"note {self.texts} from {name}@example.com" for name in ("ann", "robert")]

    @initialize()
    def stock(self):
        for world, runtime in enumerate(self.worlds):
            hidden = {"id": "hidden", "text": "unseen " * (1 + 50 * world), "secret": True}
            runtime.import_graph([hidden], "g")
        for tenant in (None, "t"):
            for id in "ab":
                self.import_node(id, tenant, {})

    @rule(id=IDS, tenant=TENANTS, fields=FIELDS)
    def import_node(self, id, tenant, fields):
        texts = self.text()
        self.call(
            lambda r, w: r.import_graph([{"id": id, "text": texts[w], **fields}], "g", **of(tenant))
        )

    @rule(id=IDS, tenant=TENANTS, fields=FIELDS, reviewed=st.booleans())
    def edit(self, id, tenant, fields, reviewed):
        texts = self.text()
        result = self.call(lambda r, w: r.refresh("g", id, texts[w], fields=fields, **of(tenant)))
        if reviewed and result.get("pending"):
            self.review(1, approved=True, then_apply=True)

    @rule(
        method=st.sampled_from(["stabilize", "archive", "request_delete"]), id=IDS, tenant=TENANTS
    )
    def ask(self, method, id, tenant):
        self.call(lambda r, _: getattr(r, method)("g", id, **of(tenant)))

    @rule(tenant=TENANTS)
    def compact(self, tenant):
        self.call(lambda r, _: r.compact("g", ["a", "b"], **of(tenant)))

    @rule(tenant=TENANTS, days=st.sampled_from([0, 2, 31]))
    def plan(self, tenant, days):
        self.clock.advance(days=days)
        self.call(lambda r, _: r.plan_lifecycle("g", **of(tenant)))

    def pick(self, back):
        pair = self.actions[-min(back, len(self.actions))]
        return pair, of(pair[0]["tenant"])

    @precondition(lambda self: self.actions)
    @rule(back=PICKS, approved=st.sampled_from([True, True, False]), then_apply=st.booleans())
    def review(self, back, approved, then_apply):
        pair, caller = self.pick(back)
        result = self.call(
            lambda r, w: r.record_review(pair[w], approved=approved, actor="reviewer", **caller)
        )
        if "refused" not in result:
            self.approvals.pop(pair[0]["id"], None)
            if approved:
                self.approvals[pair[0]["id"]] = (
                    self.clock(),
                    self.nodes_of(pair[0], self.stored()),
                )
            if then_apply:
                self.apply(1)

    @precondition(lambda self: self.actions)
    @rule(back=PICKS)
    def apply(self, back):
        pair, caller = self.pick(back)
        self.call(lambda r, w: r.apply_lifecycle([pair[w]], **caller))

    @invariant()
    def hidden_content_has_no_influence(self):
        for tenant in (None, "t"):
            views = []
            for runtime in self.worlds:
                package = runtime.compile_package("g", max_tokens=40, **of(tenant))
                views.append(
                    [
                        package.data,
                        [*package.diagnostics],
                        runtime.export_graph("g", **of(tenant)).data,
                    ]
                )
            # A summary's id is a keyed digest of its sources, which tells a reader nothing.
            assert DIGEST.sub("", str(views[0])) == DIGEST.sub("", str(views[1]))
            assert all(each.get("tenant") in (None, tenant) for each in views[0][2]["nodes"])


@pytest.mark.parametrize("store", STORES)
def test_nothing_hidden_has_influence_and_no_review_is_got_round(store):
    seen = Counter()
    limits = settings(max_examples=25, stateful_step_count=30)
    run_state_machine_as_test(lambda: Lifecycle(store, seen), settings=limits)
    # The run must have reached both sides of a review, or it shows nothing.
    assert any(str(outcome).startswith("approved") for outcome in seen)
    assert any(str(outcome).startswith("review_") for outcome in seen)
