"""The built-in plugins. Like any others, they are reached by name."""
