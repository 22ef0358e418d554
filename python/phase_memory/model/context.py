"""The policy context: what one reader may see."""

from typing import Any, NamedTuple

from phase_memory.model.node import DEFAULT_ZONE


class PolicyContext(NamedTuple):
    """The context in force for one operation, after the config's floor was applied."""

    required_labels: frozenset[str] = frozenset()
    denied_labels: frozenset[str] = frozenset()
    trust_zone: frozenset[str] = frozenset({DEFAULT_ZONE})
    secrets_allowed: bool = False
    approved_reauthorizations: frozenset[str] = frozenset()
    tenant: str | None = None
    all_tenants: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            name: sorted(value) if isinstance(value, frozenset) else value
            for name, value in zip(self._fields, self, strict=True)
        }
