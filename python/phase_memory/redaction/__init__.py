"""Scrubbing secrets and personal data out of what may be read."""
