"""The readable definition of every kernel. `phase_memory._native` does the same, faster."""

__all__: list[str] = []
