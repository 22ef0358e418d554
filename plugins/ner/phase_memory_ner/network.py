"""Running a model on ONNX Runtime: from rows of token ids to the probability of each label."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import load_file

from phase_memory import ConfigError
from phase_memory_ner.encoder import ARCHITECTURES, Array, Encoder, can_build

_SAFETENSORS = "model.safetensors"
_ONNX_FILES = ("model.onnx", "onnx/model.onnx")

# A larger batch is no faster on a CPU, and would leave other threads without work.
_BATCH_TOKENS = 256


def weight_files(config: Mapping[str, Any]) -> tuple[str, ...]:
    """The files that this model can be run from, the best first."""
    return (_SAFETENSORS, *_ONNX_FILES) if can_build(config) else _ONNX_FILES


class Network:
    """It is safe across threads and forks: its own threads end with each call."""

    def __init__(
        self, folder: Path, config: Mapping[str, Any], *, quantize: bool, threads: int
    ) -> None:
        self._threads = threads
        self._padding = config.get("pad_token_id") or 0
        onnxruntime.disable_telemetry_events()  # for Windows, and a runtime that started before us
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # its pool of threads would not survive a fork
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # nor would their locks
        options.log_severity_level = 4  # it raises its errors too
        present = [folder / name for name in weight_files(config) if (folder / name).is_file()]
        if not present:
            raise ConfigError(
                f"{folder} has no weights that can be run. They must be in model.onnx, or in "
                f"{_SAFETENSORS} for a standard {', '.join(ARCHITECTURES)}; pickled weights are "
                "never read. Export the model to ONNX and give model_folder, or choose another"
            )
        model: Path | bytes = present[0]
        if present[0].name == _SAFETENSORS:
            encoder = Encoder(config, load_file(present[0]), quantize=quantize)
            values = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, encoder.constants.values())]
            options.add_external_initializers([*encoder.constants], values)
            model = encoder.model().SerializeToString()
        self._session = onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._inputs = [each.name for each in self._session.get_inputs()]

    def classify(self, rows: Sequence[Sequence[int]]) -> list[Array]:
        """For each row, an array of tokens by labels."""
        batches = list(_batches(rows))
        work = [[rows[at] for at in batch] for batch in batches]
        with ThreadPoolExecutor(self._threads) as pool:
            results = list(pool.map(self._run, work))
        by_row = {
            at: scores[: len(rows[at])]
            for batch, result in zip(batches, results, strict=True)
            for at, scores in zip(batch, result, strict=True)
        }
        return [by_row[at] for at in range(len(rows))]

    def _run(self, rows: list[Sequence[int]]) -> Array:
        ids = np.full((len(rows), max(map(len, rows))), self._padding, np.int64)
        mask = np.zeros_like(ids)
        for at, row in enumerate(rows):
            ids[at, : len(row)], mask[at, : len(row)] = row, 1
        known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        logits = self._session.run(None, {name: known[name] for name in self._inputs})[0]
        if logits.shape[:-1] != ids.shape or not np.isfinite(logits).all():
            raise ValueError("it does not give each token a score for each label")
        odds: Array = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float32)
        odds /= odds.sum(axis=-1, keepdims=True)
        return odds


def _batches(rows: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """The indexes of rows of about the same length, since padding costs as much as text."""
    batch: list[int] = []
    for at in sorted(range(len(rows)), key=lambda at: -len(rows[at])):
        width = len(rows[batch[0]]) if batch else 0
        full = width * (len(batch) + 1) > _BATCH_TOKENS
        if full or len(rows[at]) < 0.8 * width:
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch
