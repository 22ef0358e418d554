"""From a TOML file to running adapters."""
