"""What a plugin implements, and the values that pass through each port.

A port's methods are plain, not `async`, and may be called from several threads. A plugin that is
missing, cannot be imported, is provided twice, lacks a method or is given a bad option stops
start-up.

The built-in plugins need no entry point, so they work in a bundle that leaves out `*.dist-info`,
such as a slim Lambda layer. Any other plugin needs its dist-info. For PyInstaller, add
`--copy-metadata DISTRIBUTION --collect-submodules PACKAGE` for each such plugin; phase-memory
itself needs no flags. Build the bundle on the platform where it will run.
"""

from phase_memory.model.errors import StoreError
from phase_memory.model.event import AuditEvent
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import PolicyContext
from phase_memory.ports.adapter import (
    Decision,
    PolicyGateway,
    Redactor,
    Request,
    RuleSource,
    Span,
    adapter_name,
    on_fork,
    verify_adapter,
)
from phase_memory.ports.backend import Item, MemoryBackend, Page, Query, Ref, Traces
from phase_memory.ports.classifier import Classifier, Memory
from phase_memory.ports.endpoint import Endpoint, EndpointError
from phase_memory.ports.locks import LockQueue, check_lock_name
from phase_memory.ports.log import ArchivingSink, AuditLog, Bookmark, BookmarkingSink, Lines, Seal
from phase_memory.ports.passages import find_in_passages, split_passages
from phase_memory.ports.sink import AuditSink
from phase_memory.ports.store import Address, CaseQueue, ItemLocks, MemoryStore, Row, RowSearch

__all__ = [
    "Address",
    "ArchivingSink",
    "AuditEvent",
    "AuditLog",
    "AuditSink",
    "Bookmark",
    "BookmarkingSink",
    "CaseQueue",
    "Classifier",
    "Decision",
    "Endpoint",
    "EndpointError",
    "Item",
    "ItemLocks",
    "Lines",
    "LockQueue",
    "Memory",
    "MemoryBackend",
    "MemoryStore",
    "NodeClass",
    "Page",
    "PolicyContext",
    "PolicyGateway",
    "Query",
    "Redactor",
    "Ref",
    "Request",
    "Row",
    "RowSearch",
    "RuleSource",
    "Seal",
    "Span",
    "StoreError",
    "Traces",
    "adapter_name",
    "check_lock_name",
    "find_in_passages",
    "on_fork",
    "split_passages",
    "verify_adapter",
]
