"""Opening an application's mem0 for an operator, who may have no key for its models.

mem0's constructor starts every model, reports itself, and creates whatever it does not find. So it
runs with stand-ins for those parts, whether we call it or the application's factory does.
"""

import json
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from threading import Lock, get_ident
from typing import Any
from unittest.mock import patch

from mem0 import AsyncMemory, Memory
from mem0.configs.base import MemoryConfig
from mem0.memory import main, telemetry
from mem0.memory.storage import SQLiteManager
from mem0.utils.factory import EmbedderFactory, LlmFactory, RerankerFactory, VectorStoreFactory
from pydantic import ValidationError

from phase_memory import ConfigError, PhaseMemoryError
from phase_memory.integrations.mem0.files import faiss_exists
from phase_memory.integrations.mem0.vector_store import VectorStore

_AS_THE_APPLICATION = "give the one that the application uses, and let it store a memory first"
_opening = Lock()


def from_config(config: Mapping[str, Any], folder: Path) -> Memory:
    if unknown := config.keys() - MemoryConfig.model_fields.keys():
        known = ", ".join(MemoryConfig.model_fields)
        raise ConfigError(f"mem0's config has no key {min(unknown)!r}; use one of: {known}")
    with _as_operator("mem0 did not open ({}); check its config, and that its server is up"):
        try:
            settings = MemoryConfig(**deepcopy(config))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, ["config", *first["loc"]]))
            raise ConfigError(f"{place}: {first['msg']}") from None
        store = settings.vector_store.config
        for part, key in ((settings, "history_db_path"), (store, "path")):
            if (path := getattr(part, key, None)) and path != ":memory:":
                setattr(part, key, str(folder.absolute() / Path(path).expanduser()))
        return Memory(settings)


def from_factory(name: str, folder: Path) -> Memory:
    """Its module is an installed one, or else lies beside the config file."""
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))
    with _as_operator("the factory failed ({}); call it in Python to see why"):
        try:
            factory = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            remedy = 'write "module:function", with a module that is installed or beside the config'
            problem = f"the factory cannot be imported ({type(error).__name__})"
            raise ConfigError(f"{problem}; {remedy}") from None
        memory = factory()
    if not isinstance(memory, Memory | AsyncMemory):
        raise ConfigError("the factory must return mem0's Memory or AsyncMemory")
    return blocking(memory)


def blocking(memory: Memory | AsyncMemory) -> Memory:
    """The two classes differ in their methods alone, so they can share one state."""
    if not isinstance(memory, AsyncMemory):
        return memory
    twin = Memory.__new__(Memory)
    twin.__dict__ = vars(memory)
    return twin


class _OnFirstUse:
    def __init__(self, factory: Any, *arguments: Any) -> None:
        self._start: Callable[[], Any] = partial(factory.create, *arguments)

    @cached_property
    def _model(self) -> Any:
        try:
            return self._start()
        except Exception as error:
            problem = f"this needs a model of mem0's, which did not start ({type(error).__name__})"
            raise ConfigError(f"{problem}; give it the application's settings and key") from None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


@contextmanager
def _as_operator(failure: str) -> Iterator[None]:
    """An error is named by its type alone, since a driver's message may quote a password."""
    main.MEM0_TELEMETRY = telemetry.MEM0_TELEMETRY = False  # for good: a search reports itself too
    thread = get_ident()

    def here(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (ours if get_ident() == thread else theirs)(*arguments)

    with _opening, ExitStack() as opened:
        models = (EmbedderFactory, LlmFactory, RerankerFactory)
        creators: dict[Any, Any] = {each: partial(_OnFirstUse, each) for each in models}
        creators[VectorStoreFactory] = partial(_existing_store, opened)
        stand_ins: dict[str, Any] = {
            each.__name__: type(each.__name__, (each,), {"create": here(ours, each.create)})
            for each, ours in creators.items()
        }
        stand_ins["SQLiteManager"] = here(partial(_existing_history, opened), SQLiteManager)
        try:
            with patch.multiple(main, **stand_ins):
                yield
        except PhaseMemoryError:
            raise
        except Exception as error:
            raise ConfigError(failure.format(type(error).__name__)) from None
        opened.pop_all()


def _existing_history(opened: ExitStack, path: str) -> SQLiteManager:
    if path != ":memory:" and not Path(path).is_file():
        raise ConfigError(f"history_db_path: there is no file {path}; {_AS_THE_APPLICATION}")
    return opened.enter_context(closing(SQLiteManager(path)))


def _existing_store(opened: ExitStack, provider: str, config: Any) -> Any:
    options = config.model_dump()
    name = config.collection_name
    missing = ConfigError(f"the {provider} store has no collection {name!r}; {_AS_THE_APPLICATION}")
    if provider == "qdrant" and not _qdrant_has(name, options):
        raise missing
    if provider == "faiss" and not faiss_exists(config.path, name):
        raise ConfigError(f"{config.path} has no FAISS index {name!r}; {_AS_THE_APPLICATION}")
    if provider == "pgvector":
        _reach_postgres(options)
    adapter = VectorStoreFactory.create(provider, config)
    store = opened.enter_context(closing(VectorStore(adapter)))
    # FAISS takes files that it cannot read for empty ones, and would overwrite them.
    if provider == "faiss" and getattr(adapter.index, "ntotal", None) != len(adapter.docstore):
        raise ConfigError(f"the files of FAISS in {adapter.path} are damaged; restore them")
    exists = store.has_collection(name)
    # The other adapters create a collection as they start, so an empty one is most likely new.
    if not (store.first({}, 1) if exists is None else exists):
        raise missing
    return adapter


def _qdrant_has(name: str, options: Mapping[str, Any]) -> bool:
    import portalocker
    from qdrant_client import QdrantClient

    if options["client"]:
        return bool(options["client"].collection_exists(name))
    address = ("host", "port") if options["host"] and options["port"] else ()
    keys = ("url", "api_key", "https", *address)
    server = {key: options[key] for key in keys if options[key] not in (None, "")}
    if server:
        with closing(QdrantClient(**server)) as client:
            return client.collection_exists(name)
    folder = Path(options["path"])
    if not (folder / "meta.json").is_file():
        raise ConfigError(f"there is no Qdrant store in {folder}; {_AS_THE_APPLICATION}")
    try:
        portalocker.Lock(folder / ".lock", timeout=0, fail_when_locked=True).acquire().close()
    except portalocker.LockException:
        remedy = "stop the application first, or move to a Qdrant server"
        raise ConfigError(f"another Qdrant client has {folder} open; {remedy}") from None
    return name in json.loads((folder / "meta.json").read_bytes())["collections"]


def _reach_postgres(options: Mapping[str, Any]) -> None:
    """mem0's pool would try for half a minute, and log what may be a part of the password."""
    if options["connection_pool"]:
        return
    url = options["connection_string"] or ""
    keys = ["sslmode"] if url else ["sslmode", "dbname", "user", "password", "host", "port"]
    with suppress(ImportError):  # with psycopg2, the pool fails at once
        import psycopg

        psycopg.connect(url, connect_timeout=10, **{key: options[key] for key in keys}).close()
