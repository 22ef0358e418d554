"""What a plugin implements, and the values that pass through each port."""

from phase_memory.model.errors import StoreError
from phase_memory.model.event import AuditEvent
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import PolicyContext
from phase_memory.ports.adapter import adapter_name, verify_adapter
from phase_memory.ports.endpoint import Endpoint, EndpointError
from phase_memory.ports.fork import on_fork
from phase_memory.ports.gateway import Decision, PolicyGateway, Request
from phase_memory.ports.log import ArchivingSink, AuditLog, Bookmark, BookmarkingSink, Lines, Seal
from phase_memory.ports.outside import OutsideStore
from phase_memory.ports.redactor import Redactor, RuleSource, Span
from phase_memory.ports.sink import AuditSink
from phase_memory.ports.store import Address, MemoryStore, Row

__all__ = [
    "Address",
    "ArchivingSink",
    "AuditEvent",
    "AuditLog",
    "AuditSink",
    "Bookmark",
    "BookmarkingSink",
    "Decision",
    "Endpoint",
    "EndpointError",
    "Lines",
    "MemoryStore",
    "NodeClass",
    "OutsideStore",
    "PolicyContext",
    "PolicyGateway",
    "Redactor",
    "Request",
    "Row",
    "RuleSource",
    "Seal",
    "Span",
    "StoreError",
    "adapter_name",
    "on_fork",
    "verify_adapter",
]
