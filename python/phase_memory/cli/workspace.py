"""`init`."""

from pathlib import Path
from typing import Annotated

import typer

from phase_memory.cli import options as o
from phase_memory.cli.terminal import print_json, say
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
