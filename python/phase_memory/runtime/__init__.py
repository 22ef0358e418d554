"""The pipeline that every operation goes down, and its facade."""
