"""Reading `phase-memory.toml`. Nothing here imports a plugin."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from phase_memory.formats.layout import layout_for
from phase_memory.formats.settings_file import parse_toml, read_small
from phase_memory.model.errors import ConfigError, InvalidInput, choices
from phase_memory.policy.context import read_policy

CONFIG_NAME = "phase-memory.toml"

_TABLES = ("policy", "fields", "keys", "gateway", "sinks", "redactors", "store", "review", "writes")


class PluginTable(NamedTuple):
    name: str
    options: dict[str, Any]

    @property
    def required(self) -> bool:
        return self.options.get("required") is not False


class Config(NamedTuple):
    path: Path
    policy: dict[str, Any]
    fields: dict[str, str]
    keys: dict[str, Any]
    plugins: dict[str, list[PluginTable]]
    """By port: `gateways`, `sinks`, `redactors` and `stores`."""
    review: dict[str, Any]
    writes: dict[str, Any]


def find_config() -> Path | None:
    """The file that `PHASE_MEMORY_CONFIG` names, else the nearest one from here upward."""
    if named := os.environ.get("PHASE_MEMORY_CONFIG"):
        return Path(named)
    candidates = (folder / CONFIG_NAME for folder in (Path.cwd(), *Path.cwd().parents))
    return next(filter(os.path.lexists, candidates), None)


def load_config(path: str | os.PathLike[str], *, expand: bool = True) -> Config:
    try:
        tables = parse_toml(read_small(Path(path)), str(path))
    except InvalidInput as error:
        raise ConfigError(str(error)) from None
    try:
        return _check(Path(path).absolute(), expand_variables(tables) if expand else tables)
    except (ConfigError, InvalidInput) as error:
        raise ConfigError(f"{path}: {error}") from None


def _check(path: Path, tables: dict[str, Any]) -> Config:
    for name in tables:
        if name not in _TABLES:
            raise ConfigError(f"there is no table {name!r}; {choices(name, _TABLES)}")
    policy, fields, keys = (_table(tables, name) for name in ("policy", "fields", "keys"))
    read_policy(policy, "[policy]")
    layout_for(tuple(fields.items()))
    if not tables.get("gateway"):
        raise ConfigError('names no gateway; add [gateway] with use = "rules" or "allow-all"')
    if not tables.get("sinks"):
        raise ConfigError('names no sink; add [[sinks]] with use = "jsonl" and a path')
    plugins = {
        "gateways": _plugin_tables(tables["gateway"], "[gateway]"),
        "sinks": _sinks(tables["sinks"]),
        "redactors": _redactors(tables.get("redactors", {"use": "patterns"})),
        "stores": _plugin_tables(_table(tables, "store") if "store" in tables else [], "[store]"),
    }
    review, writes = _table(tables, "review"), _table(tables, "writes")
    if (review or writes) and not plugins["stores"]:
        raise ConfigError('[review] and [writes] need a store; add [store] with use = "sqlite"')
    return Config(path, policy, fields, keys, plugins, review, writes)


def _table(tables: dict[str, Any], name: str) -> dict[str, Any]:
    table = tables.get(name, {})
    if not isinstance(table, dict):
        raise ConfigError(f"{name} must be one table, written [{name}]")
    return table


def _sinks(value: Any) -> list[PluginTable]:
    sinks = _plugin_tables(value, "[[sinks]]")
    if not all(isinstance(sink.options.get("required", True), bool) for sink in sinks):
        raise ConfigError("a sink's `required` must be true or false, without quotes")
    if not any(sink.required for sink in sinks):
        raise ConfigError("no sink is required; take `required = false` off the log of record")
    return sinks


def _redactors(value: Any) -> list[PluginTable]:
    """Adding a redactor never takes away the one that finds credentials."""
    listed = _plugin_tables(value, "[[redactors]]")
    if listed and all(table.name != "patterns" for table in listed):
        return [PluginTable("patterns", {}), *listed]
    return listed


def _plugin_tables(value: Any, heading: str) -> list[PluginTable]:
    plugins = []
    for table in value if isinstance(value, list) else [value]:
        if not isinstance(table, dict) or not isinstance(table.get("use"), str):
            raise ConfigError(f'each {heading} table must name its plugin, as in use = "NAME"')
        options = {key: option for key, option in table.items() if key != "use"}
        plugins.append(PluginTable(table["use"], options))
    return plugins


# Near misses match too. As plain text, a label such as "${DENIED:-secret}" would deny nothing.
_REFERENCE = re.compile(r"\$(?P<escaped>\$?)\{(?:(?P<name>[A-Za-z_]\w*)\}|[\s{]*[A-Za-z_])")


def expand_variables(value: Any, key: str = "") -> Any:
    """`${NAME}` in a string reads the environment, and `$${NAME}` stands for itself."""
    if isinstance(value, dict):
        return {name: expand_variables(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, key) for item in value]
    return _REFERENCE.sub(partial(_look_up, key), value) if isinstance(value, str) else value


def _look_up(key: str, reference: re.Match[str]) -> str:
    if reference["escaped"]:
        return reference[0][1:]
    if not (name := reference["name"]):
        raise ConfigError(
            f"{key!r} has a ${{ that is no plain variable; write ${{NAME}}, with no default and "
            "no spaces, or $${ for those very characters"
        )
    # An empty label or tenant would quietly lift a restriction.
    if not (value := os.environ.get(name)):
        raise ConfigError(f"${{{name}}} is unset or empty; set that environment variable")
    return value
