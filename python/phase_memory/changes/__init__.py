"""The way of every change to memory: propose it, have it reviewed, and apply it."""
