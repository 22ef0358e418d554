"""The backend that the manual shows."""

from manual import blocks

_files = {block.title: block.text for block in blocks("docs/guides/plugins.md")}
_names = {}
exec(_files["plugin/folder_backend.py"], _names)
FolderBackend = _names["FolderBackend"]
