"""From a TOML file to running adapters.

phase-memory also reads these variables itself:

- `PHASE_MEMORY_CONFIG` names the config for the command line.
- `PHASE_MEMORY_BACKEND` is `rust` or `python`, and forces that implementation. By default the
  Python one is used only where the Rust extension is absent. An extension that is present and
  cannot be loaded raises `ConfigError`. The extension needs the GIL.
- `PHASE_MEMORY_THREADS` limits the threads for bulk work. The default is one for each core.
"""
