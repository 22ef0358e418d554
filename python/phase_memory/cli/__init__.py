"""The `phase-memory` command."""

import gc
import os
import sys
from pathlib import Path

from phase_memory.formats.json_text import OUT_OF_MEMORY
from phase_memory.model.errors import ConfigError, Denied, InvalidInput, PhaseMemoryError

FAILED, BAD_INPUT, REFUSED = 1, 2, 3


def main(arguments: list[str] | None = None) -> None:
    """Results go to standard output. Notes, progress and errors go to standard error.

    In place of a file of memories, `-` stands for a pipe. On a terminal, control characters in
    memories and names are spelled out, but a pipe gets JSON and JSONL as they are.

    CSV and Markdown are recognised by the file's name, so they cannot come through a pipe. CSV may
    be separated by commas, semicolons, tabs or bars, and a cell may hold a JSON list or object.
    Title rows, and rows with neither a text nor a restriction, are left out with a notice.

    In a JSON object, memories are read from `nodes`, `results`, `memories`, `records`, `items`,
    `documents`, `data`, `notes`, `entries`, `passages`, `messages`, `observations`, `summaries`,
    `episodes`, `facts` and `communities`. The file is refused if another part of it seems to hold
    memories. Of a Letta agent file, the settings, tools, files and secrets are not read.

    With `--json`, most commands print the envelope that the Python method returns.

    | Exit status | Meaning |
    |---|---|
    | 0 | The command did its work. |
    | 1 | A check failed, or a sink, a redactor, the store or the disk did. |
    | 2 | The usage, the input or the config is wrong. |
    | 3 | The operation was refused. |
    | 130 | The command was interrupted. |
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the shell
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if is_process := arguments is None:
        # Most commands are over in a moment, and looking for cycles was a tenth of it.
        gc.set_threshold(200_000)
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        from phase_memory.cli.app import app

        app(arguments, prog_name="phase-memory")
    except UnicodeEncodeError:
        _fail("an argument or a file name is not UTF-8; rename it", BAD_INPUT)
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # frees the input, so that we can say it
        _fail(OUT_OF_MEMORY, FAILED)
    except Denied as error:
        _fail(error, REFUSED)
    except (InvalidInput, ConfigError) as error:
        _fail(error, BAD_INPUT)
    except (PhaseMemoryError, OSError) as error:
        _fail(error, FAILED)
    finally:
        if is_process:
            gc.freeze()


def _fail(problem: object, status: int) -> None:
    from phase_memory.cli.terminal import note

    note(f"error: {problem}")
    sys.exit(status)
