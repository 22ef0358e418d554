"""Taking a backup of a workspace that is in use.

Changes are made and logged under the store's lock. So a store and a log that are both fixed
while we hold it agree exactly, and writers need not wait while they are copied.
"""

import io
import os
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from phase_memory.audit import verify_log
from phase_memory.config import relocating
from phase_memory.config.file import (
    CONFIG_NAME,
    Config,
    key_file,
    load_config,
    variables_in,
)
from phase_memory.formats.backup_file import BackupWriter, Manifest
from phase_memory.formats.output import Output, check_unowned
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.version import VERSION
from phase_memory.pipeline.events import Call
from phase_memory.pipeline.run import OperationContext
from phase_memory.runtime import Runtime
from phase_memory.store.rows import BACKEND, STAMP


def back_up(
    config: Path, file: Path, *, with_keys: bool = False, actor: str | None = None
) -> Envelope:
    """Write the workspace to a new file. It is a raw export of everything, and gated as one."""
    stated = load_config(config, expand=False)
    index = relocating.log_of_record(load_config(config))
    if relocating.has_literal_key(stated) and not with_keys:
        raise ConfigError(
            f"{config} holds a key itself, so the backup would too; move the key to a file or "
            "to a ${VARIABLE}, or give --with-keys"
        )
    with Runtime.from_config(config) as runtime, ExitStack() as stack:
        backup = _Backup(runtime, stated, index, with_keys)

        def work(ctx: OperationContext) -> Outcome:
            backup.check_target(file)
            output = stack.enter_context(Output(file))
            data = backup.write(output, file.parent, ctx)
            output.sync()
            details = {"backup": {name: data[name] for name in ("sha256", "with_keys")}}
            return Outcome({"file": str(file)} | data, [], details, output.publish)

        call = Call(MemoryOperation.GRAPH_EXPORT, actor, None, None, announced=True, raw=True)
        return runtime._pipeline.run(call, work)


class _Backup:
    def __init__(self, runtime: Runtime, stated: Config, index: int, with_keys: bool) -> None:
        self._runtime, self._stated, self._with_keys = runtime, stated, with_keys
        self._config = load_config(stated.path)
        self._index = index
        self._sink: Any = runtime.sinks[index]
        is_stored = any(each.name == "sqlite" for each in self._config.plugins["stores"])
        self._store: Any = runtime.store if is_stored else None

    def check_target(self, file: Path) -> None:
        if os.path.lexists(file):
            raise InvalidInput("is there already; give a new name for each backup", str(file))
        if file.resolve().is_relative_to(self._sink.path.parent):
            problem = "is in the log's folder, which auditors get; write it elsewhere"
            raise InvalidInput(problem, str(file))
        check_unowned(file, [self._store.path] if self._store else [])

    def write(self, output: Output, scratch: Path, ctx: OperationContext) -> dict[str, Any]:
        backends = self._authorize(ctx)
        with closing(self._sink.read_log(())) as log:
            verified = verify_log(log)  # a restore would refuse the damage, and too late
        folder = self._config.path.parent
        store, log_name = relocating.names_in_backup(
            folder, self._store and self._store.path, self._sink.path
        )
        files, left_out = relocating.plugin_files(self._config)
        files[CONFIG_NAME] = self._config.path
        keys = self._key_files()
        if self._with_keys:
            for role, path in keys.items():
                files |= relocating.files_of_key(path, role)
        writer = BackupWriter(output.stream, int(ctx.now.timestamp()))
        contents = {name: path.read_bytes() for name, path in files.items()}
        for name, content in contents.items():
            writer.add(name, io.BytesIO(content), len(content))
        self._add_store_and_log(writer, store, log_name, scratch)
        for name, path in files.items():
            if path.read_bytes() != contents[name]:  # a rotated key would not go with the log
                raise InvalidInput("changed while the backup was taken; try again", str(path))
        manifest = Manifest(
            release=VERSION,
            taken_at=write_time(ctx.now),
            workspace=str(folder),
            store=store,
            log=log_name,
            key_files={role: path.name for role, path in keys.items()},
            with_keys=self._with_keys,
            backends=sorted(backends),
            not_included=self._not_included(backends, verified.archived) + left_out,
        )
        sha256 = writer.finish(manifest)
        return {
            "sha256": sha256,
            "taken_at": manifest.taken_at,
            "bytes": output.stream.tell(),
            "with_keys": self._with_keys,
            "keys_left_out": [] if self._with_keys else [*map(str, keys.values())],
            "not_included": manifest.not_included,
        }

    def _authorize(self, ctx: OperationContext) -> set[str]:
        """A gateway may forbid one graph's export alone. Returns the names of the backends."""
        backends = {*self._config.backends}
        if self._store:
            tx = self._runtime._storage.tx(ctx)
            backends |= {row.id for row in tx.store.read([BACKEND])}
            graphs = {row.graph for row in tx.store.read([STAMP], None, None)}
            for graph in sorted(graphs | backends):
                tx.authorize(MemoryOperation.GRAPH_EXPORT, graph)
                tx.authorize(MemoryOperation.MEMORY_REVEAL, graph)
        return backends

    def _add_store_and_log(
        self, writer: BackupWriter, store: str | None, log: str, scratch: Path
    ) -> None:
        with ExitStack() as held:
            with ExitStack() as locked:
                if store:
                    temporary = TemporaryDirectory(".part", ".phase-memory-backup.", scratch)
                    copy = Path(held.enter_context(temporary), "store").resolve()
                    storage = self._runtime._storage
                    locked.enter_context(storage.store.lock())
                    storage.check()
                    storage.journal.settle()
                    copy_rows = held.enter_context(self._store.snapshot(copy))
                log_files = held.enter_context(self._sink.snapshot())
            if store:
                copy_rows()
                with copy.open("rb") as file:
                    writer.add(store, file, copy.stat().st_size)
            for name, source, size in log_files:
                writer.add(f"{log.rpartition('/')[0]}/{name}", source, size)

    def _key_files(self) -> dict[Any, Path]:
        keys, found = self._config.keys, {}
        if "digest_hex" not in keys:
            found["digest"] = key_file(keys, self._config.path.parent)
        if self._sink.key_file:
            found["signing"] = self._sink.key_file
        return found

    def _not_included(self, backends: set[str], archived: int) -> list[str]:
        plugins = self._config.plugins
        missing = [f"the data of backend {name!r}" for name in sorted(backends)]
        missing += [f"the value of ${{{name}}}" for name in variables_in(self._stated)]
        if archived:
            missing.append(f"the archived segments of the log, up to event {archived:,}")
        if plugins["stores"] and not self._store:
            missing.append("the store, which is in the application's memory")
        others = (each for at, each in enumerate(plugins["sinks"]) if at != self._index)
        return missing + [f"what went to the further sink {each.name!r}" for each in others]
