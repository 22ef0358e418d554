"""A phase-memory redactor that finds names with a Hugging Face token-classification model."""

import os

# ONNX Runtime and the hub's client report their use unless these are set when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from phase_memory_ner.redactor import NerRedactor

__all__ = ["NerRedactor"]
