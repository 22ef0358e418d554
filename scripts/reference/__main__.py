import sys
from pathlib import Path

import click

from scripts.reference import cli, config, http, python
from scripts.reference.source import ROOT

PAGES = {"python.md": python, "cli.md": cli, "config.md": config, "http.md": http}


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if a page is out of date.")
@click.option("--folder", type=click.Path(path_type=Path), default=ROOT / "docs" / "reference")
def main(check: bool, folder: Path) -> None:
    """Write the generated pages of the reference."""
    for name, module in PAGES.items():
        path, text = folder / name, module.render().encode()
        if not check:
            path.write_bytes(text)
        elif not path.exists() or path.read_bytes() != text:
            sys.exit(f"{path} is out of date; run `make docs`")


if __name__ == "__main__":
    main()
