"""The audit log as plain JSONL files, with a signed tree beside them."""

from phase_memory.adapters.jsonl_sink.sink import JsonlSink

__all__ = ["JsonlSink"]
