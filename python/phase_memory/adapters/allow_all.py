"""The gateway of `Runtime()`, for tests and local work."""

from collections.abc import Sequence

from phase_memory.ports import Decision, Request

_ALLOWED = Decision(True, "every operation is allowed")


class AllowAllGateway:
    """Allows every operation to every actor. The read rule and scrubbing still apply."""

    name = "allow-all"
    ignores_labels = True
    ignores_tenants = True

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [_ALLOWED] * len(requests)
