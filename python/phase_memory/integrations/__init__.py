"""Thin translations of other systems onto the pipeline. Each is an optional extra."""
