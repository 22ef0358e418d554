"""Group commit: the threads that arrive during one sync all share the next."""

import threading
from collections.abc import Callable

from phase_memory.model.errors import AuditError


class _Group:
    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.error: BaseException | None = None
        self.running = threading.Lock()
        self.running.acquire()


class GroupCommit:
    """The first thread of a group commits for all. `turn` is held around each commit."""

    def __init__(self, commit: Callable[[bytes], None]) -> None:
        self.turn = threading.Lock()
        self._commit = commit
        self._joining = threading.Lock()
        self._open: _Group | None = None

    def submit(self, data: bytes) -> None:
        """Return once a commit that included `data` has."""
        mine = _Group()
        try:
            with self._joining:
                group = self._open = self._open or mine
                group.parts.append(data)
            if group is mine:
                with self.turn:
                    self._close(mine)
                    self._commit(b"".join(mine.parts))
                return
        except BaseException as error:
            mine.error = error
            self._close(mine)
            raise
        finally:
            mine.running.release()
        with group.running:
            if failure := group.error:
                raise AuditError(str(failure) or "the write was interrupted") from failure

    def _close(self, group: _Group) -> None:
        with self._joining:
            if self._open is group:
                self._open = None
