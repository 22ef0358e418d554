"""cli.md: the help of every command, as click formats it."""

import copy
from collections.abc import Iterator

import click

from phase_memory.cli.app import TASKS, app
from phase_memory.cli.commands import command
from phase_memory.cli.options import Invocation
from scripts.reference.markdown import WIDTH, code, link, links, page
from scripts.reference.source import doc


def _takes_common_options(invocation: Invocation) -> None:
    """Stands for a command that has no options of its own."""


_COMMON = command("", _takes_common_options).params


def render() -> str:
    return page("Command line", _blocks())


def _blocks() -> Iterator[str]:
    program = click.Context(app, info_name="phase-memory", terminal_width=WIDTH)
    options = program.make_formatter()
    options.write_dl([record for each in _COMMON if (record := each.get_help_record(program))])

    yield from ("## Input, output and exit statuses", doc("phase_memory.cli.main"))
    yield from ("## How the config is found", doc("phase_memory.config.file.find_config"))
    yield from ("## Common options", doc("phase_memory.cli.options.Invocation"))
    yield code("text", options.getvalue())
    for task, names in TASKS.items():
        yield from (f"## {task}", links(f"`{name}`" for name in names))
        for name in names:
            yield from _describe(app.get_command(program, name), name, program)


def _describe(found: click.Command, name: str, parent: click.Context) -> Iterator[str]:
    shown = copy.copy(found)
    shown.add_help_option = False
    common = {(each.name, each.help) for each in _COMMON}
    own = [each for each in found.params if (each.name, each.help) not in common]
    has_common = len(found.params) - len(own) == len(_COMMON)
    if has_common:
        shown.params = own
    context = click.Context(shown, parent, info_name=name)
    words = context.command_path.split()[1:]

    yield f"{'#' * (2 + len(words))} `{' '.join(words)}`"
    yield code("text", shown.get_help(context))
    if has_common:
        yield f"It also takes the {link('common options')}."
    if isinstance(found, click.Group):
        for word, subcommand in found.commands.items():
            yield from _describe(subcommand, word, context)
