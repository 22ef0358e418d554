"""Tools for maintaining the project. They are not part of the package."""
