"""Presidio, put together so that it never downloads anything.

Left to itself it fetches a missing model, and its e-mail recognizer the public suffix list. So
the model is loaded here, and only the recognizer of named entities is registered.
"""

from pathlib import Path

import spacy
from presidio_analyzer import AnalyzerEngine, RecognizerRegistry
from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine
from presidio_analyzer.predefined_recognizers import SpacyRecognizer
from spacy.language import Language

from phase_memory import ConfigError

LABELS = {
    "person": ("PERSON", "PER"),
    "location": ("GPE", "LOC", "FAC"),
    "organization": ("ORG",),
    "nrp": ("NORP",),
}
"""Presidio's entities, in lower case, and what spaCy's models call them."""

_UNUSED = ("tagger", "morphologizer", "attribute_ruler", "lemmatizer", "parser")


def load_model(model: str | Path, kinds: list[str]) -> Language:
    try:
        nlp = spacy.load(model, exclude=_UNUSED)
    except OSError:
        raise ConfigError(
            f"there is no spaCy model {str(model)!r}, and none is downloaded; install one, as with "
            "`python -m spacy download en_core_web_sm`, or give model_folder"
        ) from None
    for kind in kinds:
        if set(LABELS[kind]).isdisjoint(nlp.pipe_labels.get("ner", ())):
            raise ConfigError(f"the model {str(model)!r} cannot find {kind!r}; choose another")
    if "tok2vec" in nlp.pipe_names and not getattr(nlp.get_pipe("tok2vec"), "listeners", True):
        nlp.remove_pipe("tok2vec")  # it served only the unused parts
    return nlp


def build_analyzer(nlp: Language, kinds: list[str]) -> AnalyzerEngine:
    mapping = {label: kind.upper() for kind in kinds for label in LABELS[kind]}
    ignored = {label for labels in nlp.pipe_labels.values() for label in labels} - mapping.keys()
    engine = SpacyNlpEngine(
        ner_model_configuration=NerModelConfiguration(
            model_to_presidio_entity_mapping=mapping, labels_to_ignore=ignored
        )
    )
    language = str(nlp.lang)
    engine.nlp = {language: nlp}  # type: ignore[assignment]  # Presidio types it as None
    registry = RecognizerRegistry([SpacyRecognizer(language)], supported_languages=[language])
    return AnalyzerEngine(registry, engine, supported_languages=[language])
