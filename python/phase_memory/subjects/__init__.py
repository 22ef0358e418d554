"""One person's memories in every stored graph and backend: exporting and erasing them."""
