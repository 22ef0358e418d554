"""From a name in the config to an adapter. Only a plugin that is asked for gets imported.

A plugin's options are the parameters of its factory, checked against their annotations.

pydantic decides what converts to what. Loading it takes longer than the rest of a config, so it
is asked only about a value that does not plainly have its type already.
"""

import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Union, get_args, get_origin

from phase_memory.audit import OptionalSink
from phase_memory.model.errors import (
    AuditError,
    ConfigError,
    PhaseMemoryError,
    choices,
    how_to_install,
)
from phase_memory.model.version import VERSION
from phase_memory.ports import (
    AuditLog,
    AuditSink,
    Classifier,
    MemoryBackend,
    MemoryStore,
    PolicyGateway,
    Redactor,
    verify_adapter,
)

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

BUILT_IN = {
    ("gateways", "allow-all"): "phase_memory.adapters.allow_all:AllowAllGateway",
    ("gateways", "rules"): "phase_memory.adapters.rules:RulesGateway",
    ("sinks", "jsonl"): "phase_memory.adapters.jsonl_sink:JsonlSink",
    ("sinks", "memory"): "phase_memory.adapters.memory_sink:MemorySink",
    ("sinks", "webhook"): "phase_memory.adapters.webhook:WebhookSink",
    ("redactors", "patterns"): "phase_memory.adapters.patterns:PatternsRedactor",
    ("classifiers", "match"): "phase_memory.adapters.match:MatchClassifier",
    ("stores", "memory"): "phase_memory.adapters.memory_store:InMemoryStore",
    ("stores", "sqlite"): "phase_memory.adapters.sqlite_store:SqliteStore",
    ("backends", "langgraph"): "phase_memory.integrations.langgraph.backend:open_backend",
    ("backends", "markdown"): "phase_memory.integrations.markdown:MarkdownBackend",
    ("backends", "mem0"): "phase_memory.integrations.mem0.backend:open_backend",
}
"""These are no entry points, because bundlers often leave out the dist-info that lists those."""

OURS = {
    "gateways": ("cedar", "opa"),
    "sinks": ("otlp", "postgres"),
    "redactors": ("ner", "presidio"),
    "stores": ("postgres",),
}
"""The plugins that have a folder under plugins/."""


class Installed(NamedTuple):
    port: str
    name: str
    distribution: str
    version: str


def installed(port: str) -> list[Installed]:
    """The plugins of one port, none of which is imported."""
    from importlib.metadata import entry_points

    found = [
        Installed(port, name, "phase-memory", VERSION) for each, name in BUILT_IN if each == port
    ]
    for entry in entry_points(group=f"phase_memory.{port}"):
        if entry.dist and entry.value != BUILT_IN.get((port, entry.name)):
            found.append(Installed(port, entry.name, entry.dist.name, entry.dist.version))
    return sorted(found)


@cache
def load_factory(port: str, name: str) -> Callable[..., Any]:
    """Import one plugin, and start nothing."""
    try:
        factories = _import_all(port, name)
    except (Exception, SystemExit) as error:
        problem = f"cannot be imported ({type(error).__name__}: {error})"
        remedy = f"reinstall or mend {_owners(port, name)}"
        if port == "backends" and (port, name) in BUILT_IN:
            remedy = how_to_install(name)
        raise ConfigError(f"{problem}; {remedy}") from error
    if not factories:
        names = {plugin.name for plugin in installed(port)}
        remedy = f"pip install the package that has it, or {choices(name, names)}"
        if name in OURS.get(port, ()):
            remedy = f"run `pip install ./plugins/{name}` in a clone of phase-memory"
        raise ConfigError(f"is not installed; {remedy}")
    if len(factories) > 1:
        raise ConfigError(f"is provided by both {_owners(port, name)}; pip uninstall one of them")
    return factories[0]


def _import_all(port: str, name: str) -> list[Callable[..., Any]]:
    """Everything that claims the name. Entry points count for a built-in's name too."""
    from stevedore import NamedExtensionManager

    manager: NamedExtensionManager[Any] = NamedExtensionManager(
        f"phase_memory.{port}",
        [name],
        on_load_failure_callback=_raise,  # by default it logs a broken plugin and carries on
        on_missing_entrypoints_callback=None,
    )
    built_in = BUILT_IN.get((port, name))
    # The dist-info of an earlier release lists the built-ins.
    others: list[Any] = [
        each.plugin for each in manager.extensions if each.entry_point_target != built_in
    ]
    return [resolve_name(built_in), *others] if built_in else others


def _raise(_manager: object, _entry_point: object, error: BaseException) -> NoReturn:
    raise error


def _owners(port: str, name: str) -> str:
    return " and ".join(each.distribution for each in installed(port) if each.name == name)


PORTS: dict[str, type] = {
    "gateways": PolicyGateway,
    "sinks": AuditSink,
    "redactors": Redactor,
    "classifiers": Classifier,
    "stores": MemoryStore,
    "backends": MemoryBackend,
}
"""By the last part of their entry-point group."""

GIVEN = ("config_folder", "config_fields")
_recipes: dict[int, tuple[Any, ...]] = {}
"""By the `id` of each living adapter, which need not be hashable."""


def activate(
    port: str,
    name: str,
    options: dict[str, Any] | None = None,
    folder: Path | None = None,
    fields: Mapping[str, Any] | None = None,
) -> Any:
    """Build and check an adapter. Relative paths among its options start at `folder`."""
    own = dict(options or {})
    optional = port == "sinks" and own.pop("required", True) is False
    try:
        factory = load_factory(port, name)
        adapter = factory(**_bind_options(factory, own, folder or Path(), fields))
        verify_adapter(adapter, PORTS[port])
    except Exception as error:
        problem = (
            str(error)
            if isinstance(error, PhaseMemoryError)
            else f"did not start ({type(error).__name__}: {error}); check its options"
        )
        raise ConfigError(f"{port.removesuffix('s')} {name!r}: {problem}") from error
    with suppress(TypeError):  # with no weak reference to it, it can only be pickled itself
        weakref.finalize(adapter, _recipes.pop, id(adapter), None)
        _recipes[id(adapter)] = (port, name, options, folder)
    return OptionalSink(adapter) if optional else adapter


def close_adapter(adapter: object) -> None:
    """No port requires a `close`."""
    if close := getattr(adapter, "close", None):
        close()


def options_of(port: str, name: str) -> list[str]:
    """The names of a plugin's options. This imports it, and starts nothing."""
    factory = load_factory(port, name)
    try:
        return [name for name in _named(inspect.signature(factory)) if name not in GIVEN]
    except (TypeError, ValueError):
        raise ConfigError("is not a class or a function; correct its entry point") from None


def path_options(port: str, name: str) -> list[str]:
    """The names of those of a plugin's options that take a path."""
    named = _named(inspect.signature(load_factory(port, name), eval_str=True))
    return [option for option, each in named.items() if each.annotation in (Path, Path | None)]


def recipe(adapter: object) -> tuple[Any, ...] | None:
    """The arguments of `activate` that made `adapter`, so that another process can do the same."""
    return _recipes.get(id(adapter))


def open_log(name: str, options: dict[str, Any], folder: Path) -> AuditLog | None:
    """The log of a sink, if it keeps one that can be verified. The sink itself is not started."""
    try:
        if (opener := getattr(load_factory("sinks", name), "open_log", None)) is None:
            return None
        own = {option: value for option, value in options.items() if option != "required"}
        log: AuditLog = opener(**_bind_options(opener, own, folder))
        if not isinstance(log, AuditLog):
            raise ConfigError("its open_log must return a phase_memory.ports.AuditLog")
    except ConfigError as error:
        raise ConfigError(f"sink {name!r}: {error}") from error
    except PhaseMemoryError:
        raise
    except Exception as error:
        problem = f"its log cannot be read ({type(error).__name__}: {error})"
        raise AuditError(f"sink {name!r}: {problem}") from error
    return log


def _bind_options(
    factory: Callable[..., Any], options: dict[str, Any], folder: Path, fields: Any = None
) -> dict[str, Any]:
    """The arguments for `factory`. No message quotes a value, which may be a password.

    Those in `GIVEN` are no options: they get the config file's folder, and its `[fields]`.
    """
    signature = inspect.signature(factory, eval_str=bool(options))
    named, parameters = _named(signature), signature.parameters.values()
    known = zip(GIVEN, (folder, fields or {}), strict=True)
    given = {name: value for name, value in known if named.pop(name, None)}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    for name in options:
        if name not in named and not takes_any:
            raise ConfigError(f"has no option {name!r}; {choices(name, named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in options:
            raise ConfigError(f"needs the option {name!r}; add it to the plugin's table")
    arguments = dict(options)
    for name, value in options.items():
        if name in named:
            arguments[name] = _anchor(read_option(name, named[name].annotation, value), folder)
    return arguments | given


def _named(signature: inspect.Signature) -> dict[str, inspect.Parameter]:
    parameters = signature.parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _anchor(value: Any, folder: Path) -> Any:
    if isinstance(value, Path):
        return folder / value.expanduser()
    return [_anchor(item, folder) for item in value] if isinstance(value, list) else value


# By the first word of pydantic's name for the error.
_WANTED = {
    "string": "text, in quotes",
    "path": "a path, in quotes",
    "int": "a whole number, as in 10",
    "float": "a number, as in 1.5",
    "bool": "true or false",
    "list": 'a list, as in ["a", "b"]',
    "sequence": 'a list, as in ["a", "b"]',
    "dict": "a table, as in { name = ... }",
}


def read_option(name: str, annotation: Any, value: Any) -> Any:
    if annotation in (Path, Path | None) and type(value) is str:
        return Path(value)
    if annotation is inspect.Parameter.empty or _has_type(value, annotation):
        return value
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        problems = error.errors(include_input=False)
    raise ConfigError(_describe(name, value, problems))


def _has_type(value: Any, annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, part) for part in parts)
    if origin in (list, Sequence) and parts and type(value) is list:
        return all(_has_type(item, parts[0]) for item in value)
    if origin in (dict, Mapping) and parts and type(value) is dict:
        return all(_has_type(k, parts[0]) and _has_type(v, parts[1]) for k, v in value.items())
    return annotation in (str, int, float, bool) and type(value) is annotation


def _describe(name: str, value: Any, problems: list["ErrorDetails"]) -> str:
    """Each member of a union objects. The one that got deepest is the one that was meant."""
    placed = [([*_steps(value, problem["loc"])], problem) for problem in problems]
    steps, problem = max(placed, key=lambda each: len(each[0]))
    place = ", ".join([f"option {name!r}", *steps])
    kind, _, fault = problem["type"].partition("_")
    if problem.get("ctx", {}).get("class") == "Sequence":
        kind, fault = "sequence", "type"
    if kind in _WANTED and fault in ("type", "parsing", "str", "from_float"):
        return f"{place}: must be {_WANTED[kind]}"
    missing = f" ({problem['loc'][-1]})" if kind == "missing" else ""
    return f"{place}: {problem['msg']}{missing}"


def _steps(value: Any, location: Iterable[int | str]) -> Iterator[str]:
    """The parts of pydantic's location that lead into `value`. The others name types."""
    for part in location:
        if isinstance(value, list) and isinstance(part, int) and part < len(value):
            yield f"item {part + 1}"
            value = value[part]
        elif isinstance(value, dict) and part in value:
            yield f"key {part!r}"
            value = value[part]
