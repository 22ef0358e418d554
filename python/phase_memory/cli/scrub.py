"""`scrub`: plain text in, the same text with placeholders out."""

import codecs
import sys
from collections.abc import Iterator
from typing import Annotated, BinaryIO

from phase_memory import Runtime
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument
from phase_memory.config.file import find_config
from phase_memory.formats.input import file_name
from phase_memory.formats.printable import printable
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.redaction.stream import scrub_stream

_READ_BYTES = 1 << 20


def scrub(
    file: Annotated[
        str, Argument(metavar="[FILE]", help="UTF-8 text. Default: standard input.")
    ] = "-",
    config: o.ConfigFile = None,
) -> None:
    """Print plain text with its secrets and personal data replaced.

    It uses the config's redactors, or the built-in rules if there is no config. It applies no
    policy, and writes no audit event. The text is streamed, and the result is the same as scrubbing
    it whole.
    """
    path = config or find_config()
    with Runtime.from_config(path) if path else Runtime() as runtime:
        if not runtime.redactors:
            raise ConfigError(
                f"{path}: `redactors = []` turns scrubbing off, so the text would come out as it "
                "went in; remove that line, or give another --config"
            )
        source = o.input_file(file)
        name = file_name(source)
        with o.open_input(source, name) as opened:
            pieces = _decoded(opened, name)
            for scrubbed in scrub_stream(pieces, lambda text: runtime.scrubber.scrub([text])[0][0]):
                terminal.write((_shown(scrubbed) if sys.stdout.isatty() else scrubbed).encode())


def _decoded(source: BinaryIO, name: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="strict")
    line = 1
    while True:
        chunk = source.read(_READ_BYTES)
        try:
            text = decoder.decode(chunk, final=not chunk)
            fault = chunk.find(0)  # UTF-16 can pass for UTF-8, and no rule would match in it
        except UnicodeDecodeError as error:
            chunk, fault = error.object, error.start
        if fault >= 0:
            line += chunk.count(b"\n", 0, fault)
            problem = "is not UTF-8, or holds a NUL byte; save it as plain UTF-8 text"
            raise InvalidInput(problem, f"{name}, line {line}")
        yield text
        line += chunk.count(b"\n")
        if not chunk:
            return


def _shown(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").expandtabs().split("\n")))
