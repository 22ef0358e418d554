"""The `phase-memory` command."""
