"""The release, for code that may run without the package's dist-info."""

VERSION = "0.3.0"
