"""Writes an ONNX graph, a node at a time, and opens it in ONNX Runtime."""

import os
import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

Value = str  # the name of an input or of a node's output

_OPSETS = {"": 21, "com.microsoft": 1}
_ELEMENT_TYPES = {"float32": 1, "int8": 3, "int64": 7}
_INLINE_BYTES = 64  # shapes and axes must be in the graph itself; weights are handed over beside it
# Without VNNI, a CPU adds pairs of products in 16 bits, which weights of 8 bits would overflow.
_LARGEST_WEIGHT = 63


class Graph:
    def __init__(self, int8: bool) -> None:
        self._int8 = int8
        self._inputs: dict[Value, str] = {}
        self._constants: dict[Value, np.ndarray] = {}
        self._nodes: list[dict[str, Any]] = []

    def input(self, name: str, dtype: str = "float32") -> Value:
        self._inputs[name] = dtype
        return name

    def node(self, operator: str, *inputs: Value | np.ndarray, **attributes: float) -> Value:
        """An operator of ONNX Runtime's own is named as in `com.microsoft.MultiHeadAttention`."""
        domain, _, kind = operator.rpartition(".")
        output = f"node{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        typed = [
            {"name": name, "type": "FLOAT", "f": value}
            if isinstance(value, float)
            else {"name": name, "type": "INT", "i": value}
            for name, value in attributes.items()
        ]
        self._nodes.append({"op_type": kind, "domain": domain, "input": names, "output": [output], "attribute": typed})
        return output

    def linear(self, x: Value, weight: np.ndarray, bias: np.ndarray | None = None) -> Value:
        product = self._int8_product(x, weight) if self._int8 else self.node("MatMul", x, weight.T)
        return product if bias is None else self.node("Add", product, bias)

    def session(self, output: Value) -> Any:
        """It runs on the thread that calls it, and several threads may call it at once."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to its makers
        import onnxruntime

        graph = {
            "node": self._nodes,
            "input": [_declared(name, dtype) for name, dtype in self._inputs.items()],
            "output": [_declared(output, "float32")],
            "initializer": [_tensor(name, array) for name, array in self._constants.items()],
        }
        opsets = [{"domain": domain, "version": version} for domain, version in _OPSETS.items()]
        model = _model_message()(ir_version=10, opset_import=opsets, graph=graph)
        weights = {name: array for name, array in self._constants.items() if array.nbytes > _INLINE_BYTES}
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for each length of text
        options.add_external_initializers(list(weights), values)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def _int8_product(self, x: Value, weight: np.ndarray) -> Value:
        """Each token is scaled by its own range, so that one with an outlier costs the others no precision."""
        scales = np.abs(weight).max(axis=1).clip(min=1e-12) / _LARGEST_WEIGHT
        codes = (weight / scales[:, None]).round().astype(np.int8)
        last_axis = np.array([-1])
        spans = self.node("Sub", self.node("ReduceMax", x, last_axis), self.node("ReduceMin", x, last_axis))
        spans = self.node("Add", spans, np.array(1e-12, dtype=np.float32))
        product = self.node("com.microsoft.DynamicQuantizeMatMul", self.node("Div", x, spans), codes.T, scales)
        return self.node("Mul", product, spans)

    def _constant(self, array: np.ndarray) -> Value:
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.asarray(array, order="C")
        return name


def _declared(name: Value, dtype: str) -> dict[str, Any]:
    return {"name": name, "type": {"tensor_type": {"elem_type": _ELEMENT_TYPES[dtype]}}}


def _tensor(name: Value, array: np.ndarray) -> dict[str, Any]:
    tensor = {"name": name, "dims": array.shape, "data_type": _ELEMENT_TYPES[array.dtype.name]}
    if array.nbytes <= _INLINE_BYTES:
        return tensor | {"raw_data": array.tobytes()}
    return tensor | {"data_location": "EXTERNAL", "external_data": [{"key": "location", "value": name}]}


@cache
def _model_message() -> Any:
    """Load ONNX's schema by itself. Importing the whole package takes longer than loading a model."""
    package = find_spec("onnx")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))["ModelProto"]
