"""Finding names in a batch of texts with a model. A model guesses, so it misses some."""

import os
from collections.abc import Sequence
from pathlib import Path

from phase_memory import ConfigError
from phase_memory.ports import Span, find_in_passages
from phase_memory_ner.encoder import Array
from phase_memory_ner.files import fetch_description, fetch_weights, read_json
from phase_memory_ner.labels import kind_of, membership
from phase_memory_ner.names import names
from phase_memory_ner.network import Network, weight_files
from phase_memory_ner.passages import passages
from phase_memory_ner.tagger import WINDOW, Tagger
from phase_memory_ner.words import Word

DEFAULT_MODEL = "dslim/distilbert-NER"
DEFAULT_REVISION = "dfa2838a127384aabb82ed7719e16dab84c42a2a"

_PASSAGES_AT_ONCE = 1024


class NerRedactor:
    """Finds names with a token-classification model, which runs on the CPU in your process.

    - `model` is a name on the Hugging Face hub. The default is `dslim/distilbert-NER` at a fixed
      commit, which is trained on English and has the Apache-2.0 licence.
    - `revision` is its commit, tag or branch. Give a commit, so that all hosts run the same
      weights.
    - `model_folder` is a model on disk, in place of those two. Use it on a host with no network.
    - `kinds` is what to find. The default model also has `location`, `organization` and `misc`.
    - `allow` lists whole values to leave alone, in any case. Keys are scrubbed like values, so list
      any key of yours that is taken for a name.
    - `threshold` is the probability from which a word is replaced. A lower one finds more names,
      and more false ones.
    - `quantize` computes safetensors weights in 8-bit integers, which is faster.
    - `threads` is how many threads one call may use.

    The first start downloads the model, following `HF_HOME`, `HF_TOKEN` and `HF_ENDPOINT`. Later
    starts use no network. The default model needs up to 600 MB of memory. A text of any length is
    read to its end, but a string that is just one id, such as a UUID, is skipped.

    No text leaves the process. The plugin sets `ORT_DISABLE_TELEMETRY=1` and
    `HF_HUB_DISABLE_TELEMETRY=1`. If your program imports `onnxruntime` earlier, set the first one
    yourself.

    Another model needs a `config.json` with named labels, and either `tokenizer.json` or BERT's
    `vocab.txt` and `tokenizer_config.json`. BERT, DistilBERT, RoBERTa, XLM-RoBERTa and CamemBERT
    run from `model.safetensors`. Any other architecture needs `model.onnx` or `onnx/model.onnx`. A
    model's Python code and pickled weights are never downloaded or read. Its labels become kinds in
    lower case and without prefixes, so `B-PER` and `S-private_person` are both `person`.
    """

    name = "ner"

    def __init__(
        self,
        *,
        model: str | None = None,
        revision: str | None = None,
        model_folder: Path | None = None,
        kinds: Sequence[str] = ("person",),
        allow: Sequence[str] = (),
        threshold: float = 0.6,
        quantize: bool = True,
        threads: int = min(os.cpu_count() or 1, 4),
    ) -> None:
        if model_folder is not None and (model, revision) != (None, None):
            raise ConfigError("model_folder replaces model and revision; give it or them")
        if not 0 < threshold < 1:
            raise ConfigError("threshold must lie between 0 and 1, as in 0.6")
        if threads < 1:
            raise ConfigError("threads must be 1 or more")
        self._threshold = threshold
        self._allowed = {value.strip().casefold() for value in allow}
        self._kinds = list(dict.fromkeys(map(kind_of, kinds)))

        name = DEFAULT_MODEL if model is None else model
        if name == DEFAULT_MODEL:
            revision = revision or DEFAULT_REVISION
        try:
            folder = Path(model_folder or fetch_description(name, revision))
            config = read_json(folder / "config.json")
            labels = membership(config, self._kinds)  # before the large download
            if model_folder is None:
                fetch_weights(name, folder, weight_files(config))
            network = Network(folder, config, quantize=quantize, threads=threads)
            self._tagger = Tagger(folder, config, network, labels)
            self.find(["a " * WINDOW])  # some faults show only when the model runs
        except ConfigError:
            raise
        except Exception as error:  # each library has its own
            raise ConfigError(
                f"the model {str(model_folder or name)!r} cannot be run ({type(error).__name__}: "
                f"{error}); check that its config, tokenizer and weights are whole and belong "
                "together, or choose another"
            ) from error

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        return find_in_passages(texts, passages, self._analyze, _PASSAGES_AT_ONCE)

    def _analyze(self, texts: list[str]) -> list[list[Span]]:
        tagged = zip(texts, self._tagger.tag(texts), strict=True)
        return [self._spans(text, words, scores) for text, (words, scores) in tagged]

    def _spans(self, text: str, words: list[Word], scores: Array) -> list[Span]:
        return [
            Span(start, end, kind)
            for kind, own in zip(self._kinds, scores.T.tolist(), strict=True)
            for start, end in names(text, words, own, self._threshold)
            if text[start:end].casefold() not in self._allowed
        ]
