"""Actions that reach every stored graph and backend, with one review: undoing a poisoning."""
