"""The ONNX graph of a BERT-like token classifier, built from its safetensors weights.

Most models on the hub come without an ONNX file, and exporting one takes PyTorch. These
architectures are one network under different names, so it is written out here.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

Array = NDArray[Any]


class Names(NamedTuple):
    """What a checkpoint calls the parts of a layer."""

    layer: str
    projections: tuple[str, str, str]
    merge: str
    attention_norm: str
    expand: str
    contract: str
    output_norm: str


_BERT = Names(
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT = Names(
    "transformer.layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)
_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
ARCHITECTURES = ("bert", "distilbert", *_ROBERTAS)


def can_build(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in ARCHITECTURES
        and config.get("hidden_act", config.get("activation", "gelu")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and not config.get("quantization_config")
    )


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa counts positions from just after the id of its padding."""
    return int(config.get("pad_token_id", 1)) + 1 if config.get("model_type") in _ROBERTAS else 0


class Encoder:
    """`model()` refers to `constants` by name, since a protobuf cannot hold more than 2 GB."""

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Array], *, quantize: bool
    ) -> None:
        self.constants: dict[str, Array] = {}
        self._config, self._quantize = config, quantize
        self._nodes: list[NodeProto] = []
        self._weights = {_plain_name(name): array for name, array in weights.items()}

        distilled = config["model_type"] == "distilbert"
        names = _DISTILBERT if distilled else _BERT
        heads = config["n_heads" if distilled else "num_attention_heads"]
        mask = self._op("Cast", "attention_mask", to=TensorProto.INT32)
        state = self._embed()
        for number in range(config["n_layers" if distilled else "num_hidden_layers"]):
            state = self._layer(state, mask, heads, names, f"{names.layer}.{number}.")
        self._logits = self._linear(state, "classifier", exact=True)

    def model(self) -> ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"])
            for name in ("input_ids", "attention_mask")
        ]
        output = helper.make_tensor_value_info(self._logits, TensorProto.FLOAT, None)
        tensors = [_reference(name, array) for name, array in self.constants.items()]
        graph = helper.make_graph(self._nodes, "encoder", inputs, [output], tensors)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _embed(self) -> str:
        positions = self._weight("embeddings.position_embeddings.weight")
        positions = positions[first_position(self._config) :]
        if self._config["model_type"] != "distilbert":
            positions = positions + self._weight("embeddings.token_type_embeddings.weight")[0]
        length = self._op("Squeeze", self._op("Shape", "input_ids", start=1))
        zero, one = (self._op("Constant", value_int=number) for number in (0, 1))
        places = self._op("Gather", positions, self._op("Range", zero, length, one))
        words = self._op("Gather", self._weight("embeddings.word_embeddings.weight"), "input_ids")
        return self._add_and_norm(words, places, "embeddings.LayerNorm")

    def _layer(self, state: str, mask: str, heads: int, names: Names, at: str) -> str:
        projected = [self._linear(state, at + name) for name in names.projections]
        attended = self._op(
            "com.microsoft:MultiHeadAttention", *projected, "", mask, num_heads=heads
        )
        merged = self._linear(attended, at + names.merge)
        state = self._add_and_norm(state, merged, at + names.attention_norm)
        expanded = self._op("Gelu", self._linear(state, at + names.expand))
        contracted = self._linear(expanded, at + names.contract)
        return self._add_and_norm(state, contracted, at + names.output_norm)

    def _add_and_norm(self, first: str, second: str, name: str) -> str:
        scale, bias = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        total = self._op("Add", first, second)
        return self._op("LayerNormalization", total, scale, bias, epsilon=epsilon)

    def _linear(self, state: str, name: str, *, exact: bool = False) -> str:
        matrix = self._weight(f"{name}.weight").T
        if self._quantize and not exact:
            product = self._integer_product(state, matrix)
        else:
            product = self._op("MatMul", state, matrix)
        return self._op("Add", product, self._weight(f"{name}.bias"))

    def _integer_product(self, state: str, matrix: Array) -> str:
        """Each token has its own scale. One for the batch would let a text sway its neighbours."""
        # Weights get 7 bits, because x86 without VNNI overflows on sums of 8-bit products.
        steps = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / 63
        columns = np.rint(matrix / steps).astype(np.int8)
        last_axis = self._op("Constant", value_ints=[-1])
        largest = self._op("ReduceMax", self._op("Abs", state), last_axis)
        step, middle = np.array(1 / 127, np.float32), np.array(128, np.uint8)
        rows = self._op("QuantizeLinear", self._op("Div", state, largest), step, middle)
        product = self._op("com.microsoft:MatMulIntegerToFloat", rows, columns, step, steps, middle)
        return self._op("Mul", product, largest)

    def _weight(self, name: str) -> Array:
        return self._weights[name].astype(np.float32, copy=False)

    def _op(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        domain, _, operator = operator.rpartition(":")
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _constant(self, array: Array) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(array, order="C")
        return name


def _plain_name(name: str) -> str:
    """Without the architecture in front, and with today's words for the parts of a norm."""
    if not name.startswith("classifier."):
        name = name.partition(".")[2]
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")


def _reference(name: str, array: Array) -> TensorProto:
    tensor = TensorProto(
        name=name,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        dims=array.shape,
        data_location=TensorProto.EXTERNAL,
    )
    tensor.external_data.add(key="location", value=name)
    return tensor
