"""Writing a checkpoint, a proof or a report to a file."""

from pathlib import Path
from typing import Annotated

import typer

from phase_memory.cli.terminal import write
from phase_memory.formats.output import Output, verify_unowned
from phase_memory.model.errors import InvalidInput

OutputFile = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - for a pipe.")
]


def save(output: str, content: bytes) -> None:
    """Replaces only a file that starts alike, so that a slip cannot cost a log or a key."""
    if output == "-":
        return write(content)
    verify_unowned(
        output, (at.with_suffix("") for at in Path(output).resolve().parent.glob("*.hashes"))
    )
    if Path(output).is_file():
        with Path(output).open("rb") as present:
            if present.readline(1024) not in (b"", content[: content.index(b"\n") + 1]):
                raise InvalidInput("holds something else; write to another file", output)
    with Output(output) as file:
        file.stream.write(content)
        file.sync()
        return file.publish()
