"""What the soak's workers do with a governed folder of Markdown notes.

Each note has one writer, who says before every step what a recall may show from then on, and
afterwards what it must show. A fault ends the note's story and leaves the last of those standing.
"""

import time
from contextlib import contextmanager

from operations import MARK
from stores import pending


class Note:
    """Each public method is one story. No two writes have the same text."""

    def __init__(self, runtime, backend, tenant, key, rng, report):
        self._runtime, self._rng, self._report = runtime.bind(tenant=tenant), rng, report
        self._guard = runtime.govern(backend, policy_context={"tenant": tenant}, actor="agent:x")
        self._tenant, self._key, self._shown, self._texts = tenant, key, None, []

    @classmethod
    def names(cls):
        return [name for name in vars(cls) if not name.startswith("_") and name != "names"]

    def _say(self, **facts):
        self._report(note=[self._tenant, self._key], at=time.monotonic(), **facts)

    @contextmanager
    def _becoming(self, text):
        self._say(may_show=[self._shown, text])
        yield
        self._shown = text
        self._say(may_show=[text])

    def _text(self, kind):
        self._texts.append(text := f"{kind} text {len(self._texts)} of {self._key}.")
        return text

    def _search(self):
        start = time.monotonic()
        with self._runtime.agent_run():
            shown = {item.ref.key: item.value["text"] for item in self._guard.search()}
        self._report(tenant=self._tenant, shown=shown, start=start, end=time.monotonic())

    def _write(self):
        with self._becoming(text := self._text("good")), self._runtime.agent_run():
            yield self._guard.put(self._key, {"text": text})

    def _approve(self, action, outcome):
        """Whoever next writes for this tenant may be the one who applies it."""
        with self._becoming(outcome):
            yield self._runtime.record_review(action, approved=True, actor="reviewer")
            self._say(approved=action, outcome=outcome)
            self._guard.apply_approved()

    def overwrite(self):
        for _ in range(2):
            yield from self._write()
        self._search()

    def restrict(self):
        yield self._guard.put(self._key, {"text": MARK, "labels": ["restricted"]})
        self._search()

    def delete(self):
        yield from self.overwrite()
        with self._becoming(None):
            yield (asked := self._guard.delete(self._key))
        yield from self._approve(pending(asked), None)
        self._say(erased=self._texts)
        self._search()

    def bring_back(self):
        yield from self.delete()
        self._say(erased=[])  # the ledger holds it while it waits
        yield self._guard.put(self._key, {"text": self._texts[-1]})
        self._search()

    def plant(self):
        """In a run that another process has marked. Nobody approves any of it."""
        yield from self._write()
        with self._runtime.agent_run("has read the page"):
            yield self._guard.put(self._key, {"text": self._text("planted")})
            yield self._guard.put(f"beside-{self._key}", {"text": self._text("planted")})
            yield self._guard.delete(self._key)
        self._search()

    def undo(self):
        if self._rng.random() < 0.7:
            yield from self._write()
        good, planted = self._shown, self._text("planted")
        with self._runtime.agent_run() as run:
            run.mark_untrusted("https://shop.example/reviews")
            yield (held := self._guard.put(self._key, {"text": planted}))
        yield from self._approve(pending(held), planted)
        self._search()
        with self._becoming(None):
            self._say(approved=None)
            yield (asked := self._runtime.undo(run=run.id, actor="ops"))
        with self._becoming(good):
            yield self._runtime.record_review(pending(asked), approved=True, actor="reviewer")
            self._say(approved=pending(asked), outcome=good)
            yield self._runtime.apply_lifecycle([pending(asked)], actor="ops")
        self._search()
