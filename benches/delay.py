"""A proxy on loopback that holds back what passes through it, as a network would."""

import multiprocessing
import select
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path


@contextmanager
def delayed(server: Path, seconds: float) -> Iterator[tuple[int, Synchronized]]:
    """Yields a port that leads to a Unix socket, and a count of the round trips through it.

    Each takes `seconds` longer. The proxy is a process of its own, so it waits for no GIL.
    """
    fork = multiprocessing.get_context("fork")
    trips = fork.Value("q", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = fork.Process(target=_relay, args=(listener, server, seconds, trips), daemon=True)
        proxy.start()
        try:
            yield listener.getsockname()[1], trips
        finally:
            proxy.kill()
            proxy.join()


def _relay(listener: socket.socket, server: Path, seconds: float, trips: Synchronized) -> None:
    other_end: dict[socket.socket, socket.socket] = {}
    unanswered: set[socket.socket] = set()
    replies: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        pause = max(replies[0][0] - time.monotonic(), 0) if replies else None
        for end in select.select([listener, *other_end], [], [], pause)[0]:
            if end is listener:
                client, upstream = listener.accept()[0], socket.socket(socket.AF_UNIX)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                upstream.connect(str(server))
                other_end |= {client: upstream, upstream: client}
            elif end not in other_end:
                continue
            elif not (data := end.recv(1 << 20)):
                for each in (other_end[end], end):
                    del other_end[each]
                    each.close()
            elif end.family == socket.AF_UNIX:
                replies.append((time.monotonic() + seconds, other_end[end], data))
            else:
                trips.value += end not in unanswered
                unanswered.add(end)
                other_end[end].sendall(data)
        while replies and replies[0][0] <= time.monotonic():
            _, client, data = replies.popleft()
            unanswered.discard(client)
            with suppress(OSError):  # it has left
                client.sendall(data)
