"""The read rule, and the questions put to a gateway."""
