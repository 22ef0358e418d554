"""`MarkdownBackend`: a folder of Markdown files, with restrictions in their front matter."""

from phase_memory.integrations.markdown.backend import MarkdownBackend

__all__ = ["MarkdownBackend"]
