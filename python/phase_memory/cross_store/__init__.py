"""Actions that reach every stored graph and backend, with one review, and undo among them."""
