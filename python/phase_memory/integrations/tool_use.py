"""What a tool call does to an agent's run, in whichever framework.

A tool that is not trusted marks the run when it returns or fails. What it writes itself, or has an
agent inside it write, is untrusted from the start.
"""

import copy
import dataclasses
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from pydantic import BaseModel

from phase_memory import AgentRun, ConfigError, Denied, InvalidInput
from phase_memory.guard import Context, run_in_thread
from phase_memory.integrations.forwarding import Forwarding

_URL = re.compile(r'(https?://)(?:[^\s/?#\\]*@)?([\w.:%\[\]-]+)([^\s<>"\\\0-\x1f]*)', re.IGNORECASE)
_NOT_ALLOWED = (
    "The tool was not called: the policy does not allow it the values behind these placeholders. "
    "Do not try again; tell the user."
)
_UNKNOWN = (
    "The tool was not called: it was given a placeholder that is not known here. Recall the "
    "memory again, and copy its placeholder exactly."
)
REFUSALS = (_NOT_ALLOWED, _UNKNOWN)


class Admission(NamedTuple):
    """The arguments to call a tool with, or else what the model is told in place of a result."""

    arguments: Any = None
    refusal: str | None = None
    sources: Sequence[str] = ()
    """What the tool reads, if it is not trusted."""


class ToolRules:
    """`trusted` has tools or their names. A tool that is given itself lends no other its name."""

    def __init__(self, trusted: Iterable[Any], policy_context: Context) -> None:
        if isinstance(trusted, str) or not isinstance(trusted, Iterable):
            raise ConfigError('trusted must be a list of tools or their names, as in ["remember"]')
        self._trusted, self._context = list(trusted), policy_context
        self._names = {*map(_name_of, self._trusted)}

    def trusts(self, name: str, tool: Any, function: Any) -> bool:
        """Whether a tool that is about to be called is listed, or is a memory tool."""
        return is_memory_tool(function) or any(
            each == name if isinstance(each, str) else each is tool or each is function
            for each in self._trusted
        )

    def sources(self, name: str | None, arguments: Any) -> list[str]:
        """Those of a call that is known only from messages, which have its name and no tool."""
        return [] if name in self._names else _sources(name or "unknown", arguments)

    def admit(self, run: AgentRun, name: str, arguments: Any, *, is_trusted: bool) -> Admission:
        revealed = arguments
        if run.reveals_for(name):
            context = self._context() if callable(self._context) else self._context
            try:
                revealed = run.reveal(arguments, actor=f"tool:{name}", policy_context=context)
            except Denied:
                return Admission(refusal=_NOT_ALLOWED)
            except InvalidInput as error:
                if "arguments" not in (error.place, error.field):  # not the model's mistake
                    raise
                return Admission(refusal=_UNKNOWN)
        return Admission(revealed, sources=() if is_trusted else _sources(name, arguments))


def is_memory_tool(function: Any) -> bool:
    """A method of one of our wrappers. An untrusted memory that it recalls marks the run anyway."""
    return isinstance(getattr(function, "__self__", None), Forwarding)


def mark(run: AgentRun, sources: Iterable[str]) -> None:
    if distinct := dict.fromkeys(sources):
        run.mark_untrusted(*distinct)


@contextmanager
def calling(run: AgentRun, name: str, admission: Admission) -> Iterator[None]:
    """Around a tool's own work."""
    try:
        with _working(run, name, admission):
            yield
    finally:
        mark(run, admission.sources)


@asynccontextmanager
async def acalling(run: AgentRun, name: str, admission: Admission) -> AsyncIterator[None]:
    try:
        with _working(run, name, admission):
            yield
    finally:
        if admission.sources:
            await run_in_thread(mark, run, admission.sources)


def concealed(run: AgentRun, value: Any) -> Any:
    """A tool's result, of any type, with placeholders for the values that `run` has revealed."""
    if isinstance(value, str):
        return run.conceal(value)
    if isinstance(value, Mapping):
        pairs = [*value.items()]
        return value if (hidden := concealed(run, pairs)) is pairs else dict(hidden)
    if isinstance(value, list | tuple):
        parts = [concealed(run, each) for each in value]
        if all(
            new is old or _is_same_text(new, old) for new, old in zip(parts, value, strict=True)
        ):
            return value
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, BaseModel):
        fields = dict(value)
        hidden = concealed(run, fields)
        return value if hidden is fields else value.model_copy(update=hidden)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        if (hidden := concealed(run, fields)) is not fields:
            value = copy.copy(value)
            for name, each in hidden.items():
                object.__setattr__(value, name, each)  # it may be frozen
        return value
    text = str(value)  # which is how the frameworks show any other object to a model
    return value if (hidden := run.conceal(text)) == text else hidden


@contextmanager
def _working(run: AgentRun, name: str, admission: Admission) -> Iterator[None]:
    """An exception may be shown to the model, and LangGraph saves it, as it does an interrupt."""
    try:
        with run.reading(*admission.sources):
            yield
    except Exception as error:
        if not run.reveals_for(name):
            raise
        error.args = concealed(run, error.args)
        if any(run.conceal(text) != text for text in (str(error), repr(error))):
            raise RuntimeError(f"{type(error).__name__}: {run.conceal(str(error))}") from None
        raise


def _is_same_text(new: Any, old: Any) -> bool:
    return isinstance(old, str) and new == old


def _name_of(tool: Any) -> str:
    for name in (
        tool,
        *(getattr(tool, key, None) for key in ("qualified_name", "name", "__name__")),
    ):
        if isinstance(name, str):
            return name
    raise ConfigError(f"trusted has a {type(tool).__name__}; give tools or their names")


def _sources(name: str, arguments: Any) -> list[str]:
    return [*_urls(arguments), f"tool:{name}"]


def _urls(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        # A user's name or other capitals would mislead a reviewer, and hide the host from an undo.
        for scheme, host, rest in _URL.findall(value):
            yield ((scheme + host).lower() + rest).rstrip(".,;:!?)]'")
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _urls(each)
