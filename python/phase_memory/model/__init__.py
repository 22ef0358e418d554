"""Records and errors that every other layer shares."""
