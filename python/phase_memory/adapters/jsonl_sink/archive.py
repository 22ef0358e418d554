"""Moving closed segments away. Their hashes stay, with a signed note that the move was meant."""

import filecmp
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

from phase_memory.adapters.jsonl_sink import disk
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.adapters.jsonl_sink.reader import JsonlLog
from phase_memory.audit import SigningKey, Tree, sign_checkpoint, verify_log
from phase_memory.audit.checkpoint import stated_size
from phase_memory.formats.output import Output, hand_over, make_folder
from phase_memory.model.errors import InvalidInput


def archive_segments(files: LogFiles, key: SigningKey, folder: Path) -> list[Path]:
    """Copies, signs and only then removes, so that a crash at any point loses nothing."""
    if folder.resolve() == files.folder:
        raise InvalidInput("is the log's own folder; archive to another", str(folder))
    segments = files.segments()
    with closing(JsonlLog(files.active)) as log:
        verify_log(log, key.public)  # an archive must not become a place to hide damage
    if not segments:
        return []
    make_folder(folder, like=files.hashes)
    copies = [_copy(segment.path, folder / segment.path.name) for segment in segments]
    with files.locked() as hashes:
        if segments[-1].end > stated_size(disk.read(files.archive_note)):
            tree = Tree.stored(partial(disk.read_hashes, hashes), segments[-1].end)
            note = sign_checkpoint(key, tree, archived=True)
            disk.replace(files.archive_note, note, files.hashes)
        for segment in segments:
            segment.path.unlink(missing_ok=True)
    return copies


def _copy(source: Path, target: Path) -> Path:
    if not target.exists():
        with source.open("rb") as original, Output(target) as output:
            if output.is_draft and not target.is_symlink():
                hand_over(output.stream.fileno(), target.parent, source)
            shutil.copyfileobj(original, output.stream)
            output.sync()
            output.publish()
    if target.is_symlink() or not filecmp.cmp(source, target, shallow=False):
        raise InvalidInput("is there already, and is no copy; use another folder", str(target))
    return target
