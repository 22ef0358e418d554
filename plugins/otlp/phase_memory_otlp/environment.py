"""The `OTEL_EXPORTER_OTLP_*` variables, as the OpenTelemetry specification defines them.

A variable for logs wins over the general one, and an empty one is unset. A timeout or a compression
that cannot be read is logged and ignored, since other exporters in the process share it.
"""

import logging
import os
from pathlib import Path
from urllib.parse import unquote

from phase_memory import ConfigError

LOGS_PATH = "/v1/logs"
_GENERAL, _FOR_LOGS = "OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_LOGS_"
_LONGEST_TIMEOUT = 3600.0

_logger = logging.getLogger("phase_memory.otlp")


def url() -> str:
    """The whole URL to post to."""
    name, protocol = _find("PROTOCOL")
    if protocol.lower() == "grpc":
        raise ConfigError(f"{name} is grpc, and this sink speaks HTTP; give it the receiver's url")
    name, value = _find("ENDPOINT")
    if name.startswith(_FOR_LOGS):
        return value
    return (value or "http://localhost:4318").rstrip("/") + LOGS_PATH


def headers() -> dict[str, str]:
    name, value = _find("HEADERS")
    pairs = [entry.partition("=") for entry in value.split(",") if entry.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigError(f"{name} must read name=value,name=value; write a comma in one as %2C")
    return {key.strip().title(): unquote(text) for key, _, text in pairs if text.strip()}


def timeout() -> float | None:
    """In seconds. The variable is in milliseconds, and 0 means no limit."""
    name, value = _find("TIMEOUT")
    if value.isdecimal():
        return min(float(value) / 1000 or _LONGEST_TIMEOUT, _LONGEST_TIMEOUT)
    if value:
        _logger.warning("%s is ignored, since it is not a whole number of milliseconds", name)
    return None


def compression() -> str:
    name, value = _find("COMPRESSION")
    if value.lower() not in ("gzip", "none", ""):
        _logger.warning("%s is ignored, since it is neither gzip nor none", name)
    return "gzip" if value.lower() == "gzip" else "none"


def file(setting: str) -> Path | None:
    _, value = _find(setting)
    return Path(value) if value else None


def _find(setting: str) -> tuple[str, str]:
    """The name and the value of the variable that counts."""
    for name in (_FOR_LOGS + setting, _GENERAL + setting):
        if value := os.environ.get(name, "").strip():
            return name, value
    return _GENERAL + setting, ""
