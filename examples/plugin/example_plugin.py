"""One plugin for each port. A plugin's options are the parameters of its constructor."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from phase_memory.ports import AuditEvent, Decision, Request, Span


class TeamGateway:
    """Known actors may recall, and see a node labelled `team:X` only if they are in team X."""

    name = "teams"

    def __init__(self, members: dict[str, list[str]]) -> None:
        self.labels = {actor: {f"team:{team}" for team in own} for actor, own in members.items()}

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [self._decide(request) for request in requests]

    def _decide(self, request: Request) -> Decision:
        recall = ("graph.activation.plan", "package.compile", "node.read")
        if request.actor not in self.labels or request.operation not in recall:
            return Decision(False, "only team members may recall, and nothing else is allowed")
        labels = request.node_class.labels if request.node_class else ()
        needed = {label for label in labels if label.startswith("team:")}
        return Decision(needed <= self.labels[request.actor], "decided by team")


class SqliteSink:
    """Commits each event to a table."""

    name = "sqlite-log"

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, events: Sequence[AuditEvent]) -> None:
        # A connection for each call is safe across threads and forks.
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS events (line BLOB)")
            database.executemany("INSERT INTO events VALUES (?)", [[e.line] for e in events])


class BadgeRedactor:
    """Finds staff numbers such as EMP-123456."""

    name = "badges"

    def __init__(self, prefix: str = "EMP") -> None:
        self.pattern = re.compile(re.escape(prefix) + r"-\d{6}")

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        return [[Span(*m.span(), "badge") for m in self.pattern.finditer(text)] for text in texts]
