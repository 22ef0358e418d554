"""The backend that the manual shows."""

from pathlib import Path

_PAGE = Path(__file__).parents[1] / "docs/backends.md"
SOURCE = _PAGE.read_text().split("```python\n")[1].split("```")[0]
_names = {}
exec(SOURCE, _names)
FolderBackend = _names["FolderBackend"]
