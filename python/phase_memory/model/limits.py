"""The sizes past which input is refused."""

MAX_DEPTH = 100
"""Lists and objects inside one another."""

MAX_LINE_BYTES = 16 << 20
"""One record of a JSONL file."""

MAX_DOCUMENT_BYTES = 1 << 30
"""A file that is a single JSON value, and so is read whole."""

MAX_SETTINGS_BYTES = 1 << 20
"""A config, a policy, a profile, a key, or the words of a review."""

MAX_TOML_DEPTH = 20
"""Tables and arrays inside one another."""

MAX_LABELS = 1000
"""The labels of one node."""
