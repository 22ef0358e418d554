"""The built-in plugins. Like any others, they are reached through entry points."""
