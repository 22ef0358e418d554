"""Actions, such as undo, that reach every stored graph and backend under one review."""
