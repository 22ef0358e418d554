"""Running the application under uvicorn, until a signal ends it."""

import signal
import socket
from collections.abc import Callable

import uvicorn

from phase_memory.audit import OptionalSink
from phase_memory.model.errors import ConfigError
from phase_memory.ports.endpoint import is_loopback
from phase_memory.runtime import Runtime
from phase_memory.server.app import create_app
from phase_memory.server.settings import Settings

_FLUSH_SECONDS = 20.0


def serve(
    runtime: Runtime, settings: Settings, link_actor: str | None, note: Callable[[str], None]
) -> None:
    """Returns once every request that had begun is answered. `note` tells the operator."""
    is_local = is_loopback(settings.host)
    if link_actor is not None and not is_local:
        raise ConfigError("--link-as is for this machine alone; add --host 127.0.0.1")
    app = create_app(runtime, settings, link_actor=link_actor)
    cert, key = (
        file and str(settings.folder / file.expanduser())
        for file in (settings.tls_cert_file, settings.tls_key_file)
    )
    config = uvicorn.Config(
        app,
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_level="warning",
        access_log=False,  # an address can hold the link's token, or the words of a search
        proxy_headers=False,  # the peer's address decides whether a proxy is believed
        server_header=False,
        http="h11",  # httptools, if it is installed, takes headers of any size
        ws="none",
    )
    try:
        config.load()
    except OSError as error:
        wanted = "must be readable PEM files, a certificate and its key"
        raise ConfigError(f"[server] tls_cert_file and tls_key_file {wanted}") from error
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it is done, which would end us before the sinks close.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, server.handle_exit)
    with _listen(settings) as listener:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"{'https' if cert else 'http'}://{host}:{listener.getsockname()[1]}"
        if not is_local and not cert:
            note("note: requests arrive unencrypted; set tls_cert_file, or use a proxy with TLS")
        note(f"Listening on {url}")
        if link := app.state.link:
            note(f"Open this link to sign in as {link.actor}. It works once:")
            note(f"  {url}{link.path}")
        server.run([listener])
    for sink in runtime.sinks:
        if isinstance(sink, OptionalSink):  # a command waits only a moment for its queue
            sink.timeout = max(sink.timeout, _FLUSH_SECONDS)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        place = f"{settings.host}, port {settings.port}"
        raise ConfigError(f"cannot listen on {place} ({error}); change --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
