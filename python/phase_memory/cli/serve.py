"""`serve`: the HTTP service and its pages."""

from typing import Annotated

from phase_memory import Runtime
from phase_memory.cli.commands import Option
from phase_memory.cli.options import ConfigFile, require_config
from phase_memory.cli.terminal import note
from phase_memory.model.errors import ConfigError, how_to_install


def serve(
    host: Annotated[
        str | None, Option(help="The address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[int | None, Option(help="Default: 8340. 0 takes a free one.")] = None,
    link_as: Annotated[
        str | None,
        Option(metavar="ACTOR", help="Print a one-time link that signs in as this actor."),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Serve the review pages, the HTTP API and MCP.

    The settings and credentials are under [server] in the config. With no credentials, it listens
    only on loopback and prints a link that signs one browser in.

    The gateway decides what each page may do. Browsing memories needs `node.read`, and their
    history and prompts need `event.read`. Labelling and putting back a version need
    `memory.refresh`, and forgetting needs `memory.delete_request`. The audit report needs
    `event.read` for every graph that it covers. Seeing all tenants needs `memory.reveal`, except in
    the inbox, where `queue.all_tenants` is enough.

    The pages' search does not find a scrubbed value or the text of a withheld memory. The audit
    report and a memory's list of prompts read the whole log each time, and leave out archived
    events.

    On SIGTERM or Ctrl-C, it answers the requests that have begun, waits up to 20 seconds for each
    optional sink, seals the log and exits with 0.
    """
    try:
        from phase_memory.server import read_settings, serving
    except ModuleNotFoundError as error:
        remedy = how_to_install("server")
        raise ConfigError(f"the service needs an extra ({error}); {remedy}") from None

    config = require_config(config)
    settings = read_settings(config, host=host, port=port)
    with Runtime.from_config(config) as runtime:
        serving.serve(runtime, settings, link_as, note)
