"""Selecting, compiling and exporting memories under the read rule."""
