"""Writes the generated pages of docs/reference from the code. `make docs` runs it.

To change one of those pages, change the docstring, help text or setting that it comes from.
"""
