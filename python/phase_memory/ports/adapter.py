"""What holds for an adapter of any port, and the ports of gateways and redactors."""

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from phase_memory.model.errors import ConfigError
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.model.scan import Rule


def adapter_name(adapter: object) -> str:
    """What events and errors call an adapter: its `name`, else the name of its class."""
    name = getattr(adapter, "name", None)
    return name if isinstance(name, str) else type(adapter).__name__


def verify_adapter(adapter: object, port: type) -> None:
    """Raise unless `adapter` has the port's methods, so that it fails before any operation."""
    if isinstance(adapter, type | str):
        raise ConfigError(f"a {port.__name__} must be an instance, not {adapter!r}")
    for name in (name for name in vars(port) if not name.startswith("_")):
        method = getattr(adapter, name, None)
        # A coroutine or a generator would return at once, with its work undone.
        lazy = inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method)
        if not callable(method) or lazy:
            raise ConfigError(
                f"{adapter_name(adapter)!r} is no {port.__name__}: "
                f"give it a plain method `{name}`, as in phase_memory.ports"
            )


def on_fork(**hooks: Callable[[], object]) -> None:
    """Takes the keywords of `os.register_at_fork`. A system with no fork needs no hooks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class Request(NamedTuple):
    """A question for a gateway: may `actor` do `operation`? It never holds memory text."""

    operation: MemoryOperation
    actor: str
    context: PolicyContext
    graph_id: str | None = None
    subject_id: str | None = None
    node_class: NodeClass | None = None
    """Set when the question is about all nodes of one class."""


@dataclass(frozen=True, slots=True)
class Decision:
    """A gateway's answer, as in `Decision(False, "not on call")`."""

    allowed: bool
    reason: str = ""
    obligations: Sequence[str] = ()
    """Conditions on a yes, as a list or a tuple. The runtime understands `audit`, and `review` on a
    change. Any other obligation makes the answer a no."""
    decision_id: str | None = None
    """What the policy engine's own log calls this answer. It goes into the event."""

    def __bool__(self) -> bool:
        return self.allowed


@runtime_checkable
class PolicyGateway(Protocol):
    """Decides who may do what.

    The gateway is asked about the operation first. Then it gets batches of `node.read` requests,
    one for each class of nodes that the policy context allows. A no withholds that class. Answers
    are not kept between operations. Labels and zones arrive trimmed and in lower case, as
    `read_labels` and `read_word` in `phase_memory.policy` give them.

    A gateway that never looks at labels can set `ignores_labels = True`, which makes records that
    all have different labels or tags much cheaper. Likewise, `ignores_tenants = True` speeds up
    `redact` over many tenants.
    """

    def decide(self, requests: Sequence[Request]) -> Sequence[Decision]:
        """Answer each request, in order.

        May be called from several threads. Raising, or any other answer than one `Decision`
        for each request, refuses the whole operation. A remote gateway sets its own timeout.
        If a request has a class, only a `PhaseMemoryError` keeps its message.
        """


class Span(NamedTuple):
    """`text[start:end]` is a value of this kind. Offsets count code points."""

    start: int
    end: int
    kind: str
    """Up to 32 ASCII letters, digits, `_` and `-`, starting with a letter."""
    credential: bool = False
    """Whether `secrets_allowed` lets it through. Personal data is always replaced."""


@runtime_checkable
class Redactor(Protocol):
    """Finds the values to scrub.

    It sees the keys and values of allowed nodes, the ids and kinds of withheld ones, and the few
    strings of an audit event that callers word. With any redactor that is not also a `RuleSource`,
    JSONL is read in Python, which is far slower.
    """

    def find(self, texts: Sequence[str]) -> Sequence[Iterable[Span]]:
        """The spans of each text, in the order of the texts.

        Spans may overlap and come in any order. Several threads may call at once. Raising
        stops the operation, and only the exception's type is reported.
        """
        ...


@runtime_checkable
class RuleSource(Protocol):
    """A redactor whose rules run inside the scanner, which is many times faster than `find`."""

    def kernel_rules(self) -> Sequence[Rule]:
        """The rules, which are asked for once.

        Make them with `pattern_rule` and `term_rule` of `phase_memory.redaction`. A rule that was
        made or changed in any other way stops start-up.
        """
        ...
