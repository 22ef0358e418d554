"""Saying what a memory holds, by ids, counts and kinds. It changes nothing, and shows no value."""
