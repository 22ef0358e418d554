"""Audit events, and their way to the sinks."""
