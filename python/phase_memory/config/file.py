"""Reading `phase-memory.toml`, and the digest key that it names. Nothing here imports a plugin."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from phase_memory.digest import IF_KEY_IS_LOST, Key
from phase_memory.formats.input import parse_toml, read_small
from phase_memory.formats.layout import layout_for
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.model.errors import ConfigError, InvalidInput, choices
from phase_memory.policy.context import read_policy

CONFIG_NAME = "phase-memory.toml"

_TABLES = (
    *("policy", "fields", "keys", "gateway", "sinks", "redactors"),
    *("classifiers", "store", "backends", "review", "writes", "server", "reveal"),
)


class PluginTable(NamedTuple):
    name: str
    options: dict[str, Any]

    @property
    def required(self) -> bool:
        return self.options.get("required") is not False


class Config(NamedTuple):
    """`phase-memory init` writes a commented `phase-memory.toml`, and `Runtime.from_config(path)`
    loads one. It must name a gateway and a sink. An unknown table, key or option stops start-up.

    - `[policy]` says which memories may be read.
    - `[fields]` gives the path of each field that your records keep under another name.
    - `[gateway]` decides who may do what.
    - `[[sinks]]` lists where audit events go.
    - `[[redactors]]` lists what scrubs text. `patterns` runs whether or not it is listed. To turn
      scrubbing off, write `redactors = []` above the first table.
    - `[[classifiers]]` lists what labels memories as they are read.
    - `[store]` keeps graphs and reviews. Without it, operations on them are an error.
    - `[backends.NAME]` names memory that lives in another system. It is opened on first use.
    - `[review]` says which reviews count.
    - `[writes]` says what happens to a memory as it is written.
    - `[reveal.TOOL]` says which real values a tool may be given.
    - `[server]` has the address, credentials and limits of `phase-memory serve`.
    - `[keys]` gives the key for digests.

    In a plugin's table, `use` names the plugin and the other keys are its options. Paths are
    relative to the config file.

    Under `[fields]`, a mapped restriction counts in its usual place too, and any other field moves.
    A restriction is found at the top of a record, under `metadata` or `policy`, and beside a mapped
    field. Under any other key it restricts nothing. If `records` has a `*`, the key that it stands
    for may name a user, so a call that names a tenant is refused until you say whether it does.
    `ordinary` cannot list `expires_at`, `expiration_date` or `archived`.

    To combine gateways, write several `[[gateway]]` tables. All must allow a request, and each is
    asked only about what those before it allowed. A refusal names the gateway that refused, with
    its place if two have one name, as in `opa#2`. An approval names them all, as in `rules+opa`,
    and has all their reasons, obligations and decision ids.
    """

    path: Path
    policy: dict[str, Any]
    fields: dict[str, str]
    keys: dict[str, Any]
    plugins: dict[str, list[PluginTable]]
    """By port: `gateways`, `sinks`, `redactors`, `classifiers` and `stores`."""
    review: dict[str, Any]
    writes: dict[str, Any]
    backends: dict[str, PluginTable]
    server: dict[str, Any]
    """With its variables unread, since only the service has the tokens in its environment."""
    reveal: dict[str, Any]


def find_config() -> Path | None:
    """The config is the file that `--config` names, or else the one that `PHASE_MEMORY_CONFIG`
    names, or else the nearest `phase-memory.toml` from the current folder upward.

    If there is none, a command on a file says so, allows every operation and keeps no log, and
    `redact` needs a policy among its options. A command on the store fails.
    """
    if named := os.environ.get("PHASE_MEMORY_CONFIG"):
        return Path(named)
    candidates = (folder / CONFIG_NAME for folder in (Path.cwd(), *Path.cwd().parents))
    return next(filter(os.path.lexists, candidates), None)


def load_config(
    path: str | os.PathLike[str], *, expand: bool = True, with_keys: bool = True
) -> Config:
    try:
        tables = parse_toml(read_small(Path(path)), str(path))
    except InvalidInput as error:
        raise ConfigError(str(error)) from None
    if not with_keys:  # a lost key's variable may be unset
        tables.pop("keys", None)
    try:
        if expand:
            tables |= expand_variables({k: v for k, v in tables.items() if k != "server"})
        return _check(Path(path).absolute(), tables)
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
        "classifiers": _plugin_tables(tables.get("classifiers", []), "[[classifiers]]"),
        "stores": _plugin_tables(_table(tables, "store") if "store" in tables else [], "[store]"),
    }
    review, writes = _table(tables, "review"), _table(tables, "writes")
    if (review or writes) and not plugins["stores"]:
        raise ConfigError('[review] and [writes] need a store; add [store] with use = "sqlite"')
    backends = _backends(tables.get("backends", {}))
    if backends and not plugins["stores"]:
        raise ConfigError('backends need a store, for reviews; add [store] with use = "sqlite"')
    server, reveal = _table(tables, "server"), _table(tables, "reveal")
    return Config(path, policy, fields, keys, plugins, review, writes, backends, server, reveal)


def _backends(value: Any) -> dict[str, PluginTable]:
    if not isinstance(value, dict) or not all(n and type(t) is dict for n, t in value.items()):
        raise ConfigError("each backend needs a table with its name, as in [backends.support]")
    return {name: _plugin_tables(table, f"[backends.{name}]")[0] for name, table in value.items()}


def _table(tables: dict[str, Any], name: str) -> dict[str, Any]:
    table = tables.get(name, {})
    if not isinstance(table, dict):
        raise ConfigError(f"{name} must be one table, written [{name}]")
    return table


def _sinks(value: Any) -> list[PluginTable]:
    sinks = _plugin_tables(value, "[[sinks]]")
    if not all(isinstance(sink.options.get("required", True), bool) for sink in sinks):
        raise ConfigError("a sink's `required` must be true or false, without quotes")
    # A webhook gives notice. It is no log, and by default its outage stops nothing.
    logs = [sink for sink in sinks if sink.name != "webhook"]
    for sink in sinks:
        if sink.name == "webhook":
            sink.options.setdefault("required", False)
    if not logs:
        raise ConfigError('a webhook keeps no log; add [[sinks]] with use = "jsonl" and a path')
    if not any(sink.required for sink in logs):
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
    """`${NAME}` in any string of the config reads that environment variable, which must be set and
    not empty. Write `$${NAME}` for those characters themselves. Other forms, such as
    `${NAME:-default}`, are refused."""
    if isinstance(value, dict):
        return {name: expand_variables(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, key) for item in value]
    return _REFERENCE.sub(partial(_look_up, key), value) if isinstance(value, str) else value


def variables_in(value: Any) -> list[str]:
    """The names of those that a config, or a part of one, would read if it were expanded."""
    if isinstance(value, str):
        found = _REFERENCE.finditer(value)
        return [each["name"] for each in found if each["name"] and not each["escaped"]]
    parts = [*value.values()] if isinstance(value, dict) else value
    nested = map(variables_in, parts) if isinstance(parts, list | tuple) else ()
    return sorted({name for names in nested for name in names})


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


DEFAULT_KEY_FILE = "keys/digest.key"
_OPTIONS = ("digest_file", "digest_hex")


def key_file(table: dict[str, Any], folder: Path) -> Path:
    return folder / Path(table.get("digest_file", DEFAULT_KEY_FILE)).expanduser()


def load_key(table: dict[str, Any], folder: Path, *, create: bool = True) -> Key:
    """The secret key for the digests in the log and the store. Give one of these:

    - `digest_file`: The file that holds the key.
    - `digest_hex`: The key itself, usually as `"${NAME}"`. It has 64 hex digits, and 64 more for
      each rotation.

    Without this table, `keys/digest.key` is made on first use, unless there is a store already.
    """
    for option, value in table.items():
        if option not in _OPTIONS:
            raise ConfigError(f"[keys] has no option {option!r}; {choices(option, _OPTIONS)}")
        if len(table) > 1 or not isinstance(value, str):
            raise ConfigError("[keys] takes one string, either digest_file or digest_hex")
    if "digest_hex" in table:
        return _parse(table["digest_hex"], "[keys] digest_hex")
    path = key_file(table, folder)
    try:
        if create and not table:
            create_key(path)
        return _parse(read_small(path).decode("utf-8-sig", "replace"), str(path))
    except (OSError, InvalidInput) as error:
        raise ConfigError(
            f"the key file cannot be used ({error}); restore it, or give "
            '[keys] digest_hex = "${NAME}" with 64 hex digits in that environment variable. '
            f"{IF_KEY_IS_LOST}"
        ) from None


def create_key(path: Path) -> bool:
    """Make a key file, unless there is one: a key is never replaced."""
    if path.exists():
        return False
    create_key_folder(path.parent)
    return create_file(path, Key.generate().hex().encode() + b"\n")


def _parse(digits: str, place: str) -> Key:
    try:
        return Key.from_hex(digits)
    except ConfigError:
        raise ConfigError(
            f"{place} must be 64 hex digits, and 64 more for each rotation; "
            f"restore the workspace's key. {IF_KEY_IS_LOST}"
        ) from None
