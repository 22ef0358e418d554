"""From a `url` or a `factory` in the config to a store that exists already.

A driver's or a factory's own message is never passed on, since it may quote a password.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from inspect import iscoroutine
from pathlib import Path
from pkgutil import resolve_name

from langgraph.store.base import BaseStore

from phase_memory import ConfigError

_INSTALL = "run `pip install '.[{}]'` in a clone, or with the wheel's path for the dot"
_CONNECT_SECONDS = 10
_REASONS = {
    "password": "the login was refused; check the user and the password in `url`",
    "does not exist": "there is no such database or role; check `url`",
}


def from_url(url: str, folder: Path) -> AbstractContextManager[BaseStore]:
    if url.startswith("sqlite:///"):
        return _sqlite(folder / Path(url.removeprefix("sqlite:///")).expanduser())
    if url.startswith(("postgresql://", "postgres://")):
        return _postgres(url)
    raise ConfigError("url must read sqlite:///FILE or postgresql://USER@HOST/DATABASE")


@contextmanager
def from_factory(name: str, folder: Path) -> Iterator[BaseStore]:
    """Its module is an installed one, or else lies beside the config file."""
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))
    with ExitStack() as stack:
        try:
            store = resolve_name(name)()
            if isinstance(store, AbstractContextManager):
                store = stack.enter_context(store)
        except Exception as error:
            missing = f": {error.name}" if isinstance(error, ModuleNotFoundError) else ""
            problem = f"the factory {name!r} raised {type(error).__name__}{missing}"
            remedy = 'name it as "module:function", and call it in Python to see why'
            raise ConfigError(f"{problem}; {remedy}") from None
        if iscoroutine(store):
            store.close()
        if not isinstance(store, BaseStore):
            raise ConfigError(
                f"the factory {name!r} must return a LangGraph store or a context manager of one, "
                "and not be async; SqliteStore and PostgresStore open what their async forms wrote"
            )
        if hasattr(store, "apply_approved"):
            raise ConfigError(f"the factory {name!r} must return the store without its wrapper")
        yield store


@contextmanager
def _sqlite(path: Path) -> Iterator[BaseStore]:
    try:
        from langgraph.store.sqlite import SqliteStore
    except ImportError:
        remedy = _INSTALL.format("langgraph")
        raise ConfigError(f"LangGraph's SQLite store is missing; {remedy}") from None
    if not path.is_file():
        raise ConfigError(f"there is no file {path}; give `url` the one that the application uses")
    uri = f"{path.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None)
    with closing(connection):
        yield SqliteStore(connection)


@contextmanager
def _postgres(url: str) -> Iterator[BaseStore]:
    try:
        import psycopg
        from langgraph.store.postgres import PostgresStore
    except ImportError:
        remedy = _INSTALL.format("langgraph-postgres")
        raise ConfigError(f"the driver for PostgreSQL is missing; {remedy}") from None
    try:
        given = {"connect_timeout": _CONNECT_SECONDS} | psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise ConfigError("url cannot be read; percent-encode its special characters") from None
    try:
        # A prepared statement would stay behind in a session that a pooler has taken back.
        connection = psycopg.connect(
            psycopg.conninfo.make_conninfo("", **given),
            autocommit=True,
            prepare_threshold=None,
            row_factory=psycopg.rows.dict_row,
        )
    except (psycopg.Error, UnicodeError) as error:
        known = (reason for words, reason in _REASONS.items() if words in str(error))
        unknown = "the server cannot be reached; check that it runs, and `url`"
        raise ConfigError(next(known, unknown)) from None
    with closing(connection):
        yield PostgresStore(connection)
