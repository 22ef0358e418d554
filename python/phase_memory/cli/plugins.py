"""`plugins`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from phase_memory.cli import options as o
from phase_memory.cli.terminal import print_json, print_table
from phase_memory.config.entry_points import installed
from phase_memory.config.file import PluginTable, find_config, load_config
from phase_memory.config.plugins import PORTS, options_of
from phase_memory.model.errors import ConfigError


def plugins(config: o.ConfigFile = None, as_json: o.AsJson = False) -> None:
    """List the installed plugins with their options, and which of them the config activates."""
    path = config or find_config()
    tables = load_config(path, expand=False).plugins if path else {}
    listed = [row for port in PORTS for row in _describe(port, tables.get(port, []))]
    if as_json:
        print_json({"plugins": listed})
        return
    rows = (
        (
            row["port"],
            row["name"],
            row["distribution"] or "",
            row["version"] or "",
            "yes" if row["active"] else "",
            row["problem"] or ", ".join(n + "*" * (n in row["set"]) for n in row["options"]),
        )
        for row in listed
    )
    headings = ("PORT", "NAME", "DISTRIBUTION", "VERSION", "ACTIVE", "OPTIONS (* = SET)")
    print_table(headings, rows, whole=True)


def _describe(port: str, tables: list[PluginTable]) -> Iterator[dict[str, Any]]:
    """Options go by name only, since any value or default may be a secret."""
    found = [plugin._asdict() for plugin in installed(port)]
    for name in sorted({table.name for table in tables} - {row["name"] for row in found}):
        found.append({"port": port, "name": name, "distribution": None, "version": None})
    for row in found:
        options, problem = [], None
        try:
            with redirect_stdout(sys.stderr):  # an import may print
                options = options_of(port, row["name"])
        except ConfigError as error:
            problem = str(error)
        given = [table.options for table in tables if table.name == row["name"]]
        stated = sorted({option for each in given for option in each})
        yield row | {"active": bool(given), "options": options, "set": stated, "problem": problem}
