"""Canonical JSON, action ids and keyed digests of content."""
