"""`init` and `plugins`."""

from pathlib import Path
from typing import Annotated

import typer

from phase_memory.cli import options as o
from phase_memory.cli.terminal import print_json, print_table, say
from phase_memory.config.file import find_config, load_config
from phase_memory.config.plugins import PORTS, installed
from phase_memory.runtime.call import login_name


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Default: here.")] = Path(),
    actor: Annotated[
        str | None, typer.Option(help="Who may do everything. Default: the login name.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Write a commented config, keys and a .gitignore. Nothing is replaced."""
    from phase_memory.config.workspace import create_workspace

    written = create_workspace(folder, actor or login_name())
    if as_json:
        print_json({"folder": str(folder.absolute()), "written": written})
        return
    for name, is_new in written.items():
        say(f"{'wrote' if is_new else 'kept '} {folder / name}")


def plugins(config: o.ConfigFile = None, as_json: o.AsJson = False) -> None:
    """List the installed plugins, and which of them the config activates."""
    path = config or find_config()
    tables = load_config(path).plugins if path else {}
    active = {(port, table.name) for port, named in tables.items() for table in named}
    found = [plugin for port in PORTS for plugin in installed(port)]
    listed = [plugin._asdict() | {"active": plugin[:2] in active} for plugin in found] + [
        {"port": port, "name": name, "distribution": None, "version": None, "active": True}
        for port, name in sorted(active - {plugin[:2] for plugin in found})
    ]
    if as_json:
        print_json({"plugins": listed})
        return
    print_table(
        ("PORT", "NAME", "DISTRIBUTION", "VERSION", "ACTIVE"),
        (
            (
                row["port"],
                row["name"],
                row["distribution"] or "not installed",
                row["version"] or "",
                "yes" if row["active"] else "",
            )
            for row in listed
        ),
    )
