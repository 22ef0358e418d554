"""config.md: the tables of phase-memory.toml, and the options of every plugin."""

import tomllib
from collections.abc import Iterator
from datetime import timedelta
from pkgutil import resolve_name
from typing import Any

import griffe
import orjson

from phase_memory.config.plugins import BUILT_IN, GIVEN, PORTS
from scripts.reference.markdown import code, entry, links, page
from scripts.reference.source import PLUGINS, ROOT, constructor, doc, find

_SETTINGS = {
    "[policy]": "phase_memory.model.operations:PolicyContext",
    "[review]": "phase_memory.policy.review:ReviewRules",
    "[writes]": "phase_memory.policy.profile:WriteRules",
    "[reveal.TOOL]": "phase_memory.policy.reveal:RevealRule",
    "[server]": "phase_memory.server.settings:Settings",
    "[[server.clients]]": "phase_memory.server.settings:Client",
    "[server.oidc]": "phase_memory.server.settings:Oidc",
    "[server.proxy]": "phase_memory.server.settings:Proxy",
}
_REQUIRED = object()


def render() -> str:
    return page("Configuration", _blocks())


def _blocks() -> Iterator[str]:
    yield from ("## The file and its tables", doc("phase_memory.config.file.Config"))
    yield from ("## Environment variables", doc("phase_memory.config.file.expand_variables"))
    yield doc("phase_memory.config").partition("\n\n")[2]
    yield from ("## Optional sinks", doc("phase_memory.audit.OptionalSink"))
    yield from ("## `[keys]`", doc("phase_memory.config.file.load_key"))
    for table, path in _SETTINGS.items():
        yield from (f"## `{table}`", doc(path), "\n".join(_settings(path)))

    plugins = _plugins()
    for port in PORTS:
        names = {f"`{name}` {port.removesuffix('s')}": name for name in sorted(plugins[port])}
        yield from (f"## {port.title()}", links(names))
        for heading, name in names.items():
            yield f"### {heading}"
            yield from _describe_plugin(*plugins[port][name])

    template = ROOT / "python" / "phase_memory" / "config" / "template.toml"
    yield "## The config that `init` writes"
    yield code("toml", template.read_text(encoding="utf-8").replace("$owner", '"your-login-name"'))


def _settings(path: str) -> Iterator[str]:
    for name, default in _defaults(resolve_name(path)).items():
        facts = ["required" if default is _REQUIRED else _default_in_toml(default)]
        yield entry(name, facts, doc(find(path).all_members[name]))


def _defaults(table: Any) -> dict[str, Any]:
    """Of a named tuple, or of a pydantic model."""
    if issubclass(table, tuple):
        return {name: table._field_defaults.get(name, _REQUIRED) for name in table._fields}
    fields = {name: field for name, field in table.model_fields.items() if not field.exclude}
    return {name: _REQUIRED if f.is_required() else f.default for name, f in fields.items()}


def _default_in_toml(value: Any) -> str:
    if isinstance(value, timedelta):
        value = f"{value.days}d"
    if value in (None, [], {}, frozenset()):
        return ""
    return f"default `{orjson.dumps(value, default=sorted).decode()}`"


def _plugins() -> dict[str, dict[str, tuple[str, str]]]:
    """By port and name, each plugin's factory and how it is installed."""
    found: dict[str, dict[str, tuple[str, str]]] = {port: {} for port in PORTS}
    for (port, name), factory in BUILT_IN.items():
        found[port][name] = factory, ""
    for folder in PLUGINS:
        project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        install = f"To install it, run `pip install plugins/{folder.name}` in a clone."
        for group, entries in project["entry-points"].items():
            for name, factory in entries.items():
                found[group.removeprefix("phase_memory.")][name] = factory, install
    return found


def _describe_plugin(path: str, install: str) -> Iterator[str]:
    factory = find(path)
    start = constructor(factory) if factory.is_class else factory
    yield from (install, doc(factory))
    if start:
        yield doc(start) if factory.is_class else ""
        options = [each for each in start.parameters if each.name not in ("self", *GIVEN)]
        yield "\n".join(map(_option, options))


def _option(parameter: griffe.Parameter) -> str:
    default = "required" if parameter.required else f"default `{parameter.default}`"
    kind = str(parameter.annotation).removesuffix(" | None")
    return entry(parameter.name, [f"`{kind}`", "" if parameter.default == "None" else default])
