"""Models that a user brings. These are made here: each gives a token the label in its table."""

import json
import pickle

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from phase_memory import ConfigError
from phase_memory_ner import NerRedactor

LABELS = ["O", "B-private_person", "E-private_person", "S-STREET ADDRESS"]
TABLE = {"[UNK]": 0, "[CLS]": 0, "[SEP]": 0, "a": 0, "Dana": 1, "Rey": 2, "##es": 0, "Elm": 3}


def configure(folder, **changes):
    config = {
        "model_type": "table",
        "architectures": ["TableForTokenClassification"],
        "id2label": dict(enumerate(LABELS)),
        "max_position_embeddings": 16,
    }
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.fixture
def folder(tmp_path):
    configure(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(TABLE))
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    logits = 9 * np.eye(len(LABELS), dtype=np.float32)[list(TABLE.values())]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["logits"])],
        "table",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["rows", "tokens"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(logits, "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path


def found(redactor, text):
    return [(text[span.start : span.end], span.kind) for span in redactor.find([text])[0]]


def test_labels_become_kinds(folder):
    redactor = NerRedactor(model_folder=folder, kinds=["person", "street_address"])
    assert found(redactor, "Dana Reyes, 3 Elm") == [
        ("Dana Reyes", "person"),
        ("Elm", "street_address"),
    ]


def test_every_word_of_a_long_text_is_read_once(folder):
    redactor = NerRedactor(model_folder=folder)
    for lead in range(40):
        text = "a " * lead + "Dana Reyes, " * 20 + "\n\n" + "a " * lead + "Dana"
        assert found(redactor, text) == [("Dana Reyes", "person")] * 20 + [("Dana", "person")]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Dana-Other's", ["Dana-Other"]),
        ("Dana van der Berg Says", ["Dana van der Berg"]),
        ("Dana de facto", ["Dana"]),
        ("Dana-like", ["Dana"]),
        ("Dana. Reyes", ["Dana", "Reyes"]),
        ("Dana\nReyes", ["Dana", "Reyes"]),
        ('["Dana","Reyes"]', ["Dana", "Reyes"]),
        (r"a\nDana\tReyes", ["Dana", "Reyes"]),
        (r"\u003cDana\u003e \ud83d", ["Dana"]),
        ("Da\u200bna \ud83d", ["Da\u200bna"]),
        ("Rey" + "es" * 30, ["Rey" + "es" * 30]),
        ("\x00 \n\n", []),
    ],
)
def test_where_a_name_starts_and_ends(folder, text, names):
    assert [value for value, _ in found(NerRedactor(model_folder=folder), text)] == names


def test_the_threshold_and_allow_spare_a_name(folder):
    assert not found(NerRedactor(model_folder=folder, threshold=0.9999), "Dana")
    allowing = NerRedactor(model_folder=folder, allow=["dana"])
    assert found(allowing, "Dana, Dana Reyes") == [("Dana Reyes", "person")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": ["persons"]}, "some of: person, street_address"),
        ({"kinds": []}, "some of: person, street_address"),
        ({"threshold": 60}, "between 0 and 1"),
        ({"threshold": float("nan")}, "between 0 and 1"),
        ({"threads": 0}, "1 or more"),
        ({"model": "some/model"}, "give it or them"),
    ],
)
def test_a_wrong_option_stops_start_up(folder, options, message):
    with pytest.raises(ConfigError, match=message):
        NerRedactor(model_folder=folder, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "no token classifier"),
        ({"id2label": {0: "LABEL_0", 1: "LABEL_1"}}, "no token classifier"),
        ({"id2label": {0: "O", 1: "PER"}}, "cannot be run"),
        ({"max_position_embeddings": 2}, "cannot be run"),
    ],
)
def test_a_wrong_model_stops_start_up(folder, changes, message):
    configure(folder, **changes)
    with pytest.raises(ConfigError, match=message):
        NerRedactor(model_folder=folder)


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer_config.json", "vocab.txt", "model.onnx"]
)
def test_a_damaged_or_missing_file_stops_start_up(folder, name):
    (folder / name).write_text("[")
    with pytest.raises(ConfigError, match=folder.name):
        NerRedactor(model_folder=folder)
    (folder / name).unlink()
    with pytest.raises(ConfigError, match=folder.name):
        NerRedactor(model_folder=folder)


def test_weights_that_lack_a_part_are_refused(folder):
    configure(folder, model_type="bert", num_attention_heads=1, num_hidden_layers=1)
    save_file({"classifier.bias": np.zeros(4, np.float32)}, folder / "model.safetensors")
    with pytest.raises(ConfigError, match="position_embeddings"):
        NerRedactor(model_folder=folder)


def test_pickled_weights_are_refused(folder):
    configure(folder, model_type="bert")
    (folder / "model.onnx").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    with pytest.raises(ConfigError, match="pickled weights are never read"):
        NerRedactor(model_folder=folder)


@pytest.mark.parametrize(
    ("architecture", "files", "weights"),
    [
        ("bert", ["model.safetensors", "onnx/model.onnx"], {"model.safetensors"}),
        ("bert", ["onnx/model.onnx"], {"onnx/model.onnx"}),
        (
            "table",
            ["model.safetensors", "onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_q4.onnx"],
            {"onnx/model.onnx", "onnx/model.onnx_data"},
        ),
    ],
)
def test_only_the_data_that_will_run_is_downloaded(
    folder, monkeypatch, architecture, files, weights
):
    offered = ["config.json", "modeling.py", "pytorch_model.bin", *files]
    configure(folder, model_type=architecture)
    (folder / "model.onnx").unlink()
    fetched = set()

    def download(name, *, revision, allow_patterns, local_files_only):
        if local_files_only:
            raise FileNotFoundError
        assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
        for file in huggingface_hub.utils.filter_repo_objects(
            offered, allow_patterns=allow_patterns
        ):
            fetched.add(file)
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).touch()
        return str(folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with pytest.raises(ConfigError, match="cannot be run"):  # the files are empty
        NerRedactor(model="some/model")
    assert fetched == {"config.json", *weights}


def test_a_model_that_cannot_be_had_stops_start_up(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match=r"cannot be downloaded.*model_folder"):
        NerRedactor(model="some/model")
